"""Matrix products, convolutions and attention: choosing a kernel, a layout and a packing."""

from __future__ import annotations

import math

from tensorglass.cpu.kernel import extent
from tensorglass.cpu.kernels import attention, depthwise, microkernel, product, winograd
from tensorglass.cpu.kernels.product import Product
from tensorglass.cpu.kernels.regions import Sink
from tensorglass.cpu.lowering.registry import Site, lowers
from tensorglass.cpu.tensors import Tensor
from tensorglass.ir import dims, ops
from tensorglass.ir.dtypes import DType
from tensorglass.ir.layout import AxisOrder, Layout
from tensorglass.ir.types import with_rank

_FEW_CHANNELS = 8
"""With fewer, as in an image's first layer, a convolution reads planes as they are."""


def channels_last(rank: int) -> AxisOrder:
    return (0, *range(2, rank), 1)


@lowers(ops.MatMul)
def matmul(site: Site, op: ops.MatMul) -> None:
    a, b = site.tensors
    sink = site.sink()
    shape, last = sink.tensor.shape, sink.tensor.rank - 1
    a, b = a.broadcast((*shape[:-1], a.shape[-1])), b.broadcast(with_rank(b.shape, len(shape)))
    batch = [axis for axis in range(last - 1) if b.strides[axis] != 0]
    kept = [*batch, last - 1, last]
    right = b.with_layout(
        Layout.of((b.shape[axis] for axis in kept), (b.strides[axis] for axis in kept), b.layout.offset)
    )
    left = a.split_axis(last, 1, a.shape[last])
    _multiply(
        site, Product(left, sink, batch, [axis for axis in range(last) if axis not in batch], last), right, "matmul"
    )


@lowers(ops.Conv)
def conv(site: Site, op: ops.Conv) -> None:
    x, w = site.tensors
    rank, (filters, depth, *kernel) = x.rank, dims.static(w.shape)
    is_depthwise = depthwise.supports(w.shape, op.groups)
    if x.strides[1] not in (0, 1) and (is_depthwise or depth >= _FEW_CHANNELS):
        x = site.scheduler.in_order(x, channels_last(rank))
    sink = site.sink(channels_last(rank))
    if is_depthwise:
        w = site.scheduler.in_order(w, (*range(1, rank), 0))
        site.launch(depthwise.depthwise(site.target, op, x, w, sink))
        return
    assert not op.window.is_padded
    if _try_winograd(site, op, x, w, sink):
        return

    # [N, groups, 1, *positions] and then the axes of the sum, in the order in which they lie in memory.
    viewed = product.windows(x, sink.tensor.shape[2:], kernel, op.window.strides, op.window.dilations)
    viewed = viewed.split_axis(1, op.groups, 1, depth)
    summed = [3, *range(rank + 2, viewed.rank)]
    order = sorted(range(len(summed)), key=lambda i: -abs(dims.estimate(viewed.strides[summed[i]])))
    left = viewed.transposed([0, 1, 2, *range(4, rank + 2), *(summed[i] for i in order)])
    right = w.split_axis(0, op.groups, filters // op.groups).transposed([0, *(2 + i for i in order), 1])
    grouped = sink.map(lambda tensor: tensor.split_axis(1, op.groups, filters // op.groups))
    problem = Product(left, grouped, [1], [0, *range(3, rank + 1)], 2)
    _multiply(site, problem, right, f"conv {'x'.join(map(str, kernel))}")


def _try_winograd(site: Site, op: ops.Conv, x: Tensor, w: Tensor, sink: Sink) -> bool:
    weights, target = w.array(), site.target
    if op != ops.Conv(ops.Window.dense(x.rank - 2)) or x.rank > 4 or x.strides[1] != 1 or not target.finite_only:
        return False
    if weights is None or w.dtype is not DType.F32:
        return False
    name = f"winograd conv {'x'.join(map(str, w.shape[2:]))}"
    if x.rank == 3:
        x, weights = x.split_axis(2, 1, x.shape[2]), weights[:, :, None]
        sink = sink.map(lambda tensor: tensor.split_axis(2, 1, tensor.shape[2]))
    plan = winograd.choose(weights.shape, sink.tensor.shape)
    if plan is None:
        return False
    k, tiles = winograd.transform_input(target, plan, x, sink.tensor.shape)
    site.scheduler.launch(k, tiles)
    tile = microkernel.choose_tile(target, DType.F32, tiles.shape[1], len(weights))
    panels = Tensor.constant(winograd.pack(plan, weights, tile.columns))
    site.launch(winograd.multiply(target, plan, tiles, panels, tile, sink, name))
    return True


def _multiply(site: Site, problem: Product, right: Tensor, name: str) -> None:
    """`right` has the batch axes, the axes of the sum, and the columns."""
    out, batch = problem.sink.tensor, len(problem.batch)
    tile = microkernel.choose_tile(site.target, right.dtype, extent(out, problem.rows), right.shape[-1])
    if (weights := right.array()) is not None:
        depth = math.prod(weights.shape[batch:-1])
        panels = Tensor.constant(
            product.pack(weights.reshape(*weights.shape[:batch], depth, weights.shape[-1]), tile.columns)
        )
    else:
        k, panels = product.pack_at_run_time(site.target, right, len(problem.sum_axes), tile.columns)
        site.scheduler.launch(k, panels)
    site.launch(product.product(site.target, problem, panels, tile, name))


@lowers(ops.Attention)
def attend(site: Site, op: ops.Attention) -> None:
    sink = site.sink()
    *batch, queries, _ = sink.tensor.shape
    q, keys, v = (tensor.broadcast((*batch, *tensor.shape[-2:])) for tensor in site.tensors[:3])
    rank = len(batch) + 2
    across_queries = (*range(rank - 2), rank - 1, rank - 2)
    if v.strides[-1] not in (0, 1):
        v = site.scheduler.in_order(site.tensors[2], range(site.tensors[2].rank)).broadcast(v.shape)
    score = site.scheduler.formula(op.score, site.operands[3:], (*batch, queries, keys.shape[-1]), across_queries)
    masks = []
    for mask, stretched in zip(site.tensors[3:], score.operands, strict=True):
        if stretched.strides[-2] not in (0, 1):
            stretched = site.scheduler.in_order(mask.broadcast(with_rank(mask.shape, rank)), across_queries).broadcast(
                stretched.shape
            )
        masks.append(stretched)
    site.launch(
        attention.attention(site.target, q, keys, v, score._replace(operands=tuple(masks)), op.zero_nan_rows, sink)
    )
