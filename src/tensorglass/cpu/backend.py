"""From a schedule to a program and its weights."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from tensorglass.cpu import machine, schedule
from tensorglass.cpu.assembler import Assembler
from tensorglass.cpu.isa import InstructionSet
from tensorglass.cpu.llvm.linker import Image
from tensorglass.cpu.objects import ObjectCode
from tensorglass.cpu.planner import plan_memory
from tensorglass.cpu.tensors import Buffer
from tensorglass.ir.dtypes import Array
from tensorglass.runtime import memory
from tensorglass.runtime.abi import ALIGNMENT, Register
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.program import CheckSite, HostSite, LaunchSite, Program, TapSite

_WEIGHT_BYTES = 16 << 10
"""A smaller constant is stored with its program. Such ones often depend on sizes, and weights must not."""

SiteT = TypeVar("SiteT")


def build(
    plan: schedule.Schedule, isa: InstructionSet, cache: Cache, progress: Callable[[int, int], None]
) -> tuple[Program, Array]:
    with ObjectCode(isa, cache) as objects:
        return build_from(plan, objects, progress)


def build_from(
    plan: schedule.Schedule, objects: ObjectCode, progress: Callable[[int, int], None]
) -> tuple[Program, Array]:
    # The weights come first, as children may still be compiling.
    buffers = dict.fromkeys(buffer for step in schedule.walk(plan.steps) for buffer in schedule.buffers_of(step))
    constants = {buffer: buffer.data for buffer in buffers if buffer.data is not None}
    weights, large = lay_out({b: data for b, data in constants.items() if data.nbytes >= _WEIGHT_BYTES})
    data, small = lay_out({b: data for b, data in constants.items() if data.nbytes < _WEIGHT_BYTES})
    places = {b: (Register.WEIGHTS, at) for b, at in large.items()} | {
        b: (Register.DATA, at) for b, at in small.items()
    }

    runtime = machine.runtime_sources(objects.isa)
    sources = list(dict.fromkeys([*runtime, *(launch.source for launch in plan.launches())]))
    image = Image()
    entries = dict(zip(sources, map(image.add, objects.gather(sources, progress)), strict=True))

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
