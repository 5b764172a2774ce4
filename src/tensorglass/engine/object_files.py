"""From a model's source to an object file, its weights and its header."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

from tensorglass.backends.cpu import aot
from tensorglass.collector import collector_paused
from tensorglass.engine import object_plans as plans
from tensorglass.engine.devices import math_on, thread_count
from tensorglass.engine.structures import spec_to_json
from tensorglass.errors import InputError
from tensorglass.files import atomic_write
from tensorglass.ir.signature import TensorSpec
from tensorglass.progress import Progress, silent
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.cpus import object_target
from tensorglass.sources.model_source import ModelSource, Source
from tensorglass.sources.output_paths import check_destination, naming_output
from tensorglass.sources.pins import pin


class ObjectFiles(NamedTuple):
    files: tuple[Path, Path, Path]
    """The object file, the weights and the header."""
    prefix: str
    """The start of every name that the header declares."""
    instruction_set: str
    system: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]

    def to_json(self) -> dict[str, Any]:
        ports = {"inputs": [*map(spec_to_json, self.inputs)], "outputs": [*map(spec_to_json, self.outputs)]}
        return {**self._asdict(), "files": list(map(str, self.files)), **ports}


def compile_object(
    source: Source,
    output: str | os.PathLike[str],
    *,
    cpu: str | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    values: Mapping[str, Any] | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
    math: str | None = None,
    system: str | None = None,
) -> ObjectFiles:
    """Write `output`, such as m.o, and beside it m.weights and m.h, for a C program to run the model with.

    `cpu` names the processor and `system` the operating system. Each is by default the usual one for the other, or
    else this machine's. `threads` is what the program gets when it asks for 0. The other arguments are `compile`'s.
    """
    files, progress = _paths(Path(output)), progress or silent
    processor, target = object_target(cpu, system)
    threads = None if threads is None else thread_count(threads)

    model_source = ModelSource(source, Cache(enabled=False))
    signature, math = model_source.signature(), math_on("cpu", model_source.math if math is None else math, processor)
    variant = pin(signature, shapes, dims, values)
    initial = model_source.initial_buffers() if signature.buffers else {}
    state_inputs = (spec._replace(shape=initial[spec.name].shape) for spec, _ in signature.buffers)
    variant = variant._replace(inputs=(*variant.inputs, *state_inputs))
    with collector_paused():
        schedules = plans.schedules(model_source, variant, processor, math, progress)
        progress("compiling kernels", 0, 1)
        updated = {buffer.spec.name: buffer.updated for buffer in signature.buffers}
        built = aot.build_object(files[0].stem, processor, target, schedules, initial, updated, threads)
    _write_together(files, built.contents)
    return ObjectFiles(files, built.prefix, processor.instruction_set, target, built.inputs, built.outputs)


def _paths(output: Path) -> tuple[Path, Path, Path]:
    if output.suffix.lower() not in (".o", ".obj"):
        raise InputError(f"the name of an object file must end in .o or .obj, which {output} does not")
    check_destination(output)
    weights, header = output.with_suffix(".weights"), output.with_suffix(".h")
    # The user has not named these two, so another's file there must not be lost.
    for path in (weights, header):
        start = aot.FIRST_BYTES[path.suffix]
        if os.path.isfile(path):
            with suppress(OSError), path.open("rb") as file:
                if not start.startswith(file.read(len(start))):
                    raise InputError(f"{path} was not written by tensorglass; move it, or choose another output")
    return output, weights, header


def _write_together(paths: Sequence[Path], contents: Sequence[Sequence[bytes | memoryview]]) -> None:
    """No file changes until all are written. After a kill between two renames, the object refuses the weights."""
    with ExitStack() as stack:
        for path, chunks in zip(paths, contents, strict=True):
            stack.enter_context(naming_output(path))
            file = stack.enter_context(atomic_write(path))
            file.writelines(chunks)
            file.flush()
