"""The machine of `runtime.abi`, in Python. It is slow, but it runs only for sizes that have no graph yet."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

from tensorglass.ir.dims import INT64_MAX, INT64_MIN
from tensorglass.ir.dtypes import DType
from tensorglass.runtime.abi import Opcode, Register, Status

Instructions: TypeAlias = Sequence[Sequence[int]]

ARITHMETIC: dict[int, Callable[[int, int], int]] = {
    Opcode.ADD: operator.add,
    Opcode.MUL: operator.mul,
    Opcode.FLOORDIV: lambda a, b: a // b if b else 0,
    Opcode.MIN: min,
    Opcode.MAX: max,
    Opcode.AT_MOST: lambda a, b: int(a <= b),
}


class Launcher(Protocol):
    def enqueue(self, at: int, entry: int, first_argument: int, programs: int) -> None: ...
    def peek(self, address: int, dtype: DType) -> int:
        """The element of the device's memory whose address is in that register, after all the launches so far."""


def advance(
    instructions: Instructions,
    registers: list[int],
    launcher: Launcher,
    path: list[Sequence[int]] | None = None,
) -> Status:
    """It adds each instruction that it runs to `path`."""
    at = registers[Register.PC]
    while True:
        registers[0] = at  # the PC, which kernels take as the site of a fault
        opcode, a, b, c, d = instructions[at]
        if path is not None:
            path.append(instructions[at])
        at += 1
        if function := ARITHMETIC.get(opcode):
            if not INT64_MIN <= (result := function(registers[b], registers[c])) <= INT64_MAX:
                return Status.OVERFLOW
            registers[a] = result
        elif opcode == Opcode.LAUNCH:
            launcher.enqueue(at - 1, a, b, registers[c])
        elif opcode == Opcode.SELECT:
            registers[a] = registers[c if registers[b] else d]
        elif opcode == Opcode.JUMP_IF:
            at = b if registers[a] else at
        elif opcode == Opcode.RESERVE:
            if registers[b] > registers[a + 1]:
                return Status.NEEDS_MEMORY
        elif opcode == Opcode.YIELD:
            return Status.YIELDED
        elif opcode == Opcode.HAND_OVER:
            return Status.HANDED_OVER
        else:
            registers[a] = launcher.peek(b, DType.I64 if opcode == Opcode.LOAD else DType.BOOL)
