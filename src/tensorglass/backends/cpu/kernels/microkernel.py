"""The register tile that matmuls, convolutions and attention all reduce to."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tensorglass.backends.cpu import storage
from tensorglass.backends.cpu.isa import CpuTarget
from tensorglass.backends.cpu.kernel import Kernel
from tensorglass.backends.cpu.kernels import sharing
from tensorglass.backends.cpu.llvm.values import Index, Pointer, SplatLane, Val
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import Array, DType

CACHE_LINE = 64
_UNROLL = 4
_MOST_UNROLLED = 9
_FEW_ROWS, _OUT_OF_CACHE = 64, 1.25
_CHAINS = 8
"""Independent sums that it takes to hide the latency of the multiply-add units."""


MultiplyAdd = Callable[[Val, Val, Val], Val]
Reader = Callable[[Index, int], Sequence[Val]]
"""Gives the right operand's vectors for the step of a sum whose number is the sum of the two arguments."""
Steps = Callable[[Sequence[Pointer], Index, Sequence[Index]], None]
"""Writes a few steps of a sum, given the rows, the first step's number, and each step's offset in the rows."""


class RegisterTile(NamedTuple):
    rows: int
    vectors: int
    lanes: int

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


def choose_tile(
    target: CpuTarget,
    dtype: DType,
    rows: Dim,
    columns: Dim,
    spare_registers: int = 0,
    items: Dim = 1,
    weights: Array | None = None,
) -> RegisterTile:
    """The tile that wastes the fewest cycles on `items` matmuls of this shape, those of idle threads included.

    `weights` is the right operand [..., K, N] as it will be stored, if it is a constant.
    """
    lanes = target.lanes(dtype)
    m, n = 96 if target.shares_weights else dims.estimate(rows, 96), dims.estimate(columns, 96)
    copies = 1 if target.shares_weights else dims.estimate(items, 1)

    column_bytes = 0 if weights is None else weights.shape[-2] * weights.itemsize

    def cycles(tile: RegisterTile) -> float:
        def split(total: int, size: int) -> list[tuple[int, int]]:
            return [(total // size, size), (total % size > 0, total % size)]

        pairs = itertools.product(split(m, tile.rows), split(-(-n // lanes), tile.vectors))
        # Multiply-adds and loads issue two to a cycle each, and a tile with few sums has no slack for its loop.
        busy = sum(i * j * (max(r * v, r + v) + 1 + 3 * (r * v < 12)) for (i, r), (j, v) in pairs)
        # One panel is used while the next is fetched, and few rows leave no time to fetch either twice.
        is_too_wide = m <= _FEW_ROWS and 2 * tile.columns * column_bytes > target.l2_bytes
        tiles = copies * -(-m // tile.rows) * -(-n // tile.columns)
        return busy * (_OUT_OF_CACHE if is_too_wide else 1) * sharing.imbalance(target, tiles)

    return min((_fitted(target, RegisterTile(r, v, lanes), spare_registers) for r, v in target.isa.tiles), key=cycles)


def _fitted(target: CpuTarget, tile: RegisterTile, spare_registers: int) -> RegisterTile:
    """The tile, less the rows that would not fit in registers beside the operands."""
    free = target.isa.registers - spare_registers
    most = (free - 2) // (tile.vectors + 1) if target.isa.multiplies_by_lane else (free - 1) // tile.vectors - 1
    return tile._replace(rows=min(tile.rows, most))


def with_room_to_widen(target: CpuTarget, tile: RegisterTile) -> RegisterTile:
    """Where a multiply-add takes a lane, widening 16-bit weights needs two more registers."""
    return _fitted(target, tile, spare_registers=2) if target.isa.multiplies_by_lane else tile


class Prefetch(NamedTuple):
    """Memory to bring into the second-level cache while a tile is computed."""

    start: Pointer
    bytes_per_step: Index
    most_bytes_per_step: int

    def issue(self, first_step: Index, steps: int) -> None:
        for line in range(-(-self.most_bytes_per_step * steps // CACHE_LINE)):
            (self.start + first_step * self.bytes_per_step + line * CACHE_LINE).prefetch(2)


class SumAxis(NamedTuple):
    """An axis of the sum, and how far apart the left operand's elements lie along it."""

    length: Dim | Val
    stride: Dim


def multiply(
    k: Kernel,
    dtype: DType,
    rows: Sequence[Pointer],
    sum_axes: Sequence[SumAxis],
    right: Reader,
    initial: Sequence[Sequence[Val]],
    prefetch: Prefetch | None = None,
    multiply_add: MultiplyAdd = Val.fma,
    rows_are_adjacent: bool = False,
) -> list[list[Val]]:
    """`initial[r][v]` plus the sum over all steps of row r's element times vector v of `right`.

    The rows hold elements of `dtype`.
    """
    ways = max(1, min(_UNROLL, _CHAINS // (len(rows) * len(initial[0]))))
    zero = k.constant(0, initial[0][0].dtype, initial[0][0].lanes)
    sums = [[[k.variable(zero if way else start) for start in row] for row in initial] for way in range(ways)]

    def steps(pointers: Sequence[Pointer], base: Index, offsets: Sequence[Index]) -> None:
        if k.target.isa.multiplies_by_lane:
            columns = _lane_factors(k, dtype, pointers, offsets, zero.lanes, rows_are_adjacent)
            for extra, elements in enumerate(columns):
                # The left operand holds a register for each row, so the right one must pass through few.
                for vector, totals in zip(right(base, extra), zip(*sums[extra % ways], strict=True), strict=True):
                    for element, total in zip(elements, totals, strict=True):
                        total.value = multiply_add(element, vector, total.value)
            return
        for extra, offset in enumerate(offsets):
            vectors = right(base, extra)
            for pointer, row_sums in zip(pointers, sums[extra % ways], strict=True):
                element = storage.decode((pointer + offset).load(), dtype, k.target.isa).splat(zero.lanes)
                for vector, total in zip(vectors, row_sums, strict=True):
                    total.value = multiply_add(element, vector, total.value)

    walk(k, rows, sum_axes, steps, prefetch)
    totals = [[[total.value for total in row] for row in way] for way in sums]
    return [[sum(parts[1:], parts[0]) for parts in zip(*row, strict=True)] for row in zip(*totals, strict=True)]


def walk(
    k: Kernel,
    rows: Sequence[Pointer],
    sum_axes: Sequence[SumAxis],
    body: Steps,
    prefetch: Prefetch | None,
    unrolls: bool = True,
) -> None:
    """The loops over a sum, with the innermost unrolled."""
    unroll, most_unrolled = (_UNROLL, _MOST_UNROLLED) if unrolls else (1, 1)

    def steps(pointers: Sequence[Pointer], base: Index, offsets: Sequence[Index]) -> None:
        if prefetch:
            prefetch.issue(base, len(offsets))
        body(pointers, base, offsets)

    def nest(pointers: Sequence[Pointer], base: Index, inner: Sequence[SumAxis]) -> None:
        fixed = [axis.length for axis in inner if isinstance(axis.length, int)]
        if len(fixed) == len(inner) and math.prod(fixed) <= most_unrolled:
            places = itertools.product(*map(range, fixed))
            # Offsets that differ by a constant can then share a register.
            strides = [k.size(axis.stride) for axis in inner]
            steps(pointers, base, [sum(i * s for i, s in zip(p, strides, strict=True) if i) for p in places])
            return
        length, stride = k.size(inner[0].length), k.size(inner[0].stride)
        whole: Index = 0
        if len(inner) == 1:
            whole = length // unroll * unroll
            with k.loop(0, whole, unroll) as i:
                steps([p + i * stride for p in pointers], base + i, [extra * stride for extra in range(unroll)])
        if not (isinstance(whole, int) and whole == length):
            with k.loop(whole, length) as i:
                step = math.prod((k.size(axis.length) for axis in inner[1:]), start=k.index(i))
                nest([p + i * stride for p in pointers], base + step, inner[1:])

    nest(rows, 0, sum_axes)


def _lane_factors(
    k: Kernel, dtype: DType, rows: Sequence[Pointer], offsets: Sequence[Index], lanes: int, rows_are_adjacent: bool
) -> Iterator[list[Val]]:
    """Each step's element of each row, in all lanes. Neighbours in memory share one load."""

    def spread(start: Pointer, count: int, wanted: range) -> list[Val]:
        vector = storage.decode(start.load(count), dtype, k.target.isa)
        return [SplatLane(vector, lane, lanes) for lane in wanted]

    if rows_are_adjacent:
        loads = list(_loads(range(len(rows)), lanes))
        for offset in offsets:
            yield [x for row, count, wanted in loads for x in spread(rows[0] + offset + row, count, wanted)]
        return
    for offset, count, wanted in _loads(offsets, lanes):
        yield from map(list, zip(*(spread(row + offset, count, wanted) for row in rows), strict=True))


def _loads(offsets: Sequence[Index], lanes: int) -> Iterator[tuple[Index, int, range]]:
    """Covers the offsets, in order, with loads of 2**n elements: each one's start, its length and its new lanes."""
    while offsets:
        first, length = offsets[0], 1
        while isinstance(first, int) and length < len(offsets) and offsets[length] == first + length:
            length += 1
        count = min(lanes, 1 << length.bit_length() - 1)
        for done in range(0, length, count):
            start = min(done, length - count)  # the last overlaps the one before, so as to read nothing beyond
            yield first + start, count, range(done - start, count)
        offsets = offsets[length:]


def zeros(k: Kernel, dtype: DType, tile: RegisterTile) -> list[list[Val]]:
    return [[k.constant(0, dtype.wide, tile.lanes)] * tile.vectors] * tile.rows


def spill(start: Pointer, sums: Sequence[Sequence[Val]]) -> None:
    """Store a tile row by row, with no gaps."""
    for position, value in enumerate(itertools.chain.from_iterable(sums)):
        (start + position * value.lanes).store(value)


def is_interleaved(dtype: DType, width: int, lanes: int) -> bool:
    """Whether two vectors of a panel share their 32-bit lanes. For bfloat16, widening is then one instruction each."""
    return dtype is DType.BF16 and width % (2 * lanes) == 0


def panel_reader(k: Kernel, panel: Pointer, dtype: DType, width: int, tile: RegisterTile) -> Reader:
    """Reads a packed panel, in which each step is `width` consecutive elements."""

    def read(base: Index, extra: int) -> list[Val]:
        step = panel + base * width
        if is_interleaved(dtype, width, tile.lanes):
            words = (
                (step + (extra * width + v * tile.lanes)).cast(DType.U32).load(tile.lanes)
                for v in range(0, tile.vectors, 2)
            )
            return [half.bits_as(DType.F32) for word in words for half in (word << 16, word & 0xFFFF0000)][
                : tile.vectors
            ]
        raw = ((step + (extra * width + v * tile.lanes)).load(tile.lanes) for v in range(tile.vectors))
        return [storage.decode(vector, dtype, k.target.isa) for vector in raw]

    return read


def row_tiles(
    k: Kernel, start: Index, stop: Index, total: Dim, height: int, body: Callable[[Index, int], None]
) -> None:
    """Cover the rows from `start`, a multiple of `height`, up to `stop`, another or else `total`."""
    whole = k.size(total) // height * height
    if not isinstance(whole, int) or whole:
        with k.loop(start, k.minimum(stop, whole), height) as row:
            body(row, height)
    rest = total % height
    if rest == 0:
        return
    with k.when(whole < stop):
        if isinstance(rest, int):
            body(whole, rest)
            return
        left = k.argument(rest)
        for bit in reversed(range(math.ceil(math.log2(height)))):
            with k.when((left & 1 << bit).differs(0)):
                body(whole + (left >> bit + 1 << bit + 1), 1 << bit)
