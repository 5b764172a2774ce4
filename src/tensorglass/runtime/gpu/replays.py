"""What a call did, in a form that can be done again without running the machine through the whole program."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tensorglass.ir.dtypes import Array, DType
from tensorglass.runtime.abi import Status
from tensorglass.runtime.gpu import machine
from tensorglass.runtime.gpu.queue import Launched, Queue


class Reading(NamedTuple):
    """A number that the host read from the GPU. What came after it may be repeated only if it is the same again."""

    at: int
    """The position of its instruction."""
    address: int
    """A register."""
    dtype: DType
    value: int


class Replay:
    """For calls with the same sizes."""

    def __init__(self, work: Sequence[Launched | Reading], registers: list[int]) -> None:
        self.work, self.registers = work, registers

    def run(self, queue: Queue, launcher: machine.Launcher) -> Reading | None:
        """Stops at the first reading that differs, and gives it."""
        for item in self.work:
            if isinstance(item, Launched):
                queue.run(*item)
            elif launcher.peek(item.address, item.dtype) != item.value:
                return item
        return None


class _Update(NamedTuple):
    instructions: machine.Dependents
    entries: Sequence[tuple[Array, list[int], list[int]]]
    """For each table, the positions that change, and the registers that they are taken from."""


class MovingReplay(Replay):
    """For kernels that read their arguments from a table, so that sizes may differ while the launches stay the same.

    From one token to the next few numbers change, and only the instructions that depend on those are run.
    """

    def __init__(self, work: Sequence[Launched | Reading], registers: list[int], path: machine.Instructions) -> None:
        """`path` has the instructions that the call ran, each of which it ran once."""
        super().__init__(work, registers)
        self._update = functools.lru_cache(8)(functools.partial(_update, work, path))

    def follow(self, given: Mapping[int, int]) -> bool:
        """Whether it can serve a call that puts these values in these registers. If not, it is spoilt."""
        registers = self.registers
        changed = tuple(register for register, value in given.items() if registers[register] != value)
        (instructions, _, decisions), entries = self._update(changed)
        read_decisions = operator.itemgetter(*decisions) if decisions else len
        before = read_decisions(registers)
        for register in changed:
            registers[register] = given[register]
        registers[0] = 0
        if machine.advance(instructions, registers) != Status.YIELDED or read_decisions(registers) != before:
            return False
        for table, positions, sources in entries:
            table[positions] = [registers[source] for source in sources]
        return True


def _update(work: Sequence[Launched | Reading], path: machine.Instructions, changed: Sequence[int]) -> _Update:
    dependents, entries = machine.dependents(path, changed), []
    for segment, table in (item for item in work if isinstance(item, Launched)):
        sources = np.array([register for launch in segment.launches for register in launch.registers], int)
        positions = np.flatnonzero(np.isin(sources, list(dependents.registers)))
        entries.append((table, positions.tolist(), sources[positions].tolist()))
    return _Update(dependents, entries)
