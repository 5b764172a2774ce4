"""What a call did, in a form that can be done again without running the machine through the whole program."""

from __future__ import annotations

import functools
import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tensorglass.ir.dims import INT64_MAX, INT64_MIN
from tensorglass.ir.dtypes import Array, DType
from tensorglass.runtime.abi import Opcode
from tensorglass.runtime.gpu import machine
from tensorglass.runtime.gpu.queue import Launched, Queue

_WATCHED: dict[int, slice] = {
    **dict.fromkeys(machine.ARITHMETIC, slice(1, 3)),
    Opcode.SELECT: slice(1, 4),
    Opcode.JUMP_IF: slice(0, 1),
    Opcode.RESERVE: slice(1, 2),
    Opcode.LAUNCH: slice(2, 3),
}
"""The operands of each instruction that decide what it does. A launch's arguments are in the table."""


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


class MovingReplay(Replay):
    """For kernels that read their arguments from a table, so that sizes may differ while the launches stay the same.

    From one token to the next few numbers change, and an instruction runs again only if one of its operands has.
    """

    def __init__(self, work: Sequence[Launched | Reading], registers: list[int], path: machine.Instructions) -> None:
        """`path` has the instructions that the call ran. It must write no register twice."""
        super().__init__(work, registers)
        self._path = path
        self._last: Mapping[int, int] = {}
        self._before_last: Mapping[int, int] = {}

    def follow(self, given: Mapping[int, int]) -> bool:
        """Whether it can serve a call that puts these values in these registers. If not, it is spoilt."""
        self._before_last, self._last = self._last, given
        return self._move_to(given)

    def anticipate(self) -> bool:
        """While the GPU works on a token, gets ready for the next. False if that has spoilt it."""
        steps = {r: value - before for r, before in self._before_last.items() if (value := self._last[r]) != before}
        return set(steps.values()) != {1} or self._move_to({register: self._last[register] + 1 for register in steps})

    def _move_to(self, given: Mapping[int, int]) -> bool:
        registers, readers, entries, waiting = self.registers, self._readers, self._entries, list[int]()

        def assign(register: int, value: int) -> None:
            registers[register] = value
            for position in readers.get(register, ()):
                heapq.heappush(waiting, position)
            for table, position in entries.get(register, ()):
                table[position] = value

        for register, value in given.items():
            if registers[register] != value:
                assign(register, value)
        while waiting:
            opcode, a, b, c, d = self._path[heapq.heappop(waiting)]
            if function := machine.ARITHMETIC.get(opcode):
                value = function(registers[b], registers[c])
            elif opcode == Opcode.SELECT:
                value = registers[c if registers[b] else d]
            elif opcode == Opcode.RESERVE and registers[b] <= registers[a + 1]:
                continue
            else:  # another branch, another grid, or more memory
                return False
            if not INT64_MIN <= value <= INT64_MAX:
                return False
            if value != registers[a]:
                assign(a, value)
        return True

    @functools.cached_property
    def _readers(self) -> dict[int, list[int]]:
        """For each register, the positions in the path of the instructions that must see it change."""
        readers = defaultdict(list)
        for position, (opcode, *operands) in enumerate(self._path):
            for register in operands[_WATCHED.get(opcode, slice(0))]:
                readers[register].append(position)
        return readers

    @functools.cached_property
    def _entries(self) -> dict[int, list[tuple[Array, int]]]:
        """For each register, the places in the tables that hold its value."""
        entries = defaultdict(list)
        for segment, table in (item for item in self.work if isinstance(item, Launched)):
            for position, register in enumerate(register for x in segment.launches for register in x.registers):
                entries[register].append((table, position))
        return entries
