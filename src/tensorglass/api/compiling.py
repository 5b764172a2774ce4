"""The public `compile`. It is here because the engine knows nothing of delegates."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensorglass.engine import model
from tensorglass.engine.devices import open_device
from tensorglass.engine.recompiling import OnRecompile
from tensorglass.errors import InputError
from tensorglass.runtime.cache import Cache
from tensorglass.sources.model_source import ModelSource, Source


def compile(
    source: Source,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    values: Mapping[str, Any] | None = None,
    threads: int | None = None,
    *,
    cache: bool = True,
    progress: Callable[[str, int, int], None] | None = None,
    delegate: str | None = None,
    delegate_options: Mapping[str, Any] | None = None,
    device: str = "cpu",
    math: str | None = None,
    on_recompile: OnRecompile = "allow",
    tune: bool = False,
) -> model.Model:
    """Compile a model to native code for this machine, once for all input sizes.

    `source` is the path of a model, of a checkpoint's folder or of an artefact, `hf:owner/repo[@revision][/path]`, ONNX
    bytes, an `onnx.ModelProto` or an `ExportedProgram`.

    `shapes` pins inputs' shapes, `dims` symbolic sizes and `values` inputs' values; none is ever required. `threads`
    defaults to the physical performance cores that the process may use. With `cache=False`, nothing is read from or
    written to the compile cache. `progress` is called with the name of a phase, the steps done and the steps in all.

    `device` is "cpu", "cuda", "cuda:N", "rocm", "rocm:N" or "emulated-gpu". `math` is "default", "exact", "tf32",
    "bf16" or "fp16". Left out, it is "default", or that with which an artefact was compiled. With `tune`, several
    kernels for each layer are timed on the GPU and the fastest is kept, which needs all sizes pinned.

    `on_recompile` is "allow", "warn" or "error": what a call does if it needs code that was not prepared by this
    function, by `Model.warm_up` or in an artefact.

    `delegate` is "coreml", "cuda", "migraphx", "qnn" or "webgpu". That ONNX Runtime provider, with its own
    `delegate_options`, runs the layers that it accepts. It is an error if it is missing or accepts none.
    """
    if delegate is None:
        if delegate_options:
            raise InputError("options for a delegate were given without one; name it with --delegate or delegate=")
        return model.compile(
            source,
            shapes,
            dims,
            values,
            threads,
            cache=cache,
            progress=progress,
            device=device,
            math=math,
            on_recompile=on_recompile,
            tune=tune,
        )
    if device != "cpu":
        raise InputError(f"what a delegate leaves runs on the CPU; give either the delegate or the device {device!r}")

    from tensorglass.targets.delegates.mixed import MixedModel
    from tensorglass.targets.delegates.providers import find_delegate

    store = Cache(cache)
    host = open_device("cpu", threads, math or "default", store, tune)
    provider = find_delegate(delegate, delegate_options, host.platform.threads)
    return MixedModel(ModelSource(source, store), shapes, dims, values, host, store, progress, provider, on_recompile)
