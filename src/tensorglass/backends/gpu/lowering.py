"""From each op to the kernels that compute it: choosing layouts, precisions and tiles."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from tensorglass.backends import lowering
from tensorglass.backends.gpu.kernels import attention, elementwise, matmuls, reductions, scatter, selection, windows
from tensorglass.backends.gpu.target import GpuTarget, Precision
from tensorglass.backends.gpu.tiles import MatmulTile, choose_tile
from tensorglass.ir import dims, ops
from tensorglass.ir.dtypes import DType
from tensorglass.ir.layout import channels_last, gathered_order
from tensorglass.schedule import sites
from tensorglass.schedule.formulas import Formula
from tensorglass.schedule.tensors import Tensor

Site: TypeAlias = sites.Site[GpuTarget]
lowers: sites.Lowerings[GpuTarget] = sites.Lowerings()
lowers[ops.Pointwise] = lowering.pointwise(elementwise.pointwise)
lowers[ops.Reduce] = lowering.reduction(reductions.reduce)
lowers[ops.Softmax] = lowering.reduction(reductions.softmax)
lowers[ops.Norm] = lowering.reduction(reductions.norm)
lowers[ops.Pool] = lowering.reduction(windows.pool)
lowers[ops.Cumulative] = lowering.direct(reductions.cumulative, keeps_order=True)
lowers[ops.TopIndices] = lowering.direct(selection.top_indices)
lowers[ops.Resample] = lowering.direct(elementwise.resample, keeps_order=True)
lowers[ops.Iota] = lowering.direct(elementwise.iota)
lowers[ops.Sizes] = lowering.direct(elementwise.sizes)
lowers[ops.Tick] = lowering.direct(elementwise.tick)


@lowers(ops.MatMul)
def matmul(site: Site, op: ops.MatMul) -> None:
    precision, sink = site.target.precision(site.operands[0].dtype), site.sink()
    a, b = site.tensors
    if b.buffer.role == "constant":
        b = _as_weights(site, b, (*range(b.rank - 2), b.rank - 1, b.rank - 2), precision)
    a, b = (tensor.broadcast((*sink.tensor.shape[:-2], *tensor.shape[-2:])) for tensor in (a, b))
    _multiply(site, matmuls.matmul(precision, a, b, sink))


@lowers(ops.WeightOnlyMatMul)
def weight_only_matmul(site: Site, op: ops.WeightOnlyMatMul) -> None:
    x, codes, scales, zeros = site.tensors
    codes = site.scheduler.in_order(codes, (1, 0))
    _multiply(site, matmuls.weight_only_matmul(site.target.precision(op.dtype), x, codes, scales, zeros, site.sink()))


@lowers(ops.Conv)
def conv(site: Site, op: ops.Conv) -> None:
    x, w = site.tensors
    order, depth = channels_last(x.rank), dims.estimate(w.shape[1])
    if depth == 1 and op.groups > 1:
        w = site.scheduler.in_order(w, (*range(1, w.rank), 0))
        site.launch(windows.depthwise(site.target, op, x, w, site.sink(x.layout.order)))
        return
    if x.strides[1] not in (0, 1) and depth >= lowering.FEW_CHANNELS:
        x = site.scheduler.in_order(x, order)
    precision = site.target.precision(site.operands[0].dtype)
    _multiply(site, matmuls.convolution(precision, op, x, _as_weights(site, w, order, precision), site.sink(order)))


def _as_weights(site: Site, weights: Tensor, order: Sequence[int], precision: Precision) -> Tensor:
    """Tensor cores read best along the sum. Weights are narrowed now if they will be, but never widened."""
    if weights.layout.is_broadcast:
        return weights
    is_narrowed = precision.operand.itemsize < weights.dtype.itemsize
    return site.scheduler.in_order(weights, order, precision.operand if is_narrowed else None)


def _multiply(site: Site, problem: matmuls.MatmulProblem) -> None:
    def launch(tile: MatmulTile) -> None:
        site.launch(matmuls.multiply(site.target, problem, tile))

    choice = choose_tile(site.target, problem.precision, problem.operands[:2], problem.sizes)
    site.scheduler.either(choice.is_large, lambda: launch(choice.large), lambda: launch(choice.small), same_work=True)


@lowers(ops.Attention)
def attend(site: Site, op: ops.Attention) -> None:
    precision, sink = site.target.precision(site.operands[0].dtype), site.sink()
    *batch, queries, _ = sink.tensor.shape
    q, keys, v = (tensor.broadcast((*batch, *tensor.shape[-2:])) for tensor in site.tensors[:3])
    score = Formula(op.score, tuple(mask.broadcast((*batch, queries, keys.shape[-1])) for mask in site.tensors[3:]))
    site.launch(attention.attention(site.target, precision, q, keys, v, score, op.zero_nan_rows, sink))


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
