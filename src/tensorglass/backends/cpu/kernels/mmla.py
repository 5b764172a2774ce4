"""The microkernel for Arm's `smmla` and `bfmmla`, which multiply two rows by two columns, two words deep."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorglass.backends.cpu.kernel import Kernel
from tensorglass.backends.cpu.kernels import microkernel
from tensorglass.backends.cpu.kernels.dots import Dot
from tensorglass.backends.cpu.kernels.microkernel import Prefetch, RegisterTile, SumAxis
from tensorglass.backends.cpu.llvm.values import Index, Pointer, Val
from tensorglass.ir.dtypes import Array, DType

STEP_WORDS = 2
SPEED = 1.75
"""Words multiplied for each of float32's elements. It would be 2, but each pair of rows must first be joined."""


def pack(dot: Dot, weights: Array) -> Array:
    """[..., K, N] with two words of a column in each int64."""
    words = dot.words(weights)
    *batch, depth, columns = words.shape
    paired = words.reshape(*batch, depth // STEP_WORDS, STEP_WORDS, columns).swapaxes(-1, -2)
    return np.ascontiguousarray(paired).view(np.int64)[..., 0]


def multiply(
    k: Kernel,
    dtype: DType,
    rows: Sequence[Pointer],
    sum_axes: Sequence[SumAxis],
    panel: Pointer,
    width: int,
    tile: RegisterTile,
    prefetch: Prefetch | None,
) -> list[list[Val]]:
    """Like `microkernel.multiply`. The innermost axis of the sum is an even number of neighbouring words."""
    *outer, run = sum_axes
    upper_rows = range(0, len(rows), 2)
    sums = [[k.variable(k.constant(0, dtype, 4)) for _ in upper_rows] for _ in range(0, tile.columns, 2)]

    def steps(pointers: Sequence[Pointer], base: Index, offsets: Sequence[Index]) -> None:
        for extra, offset in enumerate(offsets):
            halves = [(pointer + offset).cast(DType.I64).load() for pointer in pointers]
            lefts = [halves[r].splat(2).with_lane(1, halves[min(r + 1, len(rows) - 1)]) for r in upper_rows]
            for pair, totals in enumerate(sums):
                right = (panel + base * width + (extra * width + 2 * pair)).load(2)
                for left, total in zip(lefts, totals, strict=True):
                    total.value = _multiply_add(left, right, total.value)

    # With several steps in the loop's body, LLVM loads too far ahead and runs out of registers.
    microkernel.walk(k, rows, [*outer, SumAxis(run.length // STEP_WORDS, STEP_WORDS)], steps, prefetch, unrolls=False)

    def vector(row: int, v: int) -> Val:
        """Each sum holds a square of the result, row by row."""
        first, second = (sums[2 * v + pair][row // 2].value for pair in range(2))
        return first.shuffle([2 * (row % 2) + lane for lane in (0, 1, 4, 5)], second)

    return [[vector(row, v) for v in range(tile.vectors)] for row in range(len(rows))]


def _multiply_add(a: Val, b: Val, total: Val) -> Val:
    name, factors = ("bfmmla", DType.BF16) if total.dtype.is_float else ("smmla.v4i32.v16i8", DType.I8)
    operands = [total, a.bits_as(factors), b.bits_as(factors)]
    return total.function.call(f"llvm.aarch64.neon.{name}", operands, total.dtype, 4)
