"""From each op to the kernels that compute it: choosing layouts, precisions and tiles."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from tensorglass.backends import lowering
from tensorglass.backends.gpu import tiles, weights
from tensorglass.backends.gpu.kernel import Kernel
from tensorglass.backends.gpu.kernels import (
    attention,
    elementwise,
    matmuls,
    matvec,
    reductions,
    scatter,
    selection,
    windows,
)
from tensorglass.backends.gpu.target import INT8, GpuTarget, Precision
from tensorglass.backends.gpu.tuning import by_elements_per_thread, choose
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.layout import channels_last, gathered_order
from tensorglass.ir.types import common_shape, replace_at
from tensorglass.schedule import sites
from tensorglass.schedule.formulas import Formula, Sink
from tensorglass.schedule.tensors import Tensor

_PADDED_CHANNELS = 4

Site: TypeAlias = sites.Site[GpuTarget]
lowers: sites.Lowerings[GpuTarget] = sites.Lowerings()
lowers[ops.Pointwise] = by_elements_per_thread(lowering.pointwise(elementwise.pointwise))
lowers[ops.Softmax] = by_elements_per_thread(lowering.reduction(reductions.softmax))
lowers[ops.Norm] = by_elements_per_thread(lowering.reduction(reductions.norm))
lowers[ops.Pool] = by_elements_per_thread(lowering.reduction(windows.pool))
lowers[ops.Cumulative] = lowering.direct(reductions.cumulative, keeps_order=True)
lowers[ops.TopIndices] = lowering.direct(selection.top_indices)
lowers[ops.Resample] = lowering.direct(elementwise.resample, keeps_order=True)
lowers[ops.Iota] = lowering.direct(elementwise.iota)
lowers[ops.Sizes] = lowering.direct(elementwise.sizes)
lowers[ops.Tick] = lowering.direct(elementwise.tick)


@lowers(ops.Reduce)
@by_elements_per_thread
def reduce(site: Site, op: ops.Reduce) -> None:
    target, shape = site.target, common_shape(*(value.shape for value in site.operands))
    order = site.order(shape)
    source, sink = site.source(shape, order), site.sink(order)
    is_split, count = reductions.parts_for(target, op, source)

    def split() -> None:
        parts = _parts_of(sink.tensor, source.region.dtype.wide, count, is_split)
        site.launch(reductions.reduce(target, op, source, Sink.plain(parts), count))
        over_parts = ops.Reduce("sum" if op.kind == "mean" else op.kind, (len(shape),))
        whole = sink.map(lambda tensor: tensor.split_axis(tensor.rank - 1, tensor.shape[-1], 1))
        site.scheduler.launch(reductions.reduce(target, over_parts, Formula.of(parts), whole), sink.tensor)

    site.scheduler.either(
        is_split, split, lambda: site.launch(reductions.reduce(target, op, source, sink)), same_work=True
    )


@lowers(ops.MatMul)
def matmul(site: Site, op: ops.MatMul) -> None:
    precision, sink = _precision(site, op), site.sink()
    a, b = site.tensors
    one_row = None
    if b.buffer.role == "constant" or op.widens:
        b = _as_weights(site, b, (*range(b.rank - 2), b.rank - 1, b.rank - 2), precision)
    is_matrix = b.buffer.role == "constant" and b.rank == 2 and dims.is_static(b.shape) and b.size != 0
    if is_matrix and precision.total is DType.F32:
        one_row = functools.partial(matvec.matvec, site.target, a, b.transposed((1, 0)), sink)
    a, b = (tensor.broadcast((*sink.tensor.shape[:-2], *tensor.shape[-2:])) for tensor in (a, b))
    _multiply(site, matmuls.matmul(precision, a, b, sink), one_row)


@lowers(ops.WeightOnlyMatMul)
def weight_only_matmul(site: Site, op: ops.WeightOnlyMatMul) -> None:
    (x, codes, scales, zeros), precision, sink = site.tensors, site.target.precision(op.dtype), site.sink()
    if packed := weights.pack(*(value.data for value in site.operands[1:])):
        one_row = functools.partial(matvec.packed_matvec, site.target, x, packed, sink)
        _multiply(site, matmuls.packed_matmul(precision, x, packed, sink), one_row)
    else:
        codes = site.scheduler.in_order(codes, (1, 0))
        _multiply(site, matmuls.weight_only_matmul(precision, x, codes, scales, zeros, sink))


@lowers(ops.Conv)
def conv(site: Site, op: ops.Conv) -> None:
    x, w = site.tensors
    order, depth = channels_last(x.rank), dims.estimate(w.shape[1])
    if depth == 1 and op.groups > 1:
        _depthwise(site, op)
        return
    precision = _precision(site, op)
    if 1 < depth < _PADDED_CHANNELS and op.groups == 1 and (filters := w.array()) is not None:
        # A pixel of an image is then one load.
        w = Tensor.constant(np.insert(filters, [depth] * (_PADDED_CHANNELS - depth), 0, axis=1))
        image, x = x, Tensor.temporary(precision.operand, replace_at(x.shape, 1, _PADDED_CHANNELS), order)
        site.scheduler.launch(elementwise.pad_channels(site.target, image, x), x)
    elif x.strides[1] not in (0, 1) and depth >= _PADDED_CHANNELS:
        x = site.scheduler.in_order(x, order)
    _multiply(site, matmuls.convolution(precision, op, x, _as_weights(site, w, order, precision), site.sink(order)))


@by_elements_per_thread
def _depthwise(site: Site, op: ops.Conv) -> None:
    x, w = site.tensors
    w = site.scheduler.in_order(w, (*range(1, w.rank), 0))
    site.launch(windows.depthwise(site.target, op, x, w, site.sink(x.layout.order)))


def _precision(site: Site, op: ops.MatMul | ops.Conv) -> Precision:
    types = [value.dtype for value in site.operands]
    if op.widens and types == [DType.I8, DType.I8]:
        return INT8
    return site.target.precision(DType.I32 if op.widens else types[0])


def _as_weights(site: Site, weights: Tensor, order: Sequence[int], precision: Precision) -> Tensor:
    """Tensor cores read best along the sum. Weights are narrowed now if they will be, but never widened."""
    if weights.layout.is_broadcast:
        return weights
    is_narrowed = precision.operand.itemsize < weights.dtype.itemsize
    return site.scheduler.in_order(weights, order, precision.operand if is_narrowed else None)


def _multiply(site: Site, problem: matmuls.MatmulProblem, one_row: Callable[[], Kernel] | None = None) -> None:
    """With symbolic sizes, one tile is compiled for small matmuls and one for large ones, and a branch picks."""
    target, scheduler, extents = site.target, site.scheduler, problem.extents
    small, large = (_ranked_tiles(target, problem, *sizes) for sizes in ((1, 64), (32, 4096)))
    is_large = dims.at_most(target.architecture.multiprocessors * 3 // 4, large[0].programs(*extents))
    is_large = 0 if small == large else is_large

    def launch(tile: tiles.MatmulTile, is_taken: Dim = 1) -> None:
        if tile.splits == 1:
            site.launch(matmuls.multiply(target, problem, tile))
            return
        parts = _parts_of(problem.sink.tensor, problem.precision.total, tile.splits, is_taken)
        site.launch(matmuls.multiply(target, problem, tile, parts))
        scheduler.launch(elementwise.add_parts(target, parts, problem.sink), problem.sink.tensor)

    def tiled() -> None:
        for_small = functools.partial(choose, site, small, functools.partial(launch, is_taken=1 - is_large))
        scheduler.either(is_large, lambda: choose(site, large, launch), for_small, same_work=True)

    is_one_row = dims.at_most(extents[1], 1)
    if one_row and (target.decodes or is_one_row == 1):
        scheduler.either(is_one_row, lambda: site.launch(one_row()), tiled, same_work=True)
    else:
        tiled()


def _ranked_tiles(target: GpuTarget, problem: matmuls.MatmulProblem, symbol: int, least: int) -> list[tiles.MatmulTile]:
    """For the case that each symbol has the value `symbol`, and that no symbolic side is shorter than `least`."""
    batch, *sides = *problem.extents, problem.depth
    rows, columns, depth = (n if isinstance(n, int) else max(dims.estimate(n, symbol), least) for n in sides)
    steps = problem.steps
    if not all(map(_loads_as_vectors, problem.operands[:2])):
        steps = range(steps.start, min(steps.stop, 64 // problem.precision.operand.itemsize + 1))
    may_split = isinstance(problem.depth, int) and depth > 0 and (symbol == 1 or dims.is_static(problem.extents))
    sizes = dims.estimate(batch, symbol), rows, columns, depth
    return tiles.ranked_tiles(tiles.Workload(target.architecture, problem.precision, *sizes, steps, may_split))


def _loads_as_vectors(tensor: Tensor) -> bool:
    """Otherwise each element needs registers for an address of its own."""
    steps = [size if stride == 1 else stride for size, stride in zip(tensor.shape, tensor.strides, strict=True)]
    return 1 in tensor.strides and all(step % 4 == 0 for step in (*steps, tensor.layout.offset))


def _parts_of(result: Tensor, dtype: DType, count: int, is_taken: Dim) -> Tensor:
    """One result for each part of a sum, along a last axis. A branch that is not taken needs no memory for them."""
    parts = Tensor.temporary(dtype, (*result.shape, count), (result.rank, *result.layout.order))
    parts.buffer.nbytes *= is_taken
    return parts


@lowers(ops.Attention)
def attend(site: Site, op: ops.Attention) -> None:
    target, sink = site.target, site.sink()
    *batch, queries, _ = sink.tensor.shape
    q, keys, v = (tensor.broadcast((*batch, *tensor.shape[-2:])) for tensor in site.tensors[:3])
    score = Formula(op.score, tuple(mask.broadcast((*batch, queries, keys.shape[-1])) for mask in site.tensors[3:]))
    precision = target.precision(site.operands[0].dtype)
    problem = attention.AttentionProblem(precision, q, keys, v, score, op.zero_nan_rows, sink)
    candidates, (is_split, count) = attention.tiles_for(target, problem), attention.parts_for(target, problem)

    def whole() -> None:
        choose(site, candidates, lambda tile: site.launch(attention.attention(target, problem, tile)))

    def split() -> None:
        column = Tensor.temporary(DType.F32, (*batch, queries, 1))
        parts = attention.Parts(*(_parts_of(x, DType.F32, count, is_split) for x in (sink.tensor, column, column)))
        site.launch(attention.attention(target, problem, candidates[0]._replace(rows=tiles.LEAST_SIDE), parts))
        site.scheduler.launch(attention.merge(target, problem, parts), sink.tensor)

    site.scheduler.either(is_split, split, whole, same_work=True)


@lowers(ops.Gather)
def gather(site: Site, op: ops.Gather) -> None:
    x, indices = site.tensors
    out = site.result(gathered_order(x.layout.order, op.axis, indices.rank))
    site.launch(elementwise.gather(site.target, x, indices, op.axis, out))


@lowers(ops.Scatter)
def scatter_rows(site: Site, op: ops.Scatter) -> None:
    (x, indices, updates), out, target = site.tensors, site.result(), site.target
    site.scheduler.copy(x, out)
    may_reorder = not out.dtype.is_float or target.math != "exact"
    if op.combine == "add" and out.dtype in scatter.ATOMIC_TYPES and may_reorder:
        site.launch(scatter.add_to_rows(target, indices, updates, out))
    elif op.combine:
        site.launch(scatter.combine_in_order(target, op.combine, indices, updates, out))
    else:
        winners = Tensor.temporary(DType.I64, out.shape[:1])
        site.scheduler.copy(Tensor.constant(np.zeros((), np.int64)), winners, "fill")
        site.scheduler.launch(scatter.last_writers(target, indices, winners), winners)
        site.launch(scatter.replace_rows(target, indices, updates, winners, out))
