"""Compiles a model into an artefact, for any CPU or GPU."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from tensorglass.engine import loader
from tensorglass.engine.devices import (
    USUAL_ARCHITECTURES,
    architecture_here,
    gpu_platform,
    is_card,
    math_on,
    open_device,
    thread_count,
)
from tensorglass.engine.foreseen import prepare_foreseen
from tensorglass.engine.portable import portable_form
from tensorglass.engine.self_check import trusted_cpu
from tensorglass.errors import InputError
from tensorglass.files import atomic_write
from tensorglass.formats.artefact.index import Native, write_artefact
from tensorglass.ir.signature import NeedsInputShapesError, NeedsInputValuesError
from tensorglass.json_data import to_json_data
from tensorglass.progress import Progress, silent
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.container import SUFFIX
from tensorglass.runtime.cpus import cpu_named
from tensorglass.runtime.device import Platform
from tensorglass.runtime.program import Program
from tensorglass.sources.model_source import ModelSource, Source
from tensorglass.sources.output_paths import check_destination, naming_output
from tensorglass.sources.pins import Variant, pin, variant_key


@dataclasses.dataclass(frozen=True)
class SavedArtefact:
    files: tuple[str, ...]
    file_bytes: int
    instruction_set: str
    """For GPUs, this lists the architectures, with commas between them."""
    programs: int
    """How many compilations it holds. With none, the model is compiled when it is first run."""

    def to_json(self) -> dict[str, Any]:
        return dict(to_json_data(self))


def compile_artefact(
    source: Source,
    output: str | os.PathLike[str],
    *,
    cpu: str | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    values: Mapping[str, Any] | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
    device: str = "cpu",
    arch: str | Sequence[str] = (),
    math: str | None = None,
    tune: bool = False,
) -> SavedArtefact:
    """Compile a model into a .tglass file, for this machine or for the named `cpu`. Only `tune` runs anything.

    The code serves any number of threads, unless `threads` is 1. A model with state is compiled for that too.
    With the device "cuda" or "rocm", `arch` names one GPU architecture or several, and no GPU is needed.
    """
    cache = Cache()
    with new_file(output) as file:
        model_source = ModelSource(source, cache)
        math = model_source.math if math is None else math
        platforms = _platforms(device, cpu, arch, threads, math, cache)
        if tune:
            here = open_device(device, math=math, cache=cache, tune=True).platform
            if here.name not in (platform.name for platform in platforms):
                raise InputError(f"tuning runs on this machine's GPU, so {here.name} must be among the architectures")
            platforms = [here if platform.name == here.name else platform for platform in platforms]
        pinned = pin(model_source.signature(in_parts=True), shapes, dims, values)
        programs = [
            p for platform in platforms for p in _programs(model_source, pinned, platform, cache, progress or silent)
        ]
        with portable_form(model_source, pinned) as portable:
            size = write_artefact(file, portable, platforms[0].math, programs)
    return SavedArtefact((os.fspath(output),), size, ", ".join(p.name for p in platforms), len(programs))


def _platforms(
    device: str, cpu: str | None, arch: str | Sequence[str], threads: int | None, math: str, cache: Cache
) -> list[Platform]:
    count = thread_count(threads)
    math_on(device, math)
    if cpu is not None and device != "cpu":
        raise InputError(f"a CPU was named, but the device is {device!r}; give only one of the two")
    if is_card(device) and not (arch := arch or architecture_here(device) or ()):
        usual = USUAL_ARCHITECTURES[device.partition(":")[0]]
        raise InputError(f"this machine has no GPU to compile for; name an architecture, as in --arch {usual}")
    if arch:
        return [gpu_platform(device, name, math) for name in dict.fromkeys([arch] if isinstance(arch, str) else arch)]
    if device != "cpu":
        return [open_device(device, math=math).platform]
    count = max(count, 2) if threads is None else count  # a build machine with one core says nothing of the server
    processor = trusted_cpu(cache, math) if cpu is None else cpu_named(cpu)
    return [Platform(processor, count, math_on(device, math, processor))]


def _programs(
    source: ModelSource, pinned: Variant, platform: Platform, cache: Cache, progress: Progress
) -> list[Native]:
    programs = []

    def compiled(variant: Variant) -> Program:
        program, weights = loader.find_or_compile(source, variant, platform, cache, progress, platform.name.__eq__)
        key = variant_key(variant, pinned.values)
        programs.append(Native(platform.name, key, platform.threads > 1, program, weights))
        return program

    with suppress(NeedsInputShapesError, NeedsInputValuesError):
        prepare_foreseen(source, pinned, platform, compiled)
    return programs


@contextmanager
def new_file(output: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    if not isinstance(output, str | os.PathLike) or Path(output).suffix.lower() != SUFFIX:
        raise InputError(f"can't save an artefact as {str(output)[:200]!r}; give a path that ends in {SUFFIX}")
    with naming_output(output), atomic_write(check_destination(output)) as file:
        yield file
