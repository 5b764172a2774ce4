"""The matmul on packed panels. A convolution is the same kernel on a view of its input's windows."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorglass.backends.cpu.isa import CpuTarget
from tensorglass.backends.cpu.kernel import Kernel, Lanes, Operand
from tensorglass.backends.cpu.kernels import microkernel, mmla, paired, sharing
from tensorglass.backends.cpu.kernels.microkernel import MultiplyAdd, Prefetch, RegisterTile, SumAxis
from tensorglass.backends.cpu.kernels.regions import BoundSink
from tensorglass.backends.cpu.llvm.values import Index, Pointer, Val
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.layout import Layout, coalesce
from tensorglass.runtime.blocks import scaled
from tensorglass.schedule.bands import Reach
from tensorglass.schedule.formulas import Sink
from tensorglass.schedule.repeats import written_once
from tensorglass.schedule.tensors import Axes, Buffer, Tensor, extent

_WORTH_NARROWING = 4096
_LEAST_BLOCK_ROWS = 64
"""With fewer rows in a block, weights would not arrive from memory as fast as they are used."""
_TILES_WORTH_WIDENING = 5
_INLINED_EPILOGUE_COST = 8
"""A costlier epilogue is written once, as a loop over the tile's rows, and not once for each register."""


class MatmulProblem(NamedTuple):
    """A matmul over strided tensors. `left` has the result's axes, less its column axis, and then those of the sum."""

    left: Tensor
    sink: Sink
    batch: Axes
    rows: Axes
    column: int
    multiply_add: MultiplyAdd = Val.fma
    by_squares: bool = False
    """Whether it takes the microkernel of `mmla`, and not `multiply_add`."""
    corrections: Tensor | None = None
    """If the operands are balanced for the microkernel of `paired`, what that needs for each column."""

    @property
    def sum_axes(self) -> range:
        return range(self.sink.tensor.rank, self.left.rank)


def pack(weights: Array, width: int) -> Array:
    """[..., K, N] as panels [..., N / width, K, width], with zeros past the last column."""
    *batch, depth, columns = weights.shape
    whole, rest = divmod(columns, width)
    panels = np.zeros((*batch, whole + (rest > 0), depth, width), weights.dtype)
    panels[..., :whole, :, :] = weights[..., : whole * width].reshape(*batch, depth, whole, width).swapaxes(-2, -3)
    if rest:
        panels[..., whole, :, :rest] = weights[..., whole * width :]
    return panels


def narrowed(weights: Array) -> Array:
    """Float32 weights as 16-bit floats if that loses nothing, as when the model was trained in 16 bits."""
    if weights.dtype == np.float32 and weights.size >= _WORTH_NARROWING:
        for dtype in (DType.BF16, DType.F16):
            with np.errstate(all="ignore"):
                if all(np.array_equal(part.astype(dtype.numpy), part) for part in (weights[..., :1, :], weights)):
                    return weights.astype(dtype.numpy)
    return weights


def constant_panels(weights: Array, tile: RegisterTile, factors: Sequence[Array] = ()) -> Tensor:
    """[..., K, N] times `factors`, as the view [..., panel, K, pair, half, lane] of packed panels.

    A matrix is not copied here, but for its last panel: it is rearranged on its way into the program's weights.
    """
    halves = 2 if microkernel.is_interleaved(DType.of(weights.dtype), tile.columns, tile.lanes) else 1

    def stored(panels: Array) -> Array:
        return panels.reshape(*panels.shape[:-1], tile.vectors // halves, halves, tile.lanes).swapaxes(-1, -2)

    def whole_panels(matrix: Array) -> Array:
        return stored(matrix[:, : whole * tile.columns].reshape(len(matrix), whole, tile.columns).swapaxes(0, 1))

    whole = weights.shape[-1] // tile.columns if weights.ndim == 2 else 0
    factors = [np.broadcast_to(factor, weights.shape) for factor in factors]
    tail = stored(pack(scaled(*(part[..., whole * tile.columns :] for part in (weights, *factors))), tile.columns))
    if whole:
        data, *scales = map(whole_panels, (weights, *factors))
        buffer = Buffer(data.nbytes + tail.nbytes, "constant", data, tail=tail, factors=scales)
        panels = Tensor(buffer, DType.of(data.dtype), Layout.dense((whole + len(tail), *data.shape[1:])))
    else:
        panels = Tensor.constant(tail)
    return panels.transposed([*range(panels.rank - 2), panels.rank - 1, panels.rank - 2])


@written_once
def pack_at_run_time(target: CpuTarget, right: Tensor, depth_axes: int, width: int) -> tuple[Kernel, Tensor]:
    """Like `pack`, for [..., *K, N] with `depth_axes` axes in K."""
    k = Kernel("pack", target)
    split = right.rank - 1 - depth_axes
    batch, depth, columns = range(split), range(split, right.rank - 1), right.shape[-1]
    count = dims.ceildiv(columns, width)
    panels = Tensor.temporary(right.dtype.wide, (*right.shape[:split], count, extent(right, depth), width))
    source = Operand(k, right, [batch, depth, [right.rank - 1]])
    result = Operand(k, panels, [batch, [split], [split + 1], [split + 2]])
    k.work = panels.size // (4 if right.strides[-1] == 1 else 1)
    with k.tiles(extent(right, batch), count) as (item, panel):

        def copy(column: Index, lanes: Lanes) -> None:
            with k.loop(0, k.size(extent(right, depth))) as step:
                result.store([item, panel, step, 0], source.load([item, step, column], lanes), Lanes(3, width))

        k.vectors(panel * width, k.minimum(panel * width + width, k.size(columns)), columns, Lanes(2, width), copy)
    return k, panels


@written_once
def multiply(target: CpuTarget, problem: MatmulProblem, panels: Tensor, tile: RegisterTile, name: str) -> Kernel:
    """`panels` has an axis for each batch axis, one for the panel, one for the sum, and the rest for a step."""
    k = Kernel(name, target)
    left, sink, batch_axes, row_axes, column_axis, multiply_add, by_squares, corrections = problem
    out = sink.tensor
    rows, columns, width = extent(out, row_axes), out.shape[column_axis], tile.columns
    count, depth = panels.shape[len(batch_axes) :][:2]
    lengths, (strides,) = coalesce(left.shape[out.rank :], [left.strides[out.rank :]])
    sum_axes = list(map(SumAxis, lengths, strides))
    source = Operand(k, left, [batch_axes, row_axes])
    weights = Operand(k, panels, [range(len(batch_axes)), [len(batch_axes)]])
    result = BoundSink.of(k, sink, [batch_axes, row_axes, [column_axis]])
    per_column = Operand(k, corrections, [[0], [1]], read_only=True) if corrections else None
    k.work = out.size * (depth + sink.epilogue.region.cost + 4) // tile.lanes // (1 if rows == 1 else 2)

    step_bytes = tile.columns * panels.dtype.itemsize
    weight_bytes = count * depth * step_bytes
    k.work += weight_bytes // sharing.BYTES_PER_CYCLE
    cached = _rows_per_block(target, problem, tile, weight_bytes)
    block = sharing.block_for_threads(target, rows, cached, tile.rows, extent(out, batch_axes) * count)
    # While one panel is in use, each of its tiles fetches a share of the next.
    share = dims.ceildiv(step_bytes, dims.maximum(dims.minimum(cached, rows) // tile.rows, 1))
    overflows = dims.estimate(weight_bytes) > target.l2_bytes // 2
    streams = overflows or panels.buffer.data is not None
    # A thread takes neighbouring tiles. If blocks are short and weights large, those had better share their panel.
    order = -1 if overflows and block != cached else 1
    is_large = dims.estimate(out.size) * out.dtype.itemsize > target.l2_bytes

    with k.tiles(extent(out, batch_axes), *(dims.ceildiv(rows, block), count)[::order]) as (item, *position):
        row_block, panel = position[::order]
        start, packed = row_block * k.size(block), weights.at([item, panel])
        following = (packed + k.size(depth * width)).cast(DType.U8)

        def compute(row: Index, height: int, column: Index, lanes: Lanes, steps: Pointer, dtype: DType) -> None:
            vectors = -(-lanes.present // tile.lanes) if isinstance(lanes.present, int) else tile.vectors
            shape = RegisterTile(height, vectors, tile.lanes)
            first = start if block == cached else row // k.size(cached) * k.size(cached)
            ahead = following + (row - first) // tile.rows * k.size(share * depth)
            most = share if isinstance(share, int) else step_bytes // (2 if height == tile.rows else 1)
            for r in range(height if is_large else 0):
                result.prefetch([item, row + r, column], along=1)
            lefts = [source.at([item, row + r]) for r in range(height)]
            prefetch = Prefetch(ahead, k.size(share), most) if streams else None
            right = microkernel.panel_reader(k, steps, dtype, width, shape)
            if by_squares:
                sums = mmla.multiply(k, left.dtype, lefts, sum_axes, packed, width, shape, prefetch)
            elif per_column:
                own = per_column.at([0, column]), per_column.at([1, column])
                sums = paired.multiply(k, lefts, dims.estimate(depth), right, own, shape, prefetch)
            else:
                zeros = microkernel.zeros(k, left.dtype, shape)
                sums = microkernel.multiply(k, left.dtype, lefts, sum_axes, right, zeros, prefetch, multiply_add)
            drain(k, result, sums, [item, row, column], lanes.present)

        def over_panel(steps: Pointer, dtype: DType) -> None:
            def over_rows(column: Index, lanes: Lanes) -> None:
                stop = k.minimum(start + k.size(block), k.size(rows))
                body = functools.partial(compute, column=column, lanes=lanes, steps=steps, dtype=dtype)
                microkernel.row_tiles(k, start, stop, rows, tile.rows, body)

            k.vector_at(panel * width, columns, Lanes(2, width), over_rows)

        is_tall = k.size(dims.minimum(block, rows)) >= _TILES_WORTH_WIDENING * tile.rows
        k.branch(
            _may_widen_first(target, panels.dtype, depth * width) and is_tall,
            lambda: over_panel(_widened(k, packed, panels.dtype, dims.estimate(depth), tile), DType.F32),
            lambda: over_panel(packed, panels.dtype),
        )
    if order == 1 and extent(out, batch_axes) == 1:
        k.declare_bands(dims.ceildiv(rows, block), {x: Reach.of_rows(x, row_axes, block) for x in (left, out)})
    return k


def _may_widen_first(target: CpuTarget, dtype: DType, panel_size: Dim) -> bool:
    """Widening weights in registers takes the multiply-add units' time, once for each tile of rows."""
    fits = isinstance(panel_size, int) and panel_size * DType.F32.itemsize <= target.l2_bytes * 3 // 4
    return fits and dtype in (DType.F16, DType.BF16)


def _widened(k: Kernel, panel: Pointer, dtype: DType, depth: int, tile: RegisterTile) -> Pointer:
    wide = k.scratch(DType.F32, depth * tile.columns)
    read = microkernel.panel_reader(k, panel, dtype, tile.columns, tile)
    with k.loop(0, depth) as step:
        microkernel.spill(wide + step * tile.columns, [read(step, 0)])
    return wide


def drain(
    k: Kernel, sink: BoundSink, sums: Sequence[Sequence[Val]], corner: Sequence[Index], count: Index | None
) -> None:
    """Send a tile, of which `count` columns exist, through the epilogue. The last two indices are row and column."""
    *outer, row, column = corner
    lanes, vectors = sums[0][0].lanes, len(sums[0])

    def store(r: Index, v: int, value: Val) -> None:
        at, left = [*outer, row + r, column + v * lanes], None if count is None else count - v * lanes
        if isinstance(left, Val):
            with k.when(left > 0):
                sink.store(at, value, Lanes(len(at) - 1, lanes, k.minimum(left, lanes)))
        else:
            sink.store(at, value, Lanes(len(at) - 1, lanes, left if left is not None and left < lanes else None))

    is_simple = all(operand.stride(len(corner) - 1) in (0, 1) for operand in (sink.result, *sink.epilogue.operands))
    if len(sums) == 1 or (
        is_simple and sink.epilogue.region.cost <= _INLINED_EPILOGUE_COST and not isinstance(count, Val)
    ):
        for r, row_sums in enumerate(sums):
            for v, value in enumerate(row_sums):
                store(r, v, value)
        return
    spilled = k.local_array(sums[0][0].dtype, len(sums) * vectors * lanes)
    microkernel.spill(spilled, sums)
    paired = 0
    if is_simple and count is None and vectors <= 2:
        lanes, vectors, paired = vectors * lanes, 1, len(sums) // 2 * 2
        with k.loop(0, paired, 2) as each:
            first, second = ([*outer, row + each + i, column] for i in (0, 1))
            sink.store_two(first, second, (spilled + each * lanes).load(2 * lanes), Lanes(len(corner) - 1, lanes))
    if paired == len(sums):
        return
    with k.loop(paired, len(sums)) as each:
        for v in range(vectors):
            store(each, v, (spilled + (each * vectors + v) * lanes).load(lanes))


def _rows_per_block(target: CpuTarget, problem: MatmulProblem, tile: RegisterTile, weight_bytes: Dim) -> Dim:
    """A block of rows meets every panel in turn, so either it or all the panels should stay in the cache."""
    left, rows = problem.left, extent(problem.sink.tensor, problem.rows)
    if dims.estimate(weight_bytes) <= target.l2_bytes // 2:
        return 2 * tile.rows
    row_bytes = max(1, dims.estimate(extent(left, problem.sum_axes)) * left.dtype.itemsize)
    return even_block(rows, max(target.l2_bytes // 2 // row_bytes, _LEAST_BLOCK_ROWS), tile.rows)


def even_block(rows: Dim, most: int, multiple: int) -> Dim:
    """A block size of about `most` that leaves no short block at the end."""
    blocks = dims.maximum(dims.ceildiv(rows, most), 1)
    return dims.maximum(dims.ceildiv(dims.ceildiv(rows, blocks), multiple), 1) * multiple


def windows(
    x: Tensor, positions: Sequence[Dim], kernel: Sequence[Dim], strides: Sequence[int], dilations: Sequence[int]
) -> Tensor:
    """[N, C, *spatial] seen as [N, C, *positions, *kernel]."""
    spatial = x.strides[2:]
    steps = [
        stride * factor for factors in (strides, dilations) for stride, factor in zip(spatial, factors, strict=True)
    ]
    return x.with_layout(Layout.of((*x.shape[:2], *positions, *kernel), (*x.strides[:2], *steps), x.layout.offset))
