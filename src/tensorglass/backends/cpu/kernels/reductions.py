"""Kernels over whole axes: reductions, pooling, softmax, norms and cumulative sums."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence

from tensorglass.backends.cpu import vector_math
from tensorglass.backends.cpu.isa import CpuTarget
from tensorglass.backends.cpu.kernel import SCALAR, Kernel, Lanes, fitted_width
from tensorglass.backends.cpu.kernels import sharing
from tensorglass.backends.cpu.kernels.matmul import windows
from tensorglass.backends.cpu.kernels.regions import BoundFormula, BoundSink
from tensorglass.backends.cpu.llvm.values import Index, Val
from tensorglass.backends.cpu.scalars import apply
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.schedule.bands import Reach
from tensorglass.schedule.formulas import Formula, Sink
from tensorglass.schedule.repeats import written_once
from tensorglass.schedule.tensors import Axes, Tensor, extent, joint_runs

_UNROLLED = 3
_STREAMED_VECTORS = 16
_LONG_SUM = 4096
"""Past this many terms in one lane, a float32 total would lose digits, so it is kept in float64."""
_MANY_TILES = 64
_STEPS_IN_A_PART = 256
FEWEST_PARTS = 4
"""A reduction with fewer than `_MANY_TILES` is split, if it has the steps for this many parts."""


class _ReductionLoops:
    """The loops over a tensor whose axes are either kept or reduced.

    Vectors run along whichever is innermost in memory. If that is a reduced axis, a fold ends by combining the lanes;
    if it is kept, each lane is a fold of its own.
    """

    def __init__(self, k: Kernel, source: Formula, sink: Sink, axes: Axes, passes: int, in_order: bool = False) -> None:
        tensors = [*source.operands, *sink.tensors]
        like = max(source.operands or tensors, key=lambda t: sum(stride != 0 for stride in t.strides))
        order = list(like.layout.order)
        kept = joint_runs([axis for axis in order if axis not in axes], tensors) or [[]]
        reduced = joint_runs([axis for axis in order if axis in axes], tensors) or [[]]
        self.k, self.dtype, self.kept_axes = k, source.region.dtype.wide, kept
        self.kept, self.reduced = ([extent(like, run) for run in runs] for runs in (kept, reduced))
        self.count = dims.product(self.reduced)
        self.source, self.sink = BoundFormula.of(k, source, kept + reduced), BoundSink.of(k, sink, kept + reduced)

        def speed(run: Axes) -> tuple[bool, int]:
            length = min(dims.estimate(extent(like, run)), k.target.lanes(self.dtype))
            return length > 2 and like.strides[run[-1]] == 1, length

        self.across_lanes = not in_order and speed(reduced[-1]) > speed(kept[-1])
        run = reduced[-1] if self.across_lanes else kept[-1]
        vectors = 4 if speed(run)[0] and source.region.cost < 20 else 1
        if in_order and vectors > 1:  # it writes as it goes, and memory is quick only in long pieces
            vectors = _STREAMED_VECTORS
        width = fitted_width(extent(like, run), vectors * k.target.lanes(self.dtype))
        self.lanes = Lanes(len(kept) - 1 + len(reduced) * self.across_lanes, width)
        cost = passes * (2 + source.region.cost) + sink.epilogue.region.cost * (passes > 1)
        k.work = like.size * cost // min(width, 2 * k.target.lanes(self.dtype))
        k.work += like.size * like.dtype.itemsize // sharing.BYTES_PER_CYCLE
        self._position: list[Index] = []
        self._bounds: list[tuple[Index, Index] | None] = [None] * len(reduced)

        # How many vectors lie along each run.
        self.tiles, self.steps = list(self.kept), list(self.reduced)
        vectorised = self.steps if self.across_lanes else self.tiles
        vectorised[-1] = dims.ceildiv(vectorised[-1], width)
        self.longest = max(range(len(reduced)), key=lambda run: dims.estimate(self.steps[run], _LONG_SUM))

    def run(self, body: Callable[[], None], parts: Dim = 1) -> None:
        """With `parts`, each tile visits only one part of the longest reduced run."""
        k, width, inner = self.k, self.lanes.width, self.kept[-1]
        with k.tiles(*self.tiles[:-1], parts, self.tiles[-1]) as (*position, self.part, block):
            if parts != 1:
                steps, length = k.size(self.steps[self.longest]), k.size(self.reduced[self.longest])
                step = width if self.across_lanes and self.longest == len(self.reduced) - 1 else 1
                start, stop = (steps * part // k.size(parts) * step for part in (self.part, self.part + 1))
                self._bounds[self.longest] = start, k.minimum(stop, length)

            def visit(column: Index, lanes: Lanes) -> None:
                self._position, self.lanes = [*position, column], lanes
                body()

            if self.across_lanes:
                visit(block, self.lanes)
            else:
                k.vector_at(block * width, inner, self.lanes, visit)

    def each(self, body: Callable[[list[Index], Lanes], None], outer: Sequence[Index] = ()) -> None:
        """Visit every position along the reduced axes."""
        k, depth = self.k, len(outer)
        if depth == len(self.reduced):
            body([*self._position, *outer], self.lanes)
            return
        total, bounds = self.reduced[depth], self._bounds[depth]
        if self.across_lanes and depth == len(self.reduced) - 1:
            start, stop = bounds or (0, k.size(total))
            k.vectors(start, stop, total, self.lanes, lambda i, lanes: body([*self._position, *outer, i], lanes))
        elif bounds:
            with k.loop(*bounds) as index:
                self.each(body, [*outer, index])
        else:
            unroll = _UNROLLED if depth >= len(self.reduced) - 2 and self.source.region.cost < 4 else 1
            k.repeat(k.size(total), lambda index: self.each(body, [*outer, index]), unroll)

    def fold(
        self,
        combine: Callable[[Val, Val], Val],
        identity: float,
        term: Callable[[Val], Val] = lambda x: x,
        dtype: DType | None = None,
    ) -> Val:
        k = self.k
        total = k.variable(k.constant(identity, dtype or self.dtype, self.lanes.width))

        def add(at: list[Index], lanes: Lanes) -> None:
            value = term(self.source.evaluate(at, lanes)).to(dtype or self.dtype)
            if self.across_lanes and lanes.present is not None:
                value = k.select(k.lane_mask(lanes.width, lanes.present), value, identity)
            total.value = combine(total.value, value)

        self.each(add)
        return total.value.fold_lanes(combine) if self.across_lanes else total.value

    def sum(self, term: Callable[[Val], Val] = lambda x: x) -> Val:
        terms = self.count // self.lanes.width if self.across_lanes else self.count
        if self.dtype is not DType.F32 or dims.bounds(terms)[1] <= _LONG_SUM:
            return self.fold(operator.add, 0, term)
        total = self.k.variable(self.k.constant(0, self.dtype, 1 if self.across_lanes else self.lanes.width))
        self.k.branch(
            self.k.size(terms) > _LONG_SUM,
            lambda: total.set(self.fold(operator.add, 0, term, DType.F64).to(self.dtype)),
            lambda: total.set(self.fold(operator.add, 0, term)),
        )
        return total.value

    def mean(self, term: Callable[[Val], Val] = lambda x: x) -> Val:
        return apply("div", self.sum(term), self.k.index(self.k.size(self.count)).to(self.dtype))

    def precise_mean(self) -> Val:
        """In float64, where equal float32 terms sum exactly. So the mean of a constant row is that constant."""
        total = self.fold(operator.add, 0, dtype=DType.F64)
        return total / self.k.index(self.k.size(self.count)).to(DType.F64)

    def map(self, function: Callable[[Val], Val]) -> None:
        self.each(lambda at, lanes: self.sink.store(at, function(self.source.evaluate(at, lanes)), lanes))

    def combine(self, kind: str, dtype: DType | None = None) -> Val:
        """A fold by the function of a kind of reduction."""
        if kind in ("sum", "mean"):
            return self.fold(operator.add, 0, dtype=dtype)
        identity = 1 if kind == "prod" else self.dtype.extremes[kind == "min"]
        return self.fold(functools.partial(apply, "mul" if kind == "prod" else kind), identity, dtype=dtype)

    @property
    def place(self) -> tuple[list[Index], Lanes]:
        """Where the result of a fold goes."""
        return [*self._position, *[0] * len(self.reduced)], SCALAR if self.across_lanes else self.lanes

    def store(self, value: Val) -> None:
        at, lanes = self.place
        self.sink.store(at, value, lanes)


@written_once
def reduce(target: CpuTarget, op: ops.Reduce, source: Formula, sink: Sink) -> Kernel:
    return _reduce(Kernel(f"reduce {op.kind}", target), op, op.axes, source, sink)


@written_once
def pool(target: CpuTarget, op: ops.Pool, source: Formula, sink: Sink) -> Kernel:
    """A reduction over a view of the windows."""
    assert not op.window.is_padded
    rank, positions = sink.tensor.rank, sink.tensor.shape[2:]
    viewed = tuple(windows(x, positions, op.kernel, op.window.strides, op.window.dilations) for x in source.operands)
    axes = range(rank, rank + len(op.kernel))
    return _reduce(Kernel(f"{op.kind} pool", target), op, axes, Formula(source.region, viewed), sink)


def _reduce(k: Kernel, op: ops.Reduce | ops.Pool, axes: Axes, source: Formula, sink: Sink) -> Kernel:
    kind, loops = op.kind, _folding(k, axes, source, sink)

    def total() -> Val:
        if kind == "mean" and loops.dtype is DType.F32 and isinstance(op, ops.Reduce):
            return loops.precise_mean().to(DType.F32)
        if kind in ("sum", "mean"):
            return loops.sum() if kind == "sum" else loops.mean()
        return loops.combine(kind)

    loops.run(lambda: loops.store(total()))
    return k


def _folding(k: Kernel, axes: Axes, source: Formula, sink: Sink) -> _ReductionLoops:
    """The result stays in one place along the reduced axes, which it has with size 1 or lacks at the end."""
    shape = source.operands[0].shape
    return _ReductionLoops(k, source, sink.map(lambda tensor: tensor.spread(0, shape)), axes, passes=1)


def count_parts(target: CpuTarget, op: ops.Reduce, source: Formula, sink: Sink) -> Dim:
    """It follows from the sizes and not from the threads, so that the results do too."""
    if dims.bounds(extent(source.operands[0], op.axes))[1] < FEWEST_PARTS * _STEPS_IN_A_PART:
        return 1
    loops = _folding(Kernel("", target), op.axes, source, sink)
    tiles, steps = dims.product(loops.tiles), dims.product(loops.steps)
    # A symbolic batch is taken for 1, so that a row's result does not depend on the rows beside it.
    fewest_tiles = dims.estimate(tiles, 1)
    if not 0 < fewest_tiles < _MANY_TILES:
        return 1
    enough = FEWEST_PARTS * (_MANY_TILES // fewest_tiles)
    return dims.minimum(dims.minimum(steps // _STEPS_IN_A_PART, loops.steps[loops.longest]), enough)


def reduce_parts(target: CpuTarget, op: ops.Reduce, source: Formula, sink: Sink, parts: Dim) -> tuple[Kernel, Tensor]:
    """Also gives the tensor that it writes, in which the results have a leading axis for the parts."""
    dtype, out = source.region.dtype.wide, sink.tensor
    # In float32, a part could overflow where the whole does not, or round away what another part leaves.
    dtype = DType.F64 if dtype.is_float and op.kind not in ("max", "min") else dtype
    partial = Tensor.temporary(dtype, (parts, *out.shape), (0, *(axis + 1 for axis in out.layout.order)))
    k = Kernel(f"reduce {op.kind}", target)
    loops = _folding(k, op.axes, source, Sink.plain(partial.only_axes(range(1, partial.rank))))

    def body() -> None:
        total, (at, lanes) = loops.combine(op.kind, dtype), loops.place
        loops.sink.result.store(at, total, lanes, offset=loops.part * k.size(out.size))

    loops.run(body, parts)
    return k, partial


def merge_parts(target: CpuTarget, op: ops.Reduce, source: Formula, partial: Tensor, sink: Sink) -> Kernel:
    k, results = Kernel(f"reduce {op.kind} merge", target), sink.map(lambda tensor: tensor.spread(1, partial.shape))
    loops = _ReductionLoops(k, Formula.of(partial), results, [0], passes=1)

    def body() -> None:
        total = loops.combine(op.kind)
        if op.kind == "mean":
            total = apply("div", total, k.index(k.size(extent(source.operands[0], op.axes))).to(loops.dtype))
        loops.store(total.to(source.region.dtype.wide))

    loops.run(body)
    return k


@written_once
def softmax(target: CpuTarget, op: ops.Softmax, source: Formula, sink: Sink) -> Kernel:
    k = Kernel("softmax", target)
    loops = _ReductionLoops(k, source, sink, [op.axis], passes=12)
    exp = vector_math.exp_flushed if loops.dtype is DType.F32 else functools.partial(apply, "exp")

    def body() -> None:
        largest = loops.fold(k.maximum, -math.inf)  # it skips a NaN, which reaches the sum anyway
        total = loops.sum(lambda x: exp(x - largest))
        if op.log:
            logarithm = apply("log", total)
            loops.map(lambda x: x - largest - logarithm)
        else:
            inverse = 1.0 / total
            loops.map(lambda x: apply("exp", x - largest) * inverse)

    loops.run(body)
    return k


@written_once
def norm(target: CpuTarget, op: ops.Norm, source: Formula, sink: Sink) -> Kernel:
    loops = _ReductionLoops(
        Kernel("layer norm" if op.centered else "rms norm", target), source, sink, op.axes, passes=3
    )

    def body() -> None:
        # The mean comes in two parts, as a row's spread can be as small as the error of rounding its mean.
        parts = []
        if op.centered:
            mean = loops.precise_mean()
            parts = [rounded := mean.to(loops.dtype), (mean - rounded.to(DType.F64)).to(loops.dtype)]

        def centered(x: Val) -> Val:
            return functools.reduce(operator.sub, parts, x)

        inverse = 1.0 / (loops.mean(lambda x: centered(x) * centered(x)) + op.epsilon).intrinsic("sqrt")
        loops.map(lambda x: centered(x) * inverse)

    loops.run(body)
    if loops.across_lanes and len(loops.kept_axes) == 1:
        reaches = {x: Reach.of_rows(x, loops.kept_axes[0], 1) for x in (*source.operands, sink.tensor)}
        loops.k.declare_bands(loops.k.tile_count, reaches)
    return loops.k


def cumulative(target: CpuTarget, op: ops.Cumulative, x: Tensor, out: Tensor) -> Kernel:
    k = Kernel("cumulative sum" if op.function == "add" else "cumulative product", target)
    loops = _ReductionLoops(k, Formula.of(x), Sink.plain(out), [op.axis], passes=2, in_order=True)

    def body() -> None:
        total = k.variable(k.constant(-0.0 if op.function == "add" else 1, loops.dtype, loops.lanes.width))
        loops.map(lambda value: total.set(apply(op.function, total.value, value)))

    loops.run(body)
    return k
