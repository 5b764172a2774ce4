"""Scalar regions and reductions."""

from __future__ import annotations

from tensorglass.backends.cpu.kernels import elementwise, reductions, selection
from tensorglass.backends.cpu.kernels.matmul import windows
from tensorglass.backends.cpu.lowering.table import Site, lowers
from tensorglass.ir import ops
from tensorglass.ir.dims import Shape
from tensorglass.ir.layout import Layout
from tensorglass.ir.types import common_shape
from tensorglass.schedule.formulas import Formula, Sink
from tensorglass.schedule.tensors import Tensor


@lowers(ops.Pointwise)
def pointwise(site: Site, op: ops.Pointwise) -> None:
    if site.pass_on_widening():
        return
    out = site.result(site.order(site.node.output.shape))
    formula = site.scheduler.formula(op.region, site.operands, out.shape, out.layout.order)
    site.launch(elementwise.pointwise(site.target, formula, out))


@lowers(ops.Reduce, ops.Softmax, ops.Norm)
def over_axes(site: Site, op: ops.Reduce | ops.Softmax | ops.Norm) -> None:
    shape = common_shape(*(value.shape for value in site.operands))
    order = site.order(shape)
    source, sink = site.source(shape, order), site.sink(order)
    if isinstance(op, ops.Reduce):
        site.launch(reductions.reduce(site.target, op.kind, op.axes, source, _stretched(sink, shape)))
    elif isinstance(op, ops.Softmax):
        site.launch(reductions.softmax(site.target, op, source, sink))
    else:
        site.launch(reductions.norm(site.target, op, source, sink))


@lowers(ops.Pool)
def pool(site: Site, op: ops.Pool) -> None:
    """A reduction over a view of the windows."""
    assert not op.window.is_padded
    shape = common_shape(*(value.shape for value in site.operands))
    order = site.order(shape)
    (region, operands), sink = site.source(shape, order), site.sink(order)
    positions = sink.tensor.shape[2:]
    viewed = tuple(windows(x, positions, op.kernel, op.window.strides, op.window.dilations) for x in operands)
    sink, axes = _stretched(sink, (*sink.tensor.shape, *op.kernel)), range(len(shape), len(shape) + len(op.kernel))
    site.launch(reductions.reduce(site.target, op.kind, axes, Formula(region, viewed), sink, is_pool=True))


def _stretched(sink: Sink, shape: Shape) -> Sink:
    """With stride 0 along the reduced axes, which it has with size 1 or lacks at the end."""

    def stretch(tensor: Tensor) -> Tensor:
        return tensor.with_layout(
            Layout.of(shape, tensor.strides + (0,) * (len(shape) - tensor.rank), tensor.layout.offset)
        )

    return sink.map(stretch)


@lowers(ops.Cumulative)
def cumulative(site: Site, op: ops.Cumulative) -> None:
    (x,) = site.tensors
    site.launch(reductions.cumulative(site.target, op, x, site.result(x.layout.order)))


@lowers(ops.TopIndices)
def top_indices(site: Site, op: ops.TopIndices) -> None:
    site.launch(selection.top_indices(site.target, op, site.tensors[0], site.result()))
