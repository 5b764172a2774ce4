"""Matmuls and convolutions, on tensor cores. They differ only in how they find their operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorglass.backends.gpu import scalars
from tensorglass.backends.gpu.kernel import Index, Kernel, Span
from tensorglass.backends.gpu.kernels.windows import window_position
from tensorglass.backends.gpu.target import GpuTarget, Precision
from tensorglass.backends.gpu.tiles import LEAST_SIDE, MatmulTile
from tensorglass.backends.gpu.weights import GROUP, PackedWeights
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.schedule.formulas import Sink
from tensorglass.schedule.tensors import Axes, Tensor, extent

F32 = DType.F32


class DepthStep(NamedTuple):
    """Where a program is, in one step along the depth. The first three are positions in the result."""

    batch: Index
    row: Index
    column: Index
    depth: Index
    tile: MatmulTile


class MatmulProblem(NamedTuple):
    name: str
    precision: Precision
    sink: Sink
    batch: Axes
    rows: Axes
    columns: Axes
    """These three divide the result's axes. The right operand is the same for all rows."""
    depth: Dim
    operands: Sequence[Tensor]
    load: Callable[[Kernel, DepthStep], tuple[str, str]]
    """A tile of each operand."""
    steps: range = range(LEAST_SIDE, 2**31)
    """The lengths that a step along the depth may have."""

    @property
    def extents(self) -> list[Dim]:
        return [extent(self.sink.tensor, axes) for axes in (self.batch, self.rows, self.columns)]


def multiply(target: GpuTarget, problem: MatmulProblem, tile: MatmulTile, parts: Tensor | None = None) -> Kernel:
    """If the tile splits the sum, the result goes to `parts`, whose last axis counts them, without its epilogue."""
    sink, precision = Sink.plain(parts) if parts else problem.sink, problem.precision
    tensors = [*problem.operands, *sink.tensors]
    k = Kernel(f"{precision.name} {problem.name}", target, tensors, tile.warps, tile.stages)
    batches = Span.of("batch", sink.tensor, problem.batch)
    splits = Span.of("part", sink.tensor, [sink.tensor.rank - 1] * bool(parts))
    rows = Span.of("row", sink.tensor, problem.rows, tile.rows, 0)
    columns = Span.of("column", sink.tensor, problem.columns, tile.columns, 1)
    # Programs that run together share a tile of the larger operand, and find the smaller one in the cache.
    if dims.estimate(rows.extent) < dims.estimate(columns.extent):
        batch, part, column, row = k.grid(batches, splits, columns, rows)
    else:
        batch, part, row, column = k.grid(batches, splits, rows, columns)
    total = k.variable(scalars.filled(k.tile_shape, 0, precision.total), "total")
    with k.loop_over_part(Span("depth", (), problem.depth, tile.depth, 1), part, tile.splits) as depth:
        left, right = problem.load(k, DepthStep(batch, row, column, depth, tile))
        k.do(f"{total} = {precision.multiply_add(left, right, total)}")
    scalars.finish(k, sink, [batch, part, row, column], total)
    return k


def _down(k: Kernel, step: DepthStep, depth: Dim) -> Index:
    """The step's depth, along the rows of a tile."""
    return k.index(Span("depth", (), depth, step.tile.depth, 0), step.depth.first)


def matmul(precision: Precision, a: Tensor, b: Tensor, sink: Sink) -> MatmulProblem:
    """Both operands have the result's leading axes."""
    last, depth = a.rank - 1, a.shape[-1]
    batch = [axis for axis in range(last - 1) if b.strides[axis] != 0]

    def load(k: Kernel, step: DepthStep) -> tuple[str, str]:
        left = scalars.read_operand(k, a, [step.batch, step.row, step.depth.on(last)], precision.operand, "a")
        at = [step.batch, step.column, _down(k, step, depth).on(last - 1)]
        return left, scalars.read_operand(k, b, at, precision.operand, "b")

    rows = [axis for axis in range(last) if axis not in batch]
    return MatmulProblem("matmul", precision, sink, batch, rows, [last], depth, [a, b], load)


def packed_matmul(precision: Precision, x: Tensor, weights: PackedWeights, sink: Sink) -> MatmulProblem:
    """The weights stay narrow in memory, and are widened in registers. A step lies within one block."""
    (words, scales, zeros, bits, block), last = weights, x.rank - 1

    def load(k: Kernel, step: DepthStep) -> tuple[str, str]:
        left = scalars.read_operand(k, x, [step.row, step.depth.on(last)], precision.operand, "a")
        column, first = step.column.on(0), Index(step.depth.first, [1])
        down = Span.of("word", words, [1], step.tile.depth // weights.per_word, 0)
        packed = k.load(words, [column, k.index(down, k.coarser(first, weights.per_word).name)], "words", True)
        zero, scale = (scalars.read_operand(k, t, [column, k.coarser(first, block)], F32, "b") for t in (zeros, scales))
        right = k.let(f"lib.centered_code(lib.unpack({packed}, {bits}), {zero}, {bits}, 0) * {scale}", "b")
        return left, scalars.convert(k, right, F32, precision.operand)

    name, steps = f"matmul of {bits}-bit weights", range(GROUP * weights.per_word, (block & -block) + 1)
    return MatmulProblem(name, precision, sink, [], range(last), [last], x.shape[-1], [x, *weights[:3]], load, steps)


def weight_only_matmul(
    precision: Precision, x: Tensor, codes: Tensor, scales: Tensor, zeros: Tensor, sink: Sink
) -> MatmulProblem:
    """For blocks that do not suit `packed_matmul`. Each weight is loaded with its own scale."""
    last, depth = x.rank - 1, x.shape[-1]
    (block,) = dims.static([depth // scales.shape[0]])

    def load(k: Kernel, step: DepthStep) -> tuple[str, str]:
        left = scalars.read_operand(k, x, [step.row, step.depth.on(last)], precision.operand, "a")
        column, down = step.column.on(1), _down(k, step, depth).on(0)
        code = scalars.read_operand(k, codes, [column, down], F32, "code")
        zero, scale = (scalars.read_operand(k, t, [column, k.coarser(down, block)], F32, "b") for t in (zeros, scales))
        return left, scalars.convert(k, k.let(f"({code} - {zero}) * {scale}", "b"), F32, precision.operand)

    name, operands = f"matmul of {codes.dtype} weights", [x, codes, scales, zeros]
    return MatmulProblem(name, precision, sink, [], range(last), [last], depth, operands, load, range(LEAST_SIDE, 17))


def convolution(precision: Precision, op: ops.Conv, x: Tensor, w: Tensor, sink: Sink) -> MatmulProblem:
    """The sum runs over the taps, and within each over the channels. No window is ever stored."""
    filters, channels, *kernel = dims.static(w.shape)
    depth, positions = dims.product(w.shape[1:]), sink.tensor.shape[2:]
    x, w = x.split_axis(1, op.groups, channels), w.split_axis(0, op.groups, filters // op.groups)
    sink = sink.map(lambda tensor: tensor.split_axis(1, op.groups, filters // op.groups))
    spatial = range(3, x.rank)

    def load(k: Kernel, step: DepthStep) -> tuple[str, str]:
        if channels % step.tile.depth == 0:  # then a step stays within one tap
            *tap, first = k.unflatten(step.depth.first, [*kernel, channels])
            channel = k.index(Span("channel", [2], channels, step.tile.depth, 1), first)
        else:
            *tap, name = k.unflatten(step.depth.name, [*kernel, channels])
            channel = step.depth._replace(name=name, axes=[2])
        at = window_position(k, op.window, x, step.row, positions, tap, step.depth.inside)
        left = scalars.read_operand(k, x, [step.batch, *at, channel, step.depth.on()], precision.operand, "x")
        at = [step.batch.on(0), step.column.on(1), _down(k, step, depth).on(*spatial, 2)]
        return left, scalars.read_operand(k, w, at, precision.operand, "w")

    return MatmulProblem(
        f"conv {'x'.join(map(str, kernel))}", precision, sink, [1], [0, *spatial], [2], depth, [x, w], load
    )
