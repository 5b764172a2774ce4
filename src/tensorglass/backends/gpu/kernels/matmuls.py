"""Matmuls and convolutions, on tensor cores. They differ only in how they find their operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorglass.backends.gpu import scalars
from tensorglass.backends.gpu.kernel import Index, Kernel, Span
from tensorglass.backends.gpu.kernels.windows import window_position
from tensorglass.backends.gpu.target import GpuTarget, Precision
from tensorglass.backends.gpu.tiles import MatmulTile
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.schedule.formulas import Sink
from tensorglass.schedule.tensors import Axes, Tensor, extent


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
    block: int | None = None
    """How many weights along the depth share a scale. A step within one block loads a row of scales, not a tile."""

    @property
    def sizes(self) -> list[Dim]:
        """What a tile is fitted to."""
        extents = (extent(self.sink.tensor, axes) for axes in (self.batch, self.rows, self.columns))
        return [*extents, self.block or self.depth]


def multiply(target: GpuTarget, problem: MatmulProblem, tile: MatmulTile) -> Kernel:
    sink, precision = problem.sink, problem.precision
    k = Kernel(f"{precision.name} {problem.name}", target, [*problem.operands, *sink.tensors], tile.warps, tile.stages)
    batches = Span.of("batch", sink.tensor, problem.batch)
    rows = Span.of("row", sink.tensor, problem.rows, tile.rows, 0)
    columns = Span.of("column", sink.tensor, problem.columns, tile.columns, 1)
    # Programs that run together share a tile of the larger operand, and find the smaller one in the cache.
    if dims.estimate(rows.extent) < dims.estimate(columns.extent):
        batch, column, row = k.grid(batches, columns, rows)
    else:
        batch, row, column = k.grid(batches, rows, columns)
    total = k.variable(scalars.filled(k.tile_shape, 0, precision.operand.wide), "total")
    with k.loop(Span("depth", (), problem.depth, tile.depth, 1)) as depth:
        left, right = problem.load(k, DepthStep(batch, row, column, depth, tile))
        k.do(f"{total} = {precision.multiply_add(left, right, total)}")
    scalars.finish(k, sink, [batch, row, column], total)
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


def weight_only_matmul(
    precision: Precision, x: Tensor, codes: Tensor, scales: Tensor, zeros: Tensor, sink: Sink
) -> MatmulProblem:
    """The weights stay narrow in memory, and are widened in registers."""
    last, depth = x.rank - 1, x.shape[-1]
    (block,) = dims.static([depth // scales.shape[0]])

    def load(k: Kernel, step: DepthStep) -> tuple[str, str]:
        left = scalars.read_operand(k, x, [step.row, step.depth.on(last)], precision.operand, "a")
        column, down = step.column.on(1), _down(k, step, depth).on(0)
        group = Index(step.depth.first, [0]) if block % step.tile.depth == 0 else down
        group = group._replace(name=k.let(f"{group.name} // {block}", "group") if group.name != "0" else "0")
        code, zero, scale = (
            scalars.read_operand(k, tensor, [column, row], DType.F32, hint)
            for tensor, row, hint in ((codes, down, "code"), (zeros, group, "zero"), (scales, group, "scale"))
        )
        weights = k.let(f"({code} - {zero}) * {scale}", "b")
        return left, scalars.convert(k, weights, DType.F32, precision.operand)

    name = f"matmul of {codes.dtype} weights"
    return MatmulProblem(name, precision, sink, [], range(last), [last], depth, [x, codes, scales, zeros], load, block)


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
