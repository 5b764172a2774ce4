"""Convolution by Winograd's algorithm, on one axis or two.

One kernel transforms the input's tiles. The other multiplies them by transformed weights, one matmul for each
point, and transforms a block of results back while it is still in the cache.

The transforms mix a whole tile, so an output takes rounding error from inputs outside its window. The first kernel
therefore faults where those are far larger than the window's own, and the second on any result that is not finite. The
engine then runs the call again without this algorithm. A window of zeros is common and needs no fault: it gives zero.

On 8-bit integers the algorithm is exact. The transforms are integer matrices, so the result comes out multiplied by a
known gain, modulo 2**32, and the weights are checked to leave room for that.
"""

from __future__ import annotations

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from tensorglass.backends.cpu.isa import CpuTarget
from tensorglass.backends.cpu.kernel import Kernel, Lanes, Operand
from tensorglass.backends.cpu.kernels import matmul, microkernel, sharing
from tensorglass.backends.cpu.kernels.dots import Dot
from tensorglass.backends.cpu.kernels.microkernel import CACHE_LINE, Prefetch, RegisterTile, SumAxis
from tensorglass.backends.cpu.kernels.regions import BoundSink
from tensorglass.backends.cpu.kernels.winograd_matrices import (
    Transform,
    tile_sizes,
    transform,
    transform_inputs,
    transform_outputs,
)
from tensorglass.backends.cpu.llvm.values import Index, Pointer, Val
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim, Shape
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.layout import Layout
from tensorglass.runtime.abi import Fault
from tensorglass.schedule.formulas import Sink
from tensorglass.schedule.repeats import written_once
from tensorglass.schedule.tensors import Buffer, Tensor

F32 = DType.F32
_MOST_PRODUCTS = {1: 9, 2: 6}
"""The limit along each axis, by the number of transformed axes. Rounding error grows quickly beyond it."""
_ROWS_PER_WEIGHT = 20
"""A weight that is used for fewer rows arrives from memory more slowly than it is multiplied."""
_TRANSFORM_COST = 22
"""The cost of taking one element into or out of the transformed domain, in multiply-adds."""
_TALL_TILE = 12
"""No thread's share of a matmul is smaller than about this many rows of one vector."""
_TYPICAL_SIDE = 320
_WIDEST_RANGE = 64
"""How many times larger a tile's largest input may be than that of one of its windows."""


class Plan(NamedTuple):
    down: Transform
    across: Transform
    dot: Dot | None = None
    """None for floats."""

    @property
    def gain_bits(self) -> int:
        """The power of two in the gain. Its odd part can be undone modulo 2**32, but these bits are lost."""
        gain = self.down.gain * self.across.gain
        return (gain & -gain).bit_length() - 1

    @property
    def points(self) -> int:
        return self.down.size * self.across.size

    def grid(self, out: Shape) -> tuple[Dim, Dim, Dim]:
        return out[0], dims.ceildiv(out[2], self.down.tile), dims.ceildiv(out[3], self.across.tile)


def choose(target: CpuTarget, weights: Array, out: Shape, dot: Dot | None, worth: float) -> Plan | None:
    """The cheapest tiling of a dense 2-D convolution with unit strides, if it is under `worth` of the direct work."""
    filters, channels, *kernel = dims.static(weights.shape)
    typical = (dims.estimate(out[0], 1), filters, *(dims.estimate(size, _TYPICAL_SIDE) for size in out[2:]))

    def cost(rows: int, points: int, transformed: bool) -> float:
        transforms = rows * _TRANSFORM_COST * (channels + filters) * transformed
        starved = max(1, target.threads / max(-(-rows // _TALL_TILE) * -(-filters // target.lanes(F32)), 1))
        return points * (channels * filters * math.hypot(rows, _ROWS_PER_WEIGHT * 0.8) + transforms) * starved

    def cost_of(plan: Plan) -> float:
        return cost(math.prod(dims.static(plan.grid(typical))), plan.points, transformed=True)

    axes = sum(taps > 1 for taps in kernel)
    if not axes:
        return None
    whole = dot is not None
    down, across = ([transform(m, r, whole) for m in tile_sizes(r, _MOST_PRODUCTS[axes], whole)] for r in kernel)
    plans = sorted((Plan(*pair, dot) for pair in itertools.product(down, across)), key=cost_of)
    best = next((plan for plan in plans if not whole or _is_exact(plan, weights)), None)
    direct = cost(typical[0] * typical[2] * typical[3], math.prod(kernel), transformed=False)
    return best if best and cost_of(best) < direct * worth else None


def _is_exact(plan: Plan, weights: Array) -> bool:
    sums = [np.maximum(sign * weights.astype(np.int32), 0).sum((1, 2, 3)).max() for sign in (1, -1)]
    growth = np.abs(np.kron(plan.down.weights, plan.across.weights)).sum(1).max()
    largest = np.abs(weights.astype(np.int32)).max()
    # Unsigned inputs meet the weights of one sign at a time; signed ones meet all, but are half as large.
    return bool(256 * int(max(sums)) < 2 ** (31 - plan.gain_bits) and growth * largest < 2**15)


def pack(plan: Plan, weights: Array, width: int) -> Array:
    """[filters, channels, *kernel] as [panels, points * channels, width]."""
    filters, channels = weights.shape[:2]
    both = np.kron(plan.down.weights, plan.across.weights)
    taps = matmul.pack(weights.transpose(2, 3, 1, 0).reshape(-1, filters), width)
    panels = np.empty((len(taps), plan.points * channels, width), np.int16 if plan.dot else np.float32)
    for panel, own in zip(panels, taps, strict=True):  # one at a time, so that the float64 stays in the cache
        # BLAS would share one large product among threads, which then spin on the cores that compile kernels.
        by_channel = both.astype(np.float64) @ own.reshape(-1, channels, width).swapaxes(0, 1)
        panel.reshape(plan.points, channels, width)[:] = by_channel.swapaxes(0, 1)
    return plan.dot.words(panels) if plan.dot else panels


@written_once
def transform_input(target: CpuTarget, plan: Plan, x: Tensor, out: Shape) -> tuple[Kernel, Tensor, Tensor | None]:
    """Gives [points, tiles, channels], and for floats each tile's blank windows.

    A tile that hangs over the edge repeats the last pixels.
    """
    k = Kernel("winograd input", target)
    dtype = plan.dot.activations if plan.dot else F32
    grid, (_, channels, height, width), lanes = plan.grid(out), x.shape, target.isa.vector_bytes // dtype.itemsize
    count = dims.product(grid)
    # An odd number of cache lines between points keeps their streams in different sets of the cache.
    line = CACHE_LINE // dtype.itemsize
    pitch = dims.ceildiv(count * channels, 2 * line) * 2 * line + line
    layout = Layout.of((plan.points, count, channels), (pitch, channels, 1))
    tiles = Tensor(Buffer(plan.points * pitch * dtype.itemsize), dtype, layout)
    source, result = Operand(k, x, [[0], [1], [2], [3]]), Operand(k, tiles, [[0], [1], [2]])
    halfway = k.local_array(dtype, plan.points * lanes)
    blanks = None if plan.dot else Tensor.temporary(DType.I64, (count,))
    k.work = tiles.size // 2

    with k.tiles(count) as (tile,):
        image, tile_row, tile_column = k.unflatten(tile, grid)
        largest = k.variable(k.constant(0, DType.I32, lanes)) if blanks else None
        rows = [_clamped(k, tile_row, plan.down, i, height) for i in range(plan.down.size)]
        columns = [_clamped(k, tile_column, plan.across, j, width) for j in range(plan.across.size)]

        def visit(channel: Index, vector: Lanes) -> None:
            def kept(i: Index, j: Index) -> Pointer:
                return halfway + (i * plan.across.size + j) * lanes

            for i, row in enumerate(rows):
                window = [
                    source.load([image, channel, row, column], vector).to(dtype).splat(lanes) for column in columns
                ]
                if largest:
                    largest.value = k.maximum(largest.value, functools.reduce(k.maximum, map(_magnitude, window)))
                for j, value in enumerate(transform_inputs(plan.across.inputs, window)):
                    kept(i, j).store(value)
            for j in range(plan.across.size):
                window = [kept(i, j).load(lanes) for i in range(plan.down.size)]
                for i, value in enumerate(transform_inputs(plan.down.inputs, window)):
                    result.store([i * plan.across.size + j, tile, channel], value, vector._replace(axis=2))

        k.vectors(0, k.size(channels), channels, Lanes(1, lanes), visit)
        if blanks and largest:
            corner = image, tile_row * plan.down.tile, tile_column * plan.across.tile
            bits = _check_range(k, plan, source, x.shape, corner, largest.value.fold_lanes(k.maximum))
            (k.pointer(blanks) + tile).store(bits)
    return k, tiles, blanks


def _magnitude(x: Val) -> Val:
    """Without their signs, floats are ordered as their bits are, and an integer maximum is quicker."""
    return abs(x).bits_as(DType.I32)


def _check_range(
    k: Kernel, plan: Plan, source: Operand, shape: Shape, corner: tuple[Index, Index, Index], largest: Val
) -> Val:
    """Faults if a tile's range is too wide. Gives a bit for each of its outputs, set if the window holds only zeros."""
    (image, top, left), (_, channels, height, width), lanes = corner, shape, k.target.lanes(F32)
    down, across = plan.down, plan.across
    rows, columns = k.minimum(k.size(height) - top, down.size), k.minimum(k.size(width) - left, across.size)
    peaks, blanks = k.local_array(DType.I32, plan.points), k.variable(k.constant(0, DType.I64))

    def peak_at(i: Index, j: Index) -> Val:
        peak = k.variable(k.constant(0, DType.I32, lanes))

        def visit(channel: Index, vector: Lanes) -> None:
            peak.value = k.maximum(peak.value, _magnitude(source.load([image, channel, top + i, left + j], vector)))

        k.vectors(0, k.size(channels), channels, Lanes(1, lanes), visit)
        return peak.value.fold_lanes(k.maximum)

    def is_dwarfed(peak: Val) -> Val:
        return peak.bits_as(F32) * _WIDEST_RANGE < largest.bits_as(F32)

    # Every window holds one of a few pixels. If those are large enough, as is usual, so are all the windows.
    least = k.variable(largest)
    with k.loop(0, -(-down.tile // down.taps)) as i, k.loop(0, -(-across.tile // across.taps)) as j:
        row = k.minimum((i + 1) * down.taps - 1, rows - down.taps)
        column = k.minimum((j + 1) * across.taps - 1, columns - across.taps)
        least.value = k.minimum(least.value, peak_at(row, column))

    with k.when(is_dwarfed(least.value)):
        with k.loop(0, rows) as i, k.loop(0, columns) as j:
            (peaks + (i * across.size + j)).store(peak_at(i, j))
        with k.loop(0, rows - down.taps + 1) as i, k.loop(0, columns - across.taps + 1) as j:
            first, taps = peaks + (i * across.size + j), np.ndindex(down.taps, across.taps)
            own = functools.reduce(k.maximum, ((first + (y * across.size + x)).load() for y, x in taps))
            with k.when(own.differs(0) & is_dwarfed(own)):
                k.fault(Fault.WIDE_RANGE)
            blanks.set(blanks.value | own.equals(0).to(DType.I64) << (i * across.tile + j))
    return blanks.value


def _clamped(k: Kernel, tile: Index, along: Transform, offset: int, size: Dim) -> Index:
    position, taps = tile * along.tile + offset, along.taps
    return position if offset < taps or (size - taps + 1) % along.tile == 0 else k.minimum(position, k.size(size - 1))


@written_once
def multiply(
    target: CpuTarget,
    plan: Plan,
    tiles: Tensor,
    blanks: Tensor | None,
    panels: Tensor,
    tile: RegisterTile,
    sink: Sink,
    name: str,
) -> Kernel:
    k = Kernel(name, target)
    dtype = tiles.dtype
    out, (_, count, channels) = sink.tensor.shape, tiles.shape
    depth, width = dims.static([channels])[0], tile.columns
    source, weights = Operand(k, tiles, [[0], [1]]), Operand(k, panels, [[0], [1]])
    result = BoundSink.of(k, sink, [[0], [1], [2], [3]])
    most = max(target.l2_bytes // 2 // (plan.points * depth * dtype.itemsize), 4 * tile.rows)
    block = matmul.even_block(count, min(most, 96), tile.rows)
    block = sharing.block_for_threads(target, count, block, tile.rows, panels.shape[0])
    pitch = (min(most, 96) + tile.rows) * width
    products = k.scratch(dtype, plan.points * pitch)
    share = dims.ceildiv(width * dtype.itemsize, dims.maximum(dims.minimum(block, count) // tile.rows, 1))
    k.work = tiles.size * out[1] // 16

    with k.tiles(dims.ceildiv(count, block), panels.shape[0]) as (row_block, panel):
        start = row_block * k.size(block)
        stop = k.minimum(start + k.size(block), k.size(count))
        with k.loop(0, plan.points) as point:
            packed = weights.at([panel, point * depth])

            def compute(row: Index, height: int) -> None:
                shape = tile._replace(rows=height)
                ahead = (packed + depth * width).cast(DType.U8) + (row - start) // tile.rows * k.size(share * depth)
                sums = microkernel.multiply(
                    k,
                    dtype,
                    [source.at([point, row + r]) for r in range(height)],
                    [SumAxis(depth, 1)],
                    microkernel.panel_reader(k, packed, dtype, width, shape),
                    microkernel.zeros(k, dtype, shape),
                    Prefetch(ahead, k.size(share), share if isinstance(share, int) else width * 2),
                    plan.dot.multiply_add if plan.dot else Val.fma,
                )
                microkernel.spill(products + (point * pitch + (row - start) * width), sums)

            microkernel.row_tiles(k, start, stop, count, tile.rows, compute)

        probe = k.variable(k.constant(0, F32, tile.lanes))
        with k.loop(start, stop) as row:
            image, tile_row, tile_column = k.unflatten(row, plan.grid(out))
            blank = (k.pointer(blanks) + row).load() if blanks else k.index(0)

            def transform_back(filter: Index, lanes: Lanes) -> None:
                first = products + ((row - start) * width + filter - panel * width)
                halfway = k.local_array(dtype, plan.down.tile * plan.across.size * tile.lanes)
                with k.loop(0, plan.across.size) as j:
                    column = [
                        (first + (j + i * plan.across.size) * pitch).load(tile.lanes) for i in range(plan.down.size)
                    ]
                    for i, value in enumerate(transform_outputs(plan.down.outputs, column)):
                        (halfway + (j + i * plan.across.size) * tile.lanes).store(value)
                top, left = tile_row * plan.down.tile, tile_column * plan.across.tile
                with k.loop(0, k.minimum(k.size(out[2]) - top, plan.down.tile)) as y:
                    line = [
                        (halfway + (y * plan.across.size + j) * tile.lanes).load(tile.lanes)
                        for j in range(plan.across.size)
                    ]
                    for offset, value in enumerate(transform_outputs(plan.across.outputs, line)):
                        if plan.dot:
                            odd = plan.down.gain * plan.across.gain >> plan.gain_bits
                            value = value * pow(odd, -1, 2**32) >> plan.gain_bits
                        else:
                            probe.value = value.fma(0.0, probe.value)
                            is_blank = blank >> (y * plan.across.tile + offset) & 1
                            value = (value.bits_as(DType.I32) & (is_blank - 1).to(DType.I32)).bits_as(F32)
                        with k.when(offset == 0 or out[3] % plan.across.tile == 0 or left + offset < k.size(out[3])):
                            result.store([image, filter, top + y, left + offset], value, lanes)

            last = k.minimum(panel * width + width, k.size(out[1]))
            k.vectors(panel * width, last, out[1], Lanes(1, tile.lanes), transform_back)
        with k.when(probe.value.fold_lanes(Val.__add__).is_nan()):
            k.fault(Fault.NOT_FINITE)
    return k
