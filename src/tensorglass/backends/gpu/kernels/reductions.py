"""Kernels in which each program reads some rows from end to end: reductions, softmax, norms and cumulative sums."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorglass.backends.gpu import scalars
from tensorglass.backends.gpu.kernel import Index, Kernel, Span, block_for
from tensorglass.backends.gpu.target import GpuTarget
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.schedule.formulas import Formula, Sink
from tensorglass.schedule.tensors import Axes, Tensor, extent

_LONGEST_BLOCK = 4096
_LEAST_BLOCKS_TO_SPLIT = 8
_MOST_WARPS = 8
_COMBINERS = {"sum": "add", "mean": "add", "prod": "mul", "max": "max", "min": "min"}


class ReductionLoops:
    """A tile has some of the kept positions as its rows, and a block of the reduced axes as its columns."""

    def __init__(
        self, name: str, target: GpuTarget, like: Tensor, axes: Axes, tensors: Sequence[Tensor], parts: int = 1
    ) -> None:
        """`like` has the whole shape, and lies in memory as the operand does. `parts` programs share each row."""
        order = [axis for axis in like.layout.order if like.shape[axis] != 1]
        kept, reduced = ([axis for axis in order if (axis in axes) == side] for side in (False, True))
        length, count = extent(like, reduced), extent(like, kept)
        rows_each = dims.estimate(count, 1 if target.decodes else 64) // target.architecture.multiprocessors
        is_across = bool(order) and order[-1] in kept
        # Warps that share a row must meet, so where there are rows enough, each takes a whole one.
        per_warp = target.architecture.warp * (target.per_thread or (32 if is_across or rows_each >= 8 else 8))
        if is_across:
            height = block_for(count, block_for(rows_each, 64, least=16))
            width = block_for(length, _MOST_WARPS * per_warp // height)
        else:
            width = block_for(length if isinstance(length, int) else 4 * length, _LONGEST_BLOCK)
            height = block_for(rows_each, max(per_warp // width, 1))
        self.k = Kernel(name, target, tensors, warps=block_for(height * width // per_warp, _MOST_WARPS))
        self.part, self.row = self.k.grid(Span("part", [like.rank], parts), Span("row", kept, count, height, 0))
        self.columns = Span("column", reduced, length, width, 1)
        self.shape, self._parts = (height, width), parts

    def fold(self, function: str, dtype: DType, element: Callable[[list[Index]], str]) -> str:
        """A column, with the combination of each row's elements."""
        k, (lowest, highest) = self.k, dtype.extremes
        identity = {"add": 0, "mul": 1, "max": lowest, "min": highest}[function]
        partial = k.variable(scalars.filled(self.shape, identity, dtype), "partial")
        with k.loop_over_part(self.columns, self.part, self._parts) as column:
            value = element([self.row, column])
            if mask := k.all_of(column.inside):
                value = k.let(f"tl.where({mask}, {value}, {scalars.constant(k, identity, dtype)})")
            k.do(f"{partial} = lib.{function}({partial}, {value})")
        return k.let(f"tl.reduce({partial}, 1, lib.{function}, keep_dims=True)", "folded")

    def mean(self, dtype: DType, element: Callable[[list[Index]], str]) -> str:
        k, total = self.k, self.fold("add", dtype, element)
        count = k.let(f"tl.cast({k.size(self.columns.extent)}, {scalars.type_name(dtype)})", "count")
        return scalars.apply(k, "div", dtype, total, count)

    def write_rows(self, sink: Sink, element: Callable[[list[Index]], str]) -> Kernel:
        self.k.tile_count *= dims.minimum(self.columns.extent, 1)
        with self.k.loop(self.columns) as column:
            scalars.finish(self.k, sink, [self.row, column], element([self.row, column]))
        return self.k


def parts_for(target: GpuTarget, op: ops.Reduce, source: Formula) -> tuple[Dim, int]:
    """The condition on which a few long rows would leave most multiprocessors idle, and how many parts fill them."""
    like, multiprocessors = source.operands[0], target.architecture.multiprocessors
    rows, length = extent(like, [axis for axis in range(like.rank) if axis not in op.axes]), extent(like, op.axes)
    if not isinstance(rows, int) or not 0 < rows <= multiprocessors // 4:
        return 0, 1
    if op.kind == "mean" and not source.region.dtype.is_float:  # each part would be rounded
        return 0, 1
    blocks = dims.ceildiv(length, _LONGEST_BLOCK)
    return dims.at_most(_LEAST_BLOCKS_TO_SPLIT, blocks), min(2 * multiprocessors // rows, dims.bounds(blocks)[1])


def reduce(target: GpuTarget, op: ops.Reduce, source: Formula, sink: Sink, parts: int = 1) -> Kernel:
    """With `parts`, the sink has one more axis, for their results. Those of a mean are to be added."""
    like = max(source.operands, key=lambda tensor: sum(stride != 0 for stride in tensor.strides))
    loops = ReductionLoops(f"reduce {op.kind}", target, like, op.axes, [*source.operands, *sink.tensors], parts)
    k, given = loops.k, source.region.dtype.wide
    dtype = DType.U8 if given is DType.BOOL else given

    def element(at: list[Index]) -> str:
        return scalars.convert(k, scalars.evaluate(k, source, at), given, dtype)

    result = loops.mean(dtype, element) if op.kind == "mean" else loops.fold(_COMBINERS[op.kind], dtype, element)
    scalars.finish(
        k, sink, [loops.row, loops.part] if parts > 1 else [loops.row], scalars.cast(k, result, dtype, given)
    )
    return k


def softmax(target: GpuTarget, op: ops.Softmax, source: Formula, sink: Sink) -> Kernel:
    name = "log softmax" if op.log else "softmax"
    loops = ReductionLoops(name, target, sink.tensor, [op.axis], [*source.operands, *sink.tensors])
    k, dtype = loops.k, source.region.dtype.wide
    largest = loops.fold("max", dtype, lambda at: scalars.evaluate(k, source, at))

    def shifted(at: list[Index]) -> str:
        return k.let(f"{scalars.evaluate(k, source, at)} - {largest}", "shifted")

    def power(at: list[Index]) -> str:
        return scalars.apply(k, "exp", dtype, shifted(at))

    total = loops.fold("add", dtype, power)
    if op.log:
        return loops.write_rows(sink, lambda at: k.let(f"{shifted(at)} - {scalars.apply(k, 'log', dtype, total)}"))
    return loops.write_rows(sink, lambda at: scalars.apply(k, "div", dtype, power(at), total))


def norm(target: GpuTarget, op: ops.Norm, source: Formula, sink: Sink) -> Kernel:
    name = "layer norm" if op.centered else "rms norm"
    loops = ReductionLoops(name, target, sink.tensor, op.axes, [*source.operands, *sink.tensors])
    k, dtype = loops.k, source.region.dtype.wide
    origins: list[str] = []

    def centered(at: list[Index]) -> str:
        return k.let(" - ".join([scalars.evaluate(k, source, at), *origins]), "centered")

    if op.centered:  # measured from its first element, a row loses nothing to an offset that all of it shares
        origins.append(centered([loops.row]))
        origins.append(loops.mean(dtype, centered))
    variance = loops.mean(dtype, lambda at: k.let(f"{centered(at)} * {centered(at)}"))
    deviation = scalars.apply(k, "sqrt", dtype, k.let(f"{variance} + {scalars.constant(k, op.epsilon, dtype)}"))
    scale = scalars.apply(k, "div", dtype, scalars.constant(k, 1, dtype), deviation)
    return loops.write_rows(sink, lambda at: k.let(f"{centered(at)} * {scale}"))


def cumulative(target: GpuTarget, op: ops.Cumulative, x: Tensor, out: Tensor) -> Kernel:
    loops = ReductionLoops(f"cumulative {op.function}", target, out, [op.axis], [x, out])
    k, dtype, (height, width) = loops.k, x.dtype.wide, loops.shape
    scan = {"add": "cumsum", "mul": "cumprod"}[op.function]
    carry = k.variable(scalars.filled((height, 1), op.function == "mul", dtype), "carry")
    with k.loop(loops.columns) as column:
        block = scalars.read_operand(k, x, [loops.row, column], dtype, "x")
        scanned = k.let(f"tl.{scan}({block}, 1).to({scalars.type_name(dtype)})")
        totals = scalars.apply(k, op.function, dtype, carry, scanned)
        scalars.write(k, out, [loops.row, column], totals)
        last = f"tl.where({k.lanes(loops.columns)} == {width - 1}, {totals}, 0)"
        k.do(f"{carry} = tl.reduce({last}, 1, lib.add, keep_dims=True)")
    return k
