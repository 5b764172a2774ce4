"""Writes an artefact: of a model that is running, or of a source for any CPU."""

from __future__ import annotations

import dataclasses
import io
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from tensorglass.engine import loader
from tensorglass.engine.artefact import Native, variant_key, write_artefact
from tensorglass.engine.devices import thread_count
from tensorglass.engine.origin import Origin, Source
from tensorglass.engine.pins import Variant, pin
from tensorglass.engine.portable import portable_form
from tensorglass.engine.self_check import trusted_cpu
from tensorglass.engine.variants import Progress, silent
from tensorglass.errors import InputError
from tensorglass.files import atomic_write
from tensorglass.ir.signature import NeedsInputShapesError, NeedsInputValuesError
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.container import SUFFIX
from tensorglass.runtime.cpus import cpu_named
from tensorglass.runtime.device import Platform
from tensorglass.runtime.program import Port, Program


@dataclasses.dataclass(frozen=True)
class SavedArtefact:
    files: tuple[str, ...]
    file_bytes: int
    instruction_set: str
    programs: int
    """How many compilations it holds. With none, the model is compiled when it is first run."""

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"files": list(self.files)}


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
) -> SavedArtefact:
    """Compile a model into a .tglass file, for this machine or for the named `cpu`. Nothing is run.

    The code serves any number of threads, unless `threads` is 1. A model with state is compiled for that too.
    """
    count, cache = thread_count(threads), Cache()
    processor = trusted_cpu(cache) if cpu is None else cpu_named(cpu)
    count = max(count, 2) if threads is None else count  # a build machine with one core says nothing of the server
    with new_file(output) as file:
        origin = Origin(source, cache)
        signature = origin.signature()
        pinned = pin(signature, shapes, dims, values)

        def compiled(variant: Variant) -> Native:
            platform = Platform(processor, count)
            parts = loader.find_or_compile(origin, variant, platform, cache, progress or silent, platform.name.__eq__)
            return Native(platform.name, variant_key(variant, pinned.values), count > 1, *parts)

        try:
            programs = [compiled(pinned)]
        except (NeedsInputShapesError, NeedsInputValuesError):
            programs = []
        if programs and signature.buffers:
            programs.append(compiled(pinned._replace(inputs=(*pinned.inputs, *(b.spec for b in signature.buffers)))))
        elif programs and _may_have_caches(programs[0].program):
            stateful = compiled(pinned._replace(stateful=True))
            programs += [stateful] if stateful.program.caches else []
        size = write(file, origin, pinned, programs, "default")
    return SavedArtefact((os.fspath(output),), size, processor.instruction_set, len(programs))


def _may_have_caches(program: Program) -> bool:
    """Whether some output could extend an input. It spares most models a second compilation."""

    def may_extend(present: Port, past: Port) -> bool:
        if present.slot.dtype != past.slot.dtype or len(present.declared) != len(past.declared):
            return False
        pairs = zip(present.declared, past.declared, strict=True)
        return any(isinstance(new, str) and isinstance(old, str) and new != old for new, old in pairs)

    return any(may_extend(present, past) for present in program.outputs for past in program.inputs)


@contextmanager
def new_file(output: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    if not isinstance(output, str | os.PathLike) or Path(output).suffix.lower() != SUFFIX:
        raise InputError(f"can't save an artefact as {str(output)[:200]!r}; give a path that ends in {SUFFIX}")
    if "\0" in os.fspath(output):
        raise InputError(f"{os.fspath(output)[:100]!r} is not a valid path")
    try:
        with atomic_write(output) as file:
            yield file
    except OSError as error:
        raise InputError(f"{os.fspath(output)} can't be written: {error.strerror}") from None


def write(file: BinaryIO, origin: Origin, pinned: Variant, programs: Sequence[Native], math: str) -> int:
    with portable_form(origin, pinned) as portable:
        return write_artefact(file, portable, math, programs)


def to_bytes(origin: Origin, pinned: Variant, programs: Sequence[Native], math: str) -> bytes:
    write(file := io.BytesIO(), origin, pinned, programs, math)
    return file.getvalue()
