"""Tiled attention. The scores never leave the registers, as a running maximum keeps the softmax exact."""

from __future__ import annotations

import math
from typing import NamedTuple

from tensorglass.backends.gpu import scalars
from tensorglass.backends.gpu.kernel import Index, Kernel, Span, block_for
from tensorglass.backends.gpu.target import GpuTarget, Precision
from tensorglass.backends.gpu.tiles import LEAST_SIDE
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.schedule.formulas import Formula, Sink
from tensorglass.schedule.tensors import Axes, Tensor, extent

F32 = DType.F32
_LEAST_KEYS_TO_SPLIT = 256


class AttentionProblem(NamedTuple):
    """All the operands have the result's leading axes."""

    precision: Precision
    q: Tensor
    keys: Tensor
    v: Tensor
    score: Formula
    zero_nan_rows: bool
    sink: Sink

    @property
    def batch(self) -> Axes:
        return [axis for axis in range(self.q.rank - 2) if self.keys.strides[axis] != 0 or self.v.strides[axis] != 0]

    @property
    def rows(self) -> Axes:
        """Query heads that share their keys are rows of one tile."""
        return [axis for axis in range(self.q.rank - 1) if axis not in self.batch]

    @property
    def widest(self) -> int:
        return max(map(dims.estimate, (self.q.shape[-1], self.v.shape[-1])))


class AttentionTile(NamedTuple):
    rows: int
    keys: int
    warps: int
    stages: int


class Parts(NamedTuple):
    """What programs that share the keys leave for `merge`. Each has the result's axes, and then one for the parts."""

    mixed: Tensor
    largest: Tensor
    total: Tensor


def tiles_for(target: GpuTarget, problem: AttentionProblem) -> list[AttentionTile]:
    """The likeliest is first. Registers run out with float32 operands, wide heads or a mask that fills a tile."""
    q, multiprocessors = problem.q, target.architecture.multiprocessors
    has_full_mask = any(0 not in mask.strides[-2:] for mask in problem.score.operands)
    most_keys = LEAST_SIDE if problem.precision.operand is F32 else 128 >> ((problem.widest > 64) + has_full_mask)
    most_rows = target.architecture.warp if problem.precision.name == "fp32" else 128  # as for a matmul's sums
    programs = dims.estimate(extent(q, problem.batch), 1) * -(-dims.estimate(extent(q, problem.rows)) // 64)
    shapes = [(64, 64, 4, 3), (64, 128, 4, 2), (64, 64, 4, 2), (128, 64, 4, 3), (128, 64, 8, 3), (128, 128, 8, 2)]
    shapes += [(64, 128, 4, 3), (32, 128, 4, 2), (32, 64, 2, 3), (16, 128, 4, 2), (64, 32, 4, 3)]
    if programs < 2 * multiprocessors:  # with nothing else to run meanwhile, fewer and longer steps wait less
        shapes.insert(0, shapes.pop(1))
    tiles = (
        AttentionTile(
            block_for(extent(q, problem.rows), min(rows, most_rows), LEAST_SIDE),
            block_for(problem.keys.shape[-1], min(keys, most_keys), LEAST_SIDE),
            *launch,
        )
        for rows, keys, *launch in shapes
    )
    return list(dict.fromkeys(tiles))


def attention(target: GpuTarget, problem: AttentionProblem, tile: AttentionTile, parts: Parts | None = None) -> Kernel:
    precision, q, keys, v, score, _, sink = problem
    out, last, operand = sink.tensor, q.rank - 1, precision.operand
    most_head = (32 if problem.widest > 64 else 64) if operand is F32 else 128
    heads = Span.of("head", q, [last], block_for(q.shape[-1], most_head, LEAST_SIDE), 1)
    along_keys, splits = Span.of("key", keys, [last], tile.keys, 1), parts.mixed.shape[-1] if parts else 1
    score, factor = _without_factor(score)

    tensors = [q, keys, v, *score.operands, *(parts or sink.tensors)]
    k = Kernel(f"{precision.name} attention", target, tensors, tile.warps, tile.stages)
    batch, part, column, row = k.grid(
        Span.of("batch", out, problem.batch),
        Span("part", [last + 1], splits),
        Span.of("column", out, [last], block_for(out.shape[-1], most_head, LEAST_SIDE), 1),
        Span.of("row", out, problem.rows, tile.rows, 0),
    )
    largest = k.variable(scalars.filled((tile.rows, 1), -math.inf, F32), "largest")
    total = k.variable(scalars.filled((tile.rows, 1), 0, F32), "total")
    mixed = k.variable(scalars.filled(k.tile_shape, 0, F32), "mixed")

    def take(span: Span, first: str) -> None:
        key, products = k.index(span, first), k.variable(scalars.filled(tile[:2], 0, F32), "products")
        with k.loop(heads) as head:
            down = k.index(heads._replace(dimension=0), head.first).on(last - 1)
            queries = scalars.read_operand(k, q, [batch, row, head], operand, "q")
            across = scalars.read_operand(k, keys, [batch, down, key], operand, "k")
            k.do(f"{products} = {precision.multiply_add(queries, across, products)}")
        scores = scalars.evaluate(k, score, [batch, row, key], products)
        if exists := k.all_of(key.inside):
            scores = k.let(f"tl.where({exists}, {scores}, float('-inf'))", "scores")
        raised = k.variable(f"tl.maximum({largest}, tl.max({scores}, 1, keep_dims=True))", "raised")
        weights, decay = _weights(k, scores, raised, factor), _weights(k, largest, raised, factor)
        down = k.index(span._replace(dimension=0), first).on(last - 1)
        values = scalars.read_operand(k, v, [batch, down, column], operand, "v")
        share, kept = (_usable(k, problem, x) for x in (weights, decay))
        narrow = scalars.convert(k, share, F32, operand)
        k.do(f"{mixed} = {precision.multiply_add(narrow, values, f'{mixed} * {kept}')}")
        k.do(f"{total} = {total} * {decay} + tl.sum({weights}, 1, keep_dims=True)")
        k.do(f"{largest} = {raised}")

    if parts:  # a part may lie past the last key, so even whole blocks are masked
        with k.loop_over_part(along_keys, part, splits) as key:
            take(along_keys._replace(may_overrun=True), key.first)
        k.store(parts.mixed, [batch, row, column, part], mixed)
        k.store(parts.largest, [batch, row, part], largest)
        k.store(parts.total, [batch, row, part], total)
        return k
    length = along_keys.extent  # where it is known, only the last block needs a mask
    unmasked = along_keys._replace(extent=length - length % tile.keys) if isinstance(length, int) else along_keys
    if unmasked.extent != 0:
        with k.loop(unmasked) as key:
            take(unmasked, key.first)
    if unmasked.extent != length:
        take(along_keys, str(unmasked.extent))
    _finish(k, problem, [batch, row, column], mixed, total)
    return k


def merge(target: GpuTarget, problem: AttentionProblem, parts: Parts) -> Kernel:
    """Joins the parts by the same rule as `attention` joins its blocks."""
    out, (count,) = problem.sink.tensor, dims.static(parts.mixed.shape[-1:])
    k, last = Kernel("merge attention", target, [*parts, *problem.sink.tensors], warps=2), out.rank - 1
    columns = Span.of("column", out, [last], block_for(out.shape[-1], 64), 1)
    row, column = k.grid(Span.of("row", out, range(last)), columns)
    part = k.index(Span("part", [last + 1], count, count, 0), "0")
    largest, total = (scalars.read(k, tensor, [row, part]) for tensor in (parts.largest, parts.total))
    raised = k.let(f"tl.max({largest}, 0, keep_dims=True)", "raised")
    decay = _weights(k, largest, raised, _without_factor(problem.score)[1])
    mixed = f"{scalars.read(k, parts.mixed, [row, column, part])} * {_usable(k, problem, decay)}"
    sums = (k.let(f"tl.sum({terms}, 0, keep_dims=True)", "sum") for terms in (mixed, f"{total} * {decay}"))
    _finish(k, problem, [row, column], *sums)
    return k


def parts_for(target: GpuTarget, problem: AttentionProblem) -> tuple[Dim, int]:
    """The condition on which few queries would leave most multiprocessors idle, and how many parts then fill them."""
    q, multiprocessors = problem.q, target.architecture.multiprocessors
    batch, rows, keys = extent(q, problem.batch), extent(q, problem.rows), problem.keys.shape[-1]
    is_few = dims.both(dims.at_most(rows, LEAST_SIDE), dims.at_most(batch, multiprocessors // 2))
    is_long = isinstance(keys, int) and keys >= _LEAST_KEYS_TO_SPLIT
    count = block_for(multiprocessors // max(dims.estimate(batch, 1), 1), 32, least=2)
    return is_few if target.decodes or (is_few == 1 and is_long) else 0, count


def _without_factor(score: Formula) -> tuple[Formula, float]:
    """Scaling down keeps the order of the scores, so it can wait until they are multiplied by log2(e) anyway."""
    match score.region.steps:
        case [_, constant, last] if last.function == "mul" and last.args == (0, 1) and not constant.args:
            if constant.function == "constant" and 2**-20 < constant.number <= 1:
                return Formula(score.region.identity(score.region.dtype), ()), constant.number
    return score, 1


def _weights(k: Kernel, scores: str, largest: str, factor: float) -> str:
    shift = k.let(f"tl.where({largest} == float('-inf'), 0.0, {largest})", "shift")
    return scalars.exp2(k, f"({scores} - {shift}) * {factor * math.log2(math.e)}", "weights")


def _usable(k: Kernel, problem: AttentionProblem, weights: str) -> str:
    return k.let(f"tl.where({weights} == {weights}, {weights}, 0.0)") if problem.zero_nan_rows else weights


def _finish(k: Kernel, problem: AttentionProblem, at: list[Index], mixed: str, total: str) -> None:
    # A sum over no keys is zero. One over keys that are all masked is NaN, like its softmax.
    # Weights of zero in place of such a softmax still give NaN for a value that is not finite.
    is_defined = f"{total} > 0" if problem.zero_nan_rows else f"{k.size(problem.keys.shape[-1])} > 0"
    scalars.finish(k, problem.sink, at, k.let(f"{mixed} * tl.where({is_defined}, 1 / {total}, 0.0)", "result"))
