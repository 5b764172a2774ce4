"""Lookups by index."""

from __future__ import annotations

from tensorglass.backends.cpu.kernels import elementwise, matmul, microkernel
from tensorglass.backends.cpu.lowering.table import Site, lowers
from tensorglass.ir import dims, ops
from tensorglass.ir.graph import Node
from tensorglass.ir.layout import gathered_order
from tensorglass.schedule.tensors import Tensor


@lowers(ops.Gather)
def gather(site: Site, op: ops.Gather) -> None:
    x, indices = site.tensors
    order = gathered_order(x.layout.order, op.axis, indices.rank)
    tied = site.scheduler.tied_matmuls.get(site.node)
    rows = _rows_of_tied_matmul(site, tied) if tied else None
    site.launch(elementwise.gather(site.target, x, indices, op.axis, site.result(order), rows))


def _rows_of_tied_matmul(site: Site, node: Node) -> Tensor:
    """The embedding as [*row, column] inside the matmul's packed weights.

    Equal constants are stored once, so packing it in the same way is all that it takes.
    """
    x, weights = node.inputs[:2]
    rows, matrix = dims.product(x.shape[:-1]), matmul.narrowed(weights.data)
    tile = microkernel.choose_tile(site.target, x.dtype, rows, weights.shape[1], weights=matrix)
    return matmul.constant_panels(matrix, tile).transposed([0, 2, 3, 4, 1])


@lowers(ops.Resample)
def resample(site: Site, op: ops.Resample) -> None:
    x, *tables = site.tensors
    is_innermost = abs(dims.estimate(x.strides[op.axis])) == 1
    indices, weights = (site.scheduler.in_order(table, (1, 0)) if is_innermost else table for table in tables)
    site.launch(elementwise.resample(site.target, op, x, indices, weights, site.result(x.layout.order)))


@lowers(ops.Scatter)
def scatter(site: Site, op: ops.Scatter) -> None:
    x, indices, updates = site.tensors
    out = site.result()
    site.scheduler.copy(x, out)
    site.launch(elementwise.scatter(site.target, indices, updates, op.combine, out))
