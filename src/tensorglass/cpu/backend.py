"""From a schedule to a program and its weights."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from tensorglass.cpu import machine, schedule
from tensorglass.cpu.assembler import Assembler
from tensorglass.cpu.isa import InstructionSet
from tensorglass.cpu.llvm import codegen, parallel
from tensorglass.cpu.llvm.linker import Image
from tensorglass.cpu.planner import plan_memory
from tensorglass.cpu.tensors import Buffer
from tensorglass.ir.dtypes import Array
from tensorglass.runtime import memory
from tensorglass.runtime.abi import ALIGNMENT, Register
from tensorglass.runtime.cache import Cache, compiler_identity, key_of
from tensorglass.runtime.program import CheckSite, HostSite, LaunchSite, Program, TapSite

_WEIGHT_BYTES = 16 << 10
"""A smaller constant is stored with its program. Such ones often depend on sizes, and weights must not."""

SiteT = TypeVar("SiteT")


def build(
    plan: schedule.Schedule, isa: InstructionSet, cache: Cache, progress: Callable[[int, int], None]
) -> tuple[Program, Array]:
    runtime = machine.runtime_sources(isa)
    sources = list(dict.fromkeys([*runtime, *(launch.source for launch in plan.launches())]))
    image, objects = Image(), _object_code(sources, isa, cache, progress)
    entries = {source: image.add(objects[source]) for source in sources}

    buffers = dict.fromkeys(buffer for step in schedule.walk(plan.steps) for buffer in schedule.buffers_of(step))
    constants = {buffer: buffer.data for buffer in buffers if buffer.data is not None}
    weights, large = lay_out({b: data for b, data in constants.items() if data.nbytes >= _WEIGHT_BYTES})
    data, small = lay_out({b: data for b, data in constants.items() if data.nbytes < _WEIGHT_BYTES})
    places = {b: (Register.WEIGHTS, at) for b, at in large.items()} | {
        b: (Register.DATA, at) for b, at in small.items()
    }

    assembler = Assembler(plan, plan_memory(plan), entries, places)

    def sites(kind: type[SiteT]) -> dict[int, SiteT]:
        return {at: site for at, site in assembler.sites().items() if isinstance(site, kind)}

    program = Program(
        inputs=assembler.inputs,
        outputs=assembler.outputs,
        caches=plan.caches,
        body=assembler.body,
        launches=sites(LaunchSite),
        checks=sites(CheckSite),
        host_steps=sites(HostSite),
        taps=sites(TapSite),
        machine_offset=entries[runtime[0]],
        worker_offset=entries[runtime[1]],
        imports=image.imports,
        code=bytes(image.code),
        instructions=assembler.instructions(),
        registers=assembler.registers(),
        data=data.tobytes(),
    )
    return program, weights


_recent: dict[str, bytes] = {}
_MOST_RECENT = 1024


def _object_code(
    sources: Sequence[str], isa: InstructionSet, cache: Cache, progress: Callable[[int, int], None]
) -> dict[str, bytes]:
    keys = {source: key_of(compiler_identity(), codegen.LLVM_VERSION, isa, source) for source in sources}
    objects = {s: code for s, key in keys.items() if (code := _recent.get(key) or cache.read("kernels", key))}
    for source, code in parallel.compile_objects([source for source in sources if source not in objects], isa):
        progress(len(objects), len(sources))
        objects[source] = code
        cache.write("kernels", keys[source], code)
    if len(_recent) >= _MOST_RECENT:
        _recent.clear()
    _recent.update((keys[source], code) for source, code in objects.items())
    return objects


def lay_out(constants: dict[Buffer, Array]) -> tuple[Array, dict[Buffer, int]]:
    """Constants with the same bytes share a place."""
    offsets: dict[Buffer, int] = {}
    alike: dict[object, list[Buffer]] = {}
    end = 0
    for buffer, data in constants.items():
        candidates = alike.setdefault((data.shape, data.dtype, data.flat[:: data.size // 16 + 1].tobytes()), [])
        twin = next((other for other in candidates[-4:] if constants[other].tobytes() == data.tobytes()), None)
        offsets[buffer] = end if twin is None else offsets[twin]
        if twin is None:
            candidates.append(buffer)
            end += -(-data.nbytes // ALIGNMENT) * ALIGNMENT
    block = memory.allocate(end)
    for buffer in itertools.chain.from_iterable(alike.values()):
        data = constants[buffer]
        np.copyto(block[offsets[buffer] :][: data.nbytes].view(data.dtype).reshape(data.shape), data)
    return block, offsets
