"""How each engine loads and runs a model. Only a child process calls these: see `process`."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensorglass.engine.devices import is_cuda
from tensorglass.errors import Error
from tensorglass.ir.dtypes import Array
from tensorglass.ir.signature import TensorSpec
from tensorglass.progress import Progress
from tensorglass.samples.fitting import bind_sizes
from tensorglass.sources.model_files import without_links
from tensorglass.sources.recognition import format_of
from tensorglass.version import __version__

if TYPE_CHECKING:
    from tensorglass.engine.model import Model

ONLY_TFLITE = "litert runs only .tflite files"


class EngineError(Error):
    """An engine is not installed, refused the model, or crashed."""


class EngineCrashError(EngineError):
    """Its process died."""


class EngineHangError(EngineError):
    """It gave no answer in time, and its process was ended."""


@dataclass(frozen=True)
class Switches:
    """How ONNX Runtime's session differs from the default one."""

    optimise: bool = True
    disabled: Sequence[str] = ()
    """The names of graph transformers and rewrite rules. Unknown names are ignored."""
    exact_integers: bool = False
    log_transformers: bool = False


@dataclass(frozen=True)
class Job:
    """A model with its inputs. Every engine is told of the same pinned sizes, and may specialise on them."""

    path: Path
    inputs: Sequence[TensorSpec]
    feeds: Mapping[str, Array]
    """A value for each input, pinned or not."""
    threads: int
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)
    pinned_values: Sequence[str] = ()
    function: str | None = None
    """The function of a Core ML model, or the signature of a TFLite model."""
    switches: Switches = Switches()
    device: str = "cpu"
    math: str | None = None
    """Only tensorglass and torch use `device` and `math`, but "bf16" also leaves OpenVINO its own precision."""
    tune: bool = False

    @property
    def source(self) -> str:
        return f"{self.path}#{self.function}" if self.function else str(self.path)

    @contextmanager
    def as_onnx(self) -> Iterator[str]:
        """The path of the model as an ONNX file, which lasts for the block if it had to be written."""
        with tempfile.TemporaryDirectory() as folder:
            if format_of(self.path) == "onnx":
                yield str(without_links(self.path, Path(folder)))
            else:
                from tensorglass.conversion.converter import convert

                yield convert(self.source, Path(folder, "model.onnx")).files[0]

    @property
    def pinned_sizes(self) -> dict[str, int]:
        return {**self.dims, **bind_sizes(self.inputs, self.shapes)}

    @property
    def free_feeds(self) -> dict[str, Array]:
        return {name: array for name, array in self.feeds.items() if name not in self.pinned_values}


@dataclass(frozen=True)
class Loaded:
    run: Callable[[], Sequence[Array]]
    """One inference, from NumPy inputs to NumPy outputs that the caller owns."""
    version: str
    threads: int
    model: Model | None = None
    device: str = "cpu"
    math: str = "default"


def _tensorglass(job: Job, progress: Progress) -> Loaded:
    from tensorglass.engine.model import compile

    values, feeds = {name: job.feeds[name] for name in job.pinned_values}, job.free_feeds
    model = compile(
        job.source,
        job.shapes,
        job.dims,
        values,
        job.threads,
        progress=progress,
        device=job.device,
        math=job.math,
        tune=job.tune,
    )
    return Loaded(lambda: list(model.run(feeds).values()), __version__, model.threads, model, model.device, model.math)


def _onnxruntime(job: Job, progress: Progress) -> Loaded:
    import onnxruntime as ort

    options = ort.SessionOptions()
    levels, switches = ort.GraphOptimizationLevel, job.switches
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if switches.optimise else levels.ORT_DISABLE_ALL
    if switches.exact_integers:
        options.add_session_config_entry("session.x64quantprecision", "1")
    if switches.log_transformers:
        options.log_severity_level = 0
    options.intra_op_num_threads = job.threads
    for symbol, size in job.pinned_sizes.items():
        options.add_free_dimension_override_by_name(symbol, size)
    with job.as_onnx() as path:
        session = ort.InferenceSession(
            path, options, ["CPUExecutionProvider"], disabled_optimizers=set(switches.disabled)
        )
    feeds = dict(job.feeds)
    return Loaded(lambda: session.run(None, feeds), ort.__version__, job.threads)


def _openvino(job: Job, progress: Progress) -> Loaded:
    # Importing OpenVINO reports to its makers, unless this import fails.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino as ov

    core = ov.Core()
    with job.as_onnx() as path:
        model = core.read_model(path)
    if sizes := job.pinned_sizes:
        shapes = {
            spec.name: [size if isinstance(size, int) else sizes.get(size, -1) for size in spec.shape]
            for spec in job.inputs
            if spec.shape
        }
        model.reshape({port: shapes[name] for port in model.inputs for name in port.get_names() & shapes.keys()})
    config = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": job.threads}
    if job.math != "bf16":  # by default it computes in bfloat16 wherever the processor has units for that
        config["INFERENCE_PRECISION_HINT"] = "f32"
    compiled = core.compile_model(model, "CPU", config)
    if compiled.get_property("INFERENCE_NUM_THREADS") < job.threads:  # the latency hint stops at the physical cores
        compiled = core.compile_model(model, "CPU", config | {"ENABLE_HYPER_THREADING": True})
    request = compiled.create_infer_request()
    feeds = {name: job.feeds[name] for port in compiled.inputs for name in port.get_names() & job.feeds.keys()}
    return Loaded(
        lambda: request.infer(feeds, share_inputs=True).to_tuple(),
        ov.__version__.partition("-")[0],
        compiled.get_property("INFERENCE_NUM_THREADS"),
        math={ov.Type.bf16: "bf16", ov.Type.f16: "fp16"}.get(
            compiled.get_property("INFERENCE_PRECISION_HINT"), "default"
        ),
    )


def _tract(job: Job, progress: Progress) -> Loaded:
    import tract

    with job.as_onnx() as path:
        model = tract.onnx().load(path)
    feeds = [job.feeds[model.input_name(index)] for index in range(model.input_count())]
    for index, x in enumerate(feeds):
        element = "bool" if x.dtype.kind == "b" else f"{x.dtype.kind}{8 * x.itemsize}"
        model.set_input_fact(index, ",".join([*map(str, x.shape), element]))
    for index in range(model.output_count()):
        model.set_output_fact(index, None)  # its symbols would conflict with the sizes set above
    runnable = model.into_model().into_runnable()
    # tract's Python package offers no thread pool.
    return Loaded(lambda: [y.to_numpy() for y in runnable.run(feeds)], tract.version(), threads=1)


def _litert(job: Job, progress: Progress) -> Loaded:
    if format_of(job.path) != "tflite":
        raise EngineError(ONLY_TFLITE)
    import ai_edge_litert
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(job.path), num_threads=job.threads)  # XNNPACK takes what it can
    if job.function:
        runner = interpreter.get_signature_runner(job.function)

        def run() -> list[Array]:
            return [y for _, y in sorted(runner(**job.feeds).items())]

        return Loaded(run, ai_edge_litert.__version__, job.threads)

    ports = zip(interpreter.get_input_details(), job.inputs, strict=True)
    feeds = {port["index"]: job.feeds[spec.name] for port, spec in ports}
    results = [port["index"] for port in interpreter.get_output_details()]
    for index, x in feeds.items():
        interpreter.resize_tensor_input(index, x.shape)
    interpreter.allocate_tensors()

    def invoke() -> list[Array]:
        for index, x in feeds.items():
            interpreter.set_tensor(index, x)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in results]

    return Loaded(invoke, ai_edge_litert.__version__, job.threads)


def _torch(job: Job, progress: Progress) -> Loaded:
    program = job.path.with_suffix(".pt2")
    if not program.is_file():
        raise EngineError(f"torch can't run this format; save the same model as {program} with torch.export.save")
    import torch
    from torch.utils._pytree import tree_leaves

    torch.set_num_threads(job.threads)
    exported = torch.export.load(program)
    if is_cuda(job.device):
        from tensorglass.compare.torch_graph import as_cuda_graph

        feeds, math = [job.feeds[spec.name] for spec in job.inputs], job.math or "default"
        return Loaded(
            as_cuda_graph(exported, feeds, job.device, math), str(torch.__version__), 1, None, job.device, math
        )
    module = exported.module()

    def run() -> list[Any]:
        with torch.inference_mode():
            outputs = module(*(torch.from_numpy(job.feeds[spec.name]) for spec in job.inputs))
        return [y.numpy() for y in tree_leaves(outputs)]

    return Loaded(run, str(torch.__version__), torch.get_num_threads())


ENGINES: Mapping[str, Callable[[Job, Progress], Loaded]] = {
    "tensorglass": _tensorglass,
    "onnxruntime": _onnxruntime,
    "openvino": _openvino,
    "tract": _tract,
    "litert": _litert,
    "torch": _torch,
}
"""A peer's name is also that of the extra that installs it."""


def package_of(engine: str) -> str:
    return "ai_edge_litert" if engine == "litert" else engine
