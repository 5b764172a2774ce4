"""Views, copies, lookups, and the ops that deal in sizes."""

from __future__ import annotations

import numpy as np

from tensorglass.cpu import schedule
from tensorglass.cpu.kernels import elementwise, microkernel, product
from tensorglass.cpu.lowering.registry import Site, lowers
from tensorglass.cpu.placement import slot
from tensorglass.cpu.tensors import Buffer, Tensor
from tensorglass.ir import dims, ops
from tensorglass.ir.layout import Layout
from tensorglass.ir.types import replace_at


@lowers(ops.Reshape, ops.Transpose, ops.Slice, ops.Broadcast)
def view(site: Site, op: ops.View) -> None:
    (x,) = site.tensors
    layout = x.layout.viewed(op)
    if layout is None:
        # Strides can't say it, so copy. The copy can still go wherever the result is wanted.
        out = site.result()
        if (unviewed := out.layout.reshaped(x.shape) if out.size == x.size else None) is not None:
            site.scheduler.copy(x, out.with_layout(unviewed), "layout copy")
            return
        x = site.scheduler.in_order(x, range(x.rank))
        layout = Layout.dense(out.shape)._replace(offset=x.layout.offset)
    site.scheduler.tensors[site.node.output] = x.with_layout(layout)


@lowers(ops.Concat)
def concat(site: Site, op: ops.Concat) -> None:
    parts = site.tensors
    out = site.result(
        max(parts, key=lambda part: (part.buffer.role != "constant", dims.estimate(part.size))).layout.order
    )
    for position, part in enumerate(parts):
        site.scheduler.copy(part, slot(out, site.node, position), "concat")


@lowers(ops.Pad)
def pad(site: Site, op: ops.Pad) -> None:
    x, fill = site.tensors
    out = site.result(x.layout.order)
    site.scheduler.copy(x, slot(out, site.node, 0), "pad copy")
    layout = out.layout
    for axis in out.layout.order:
        before, size, after = op.before[axis], x.shape[axis], op.after[axis]
        origin = (0,) * x.rank
        head = layout.sliced(origin, replace_at(layout.shape, axis, before))
        tail = layout.sliced(replace_at(origin, axis, before + size), replace_at(layout.shape, axis, after))
        both = Layout.of((2, *head.shape), (tail.offset - head.offset, *head.strides), head.offset)
        for border in [both] if before == after else [head, tail]:
            if dims.product(border.shape) != 0:
                site.scheduler.copy(fill, out.with_layout(border), "pad border")
        layout = layout.sliced(replace_at(origin, axis, before), replace_at(layout.shape, axis, size))


@lowers(ops.Gather)
def gather(site: Site, op: ops.Gather) -> None:
    x, indices = site.tensors
    order: list[int] = []
    for axis in x.layout.order:
        added = range(axis, axis + indices.rank)
        order += added if axis == op.axis else [axis if axis < op.axis else axis + indices.rank - 1]
    out, rows = site.result(order), _rows_of_tied_product(site, x) if op.axis == 0 else None
    site.launch(elementwise.gather(site.target, x, indices, op.axis, out, rows))


def _rows_of_tied_product(site: Site, table: Tensor) -> Tensor | None:
    """An embedding whose transpose is also a product's weights, as [*row, column] inside those packed weights.

    Equal constants are stored once, so packing it in the same way is all that it takes.
    """
    if table.rank != 2 or not table.dtype.is_float or (data := table.array()) is None:
        return None
    for node in site.scheduler.products:
        x, weights = node.inputs[:2]
        if weights.is_constant and weights.shape == table.shape[::-1] and np.array_equal(weights.data, data.T):
            tile = microkernel.choose_tile(site.target, x.dtype, dims.product(x.shape[:-1]), table.shape[0])
            return product.constant_panels(weights.data, tile).transposed([0, 2, 3, 4, 1])
    return None


@lowers(ops.Resample)
def resample(site: Site, op: ops.Resample) -> None:
    x, *tables = site.tensors
    is_innermost = abs(dims.estimate(x.strides[op.axis])) == 1
    indices, weights = (site.scheduler.in_order(table, (1, 0)) if is_innermost else table for table in tables)
    site.launch(elementwise.resample(site.target, x, indices, weights, op.axis, site.result(x.layout.order)))


@lowers(ops.Scatter)
def scatter(site: Site, op: ops.Scatter) -> None:
    x, indices, updates = site.tensors
    out = site.result()
    site.scheduler.copy(x, out)
    site.launch(elementwise.scatter(site.target, indices, updates, op.combine, out))


@lowers(ops.Iota)
def iota(site: Site, op: ops.Iota) -> None:
    site.launch(elementwise.iota(site.target, site.result()))


@lowers(ops.Sizes)
def sizes(site: Site, op: ops.Sizes) -> None:
    site.launch(elementwise.sizes(site.target, op.values, site.result()))


@lowers(ops.Tick)
def tick(site: Site, op: ops.Tick) -> None:
    site.launch(elementwise.tick(site.target, op.repeatable, site.result()))


@lowers(ops.Check)
def check(site: Site, op: ops.Check) -> None:
    site.scheduler.steps.append(schedule.Check(op, site.node.origins))


@lowers(ops.Bind)
def bind(site: Site, op: ops.Bind) -> None:
    source = site.operands[0].made_by(ops.Sizes)
    step = schedule.Assign(op.targets, source[0].values) if source else schedule.Read(op.targets, site.tensors[0])
    site.scheduler.steps.append(step)


@lowers(ops.Host)
def host(site: Site, op: ops.Host) -> None:
    scheduler, inputs = site.scheduler, []
    for tensor in site.tensors:
        if tensor.dtype.wide is not tensor.dtype or not tensor.layout.is_row_major:
            narrow, tensor = tensor, Tensor.temporary(tensor.dtype.wide, tensor.shape)
            scheduler.copy(narrow, tensor)
        inputs.append(tensor)
    outputs = [Tensor(Buffer(type.nbytes, "host"), type.dtype, Layout.dense(type.shape)) for type in op.results]
    scheduler.tensors.update(zip(site.node.outputs, outputs, strict=True))
    scheduler.steps.append(schedule.HostCall(op, inputs, outputs, site.node.origins))
