"""The lowerings that are the same on every processor: views, copies, and the ops that deal in sizes."""

from __future__ import annotations

from typing import Any

from tensorglass.ir import dims, ops
from tensorglass.ir.layout import Layout
from tensorglass.ir.types import replace_at
from tensorglass.schedule.destinations import own_rows, slot
from tensorglass.schedule.sites import Site, lowers_anywhere
from tensorglass.schedule.steps import Assign, CheckSizes, HostCall, ReadSizes
from tensorglass.schedule.tensors import Buffer, Tensor


@lowers_anywhere(ops.Reshape, ops.Transpose, ops.Slice, ops.Broadcast)
def view(site: Site[Any], op: ops.View) -> None:
    (x,) = site.tensors
    layout = x.layout.viewed(op)
    if layout is None:
        # No strides describe this view, so copy. The copy can still go wherever the result is wanted.
        out = site.result()
        if (unviewed := out.layout.reshaped(x.shape) if out.size == x.size else None) is not None:
            site.scheduler.copy(x, out.with_layout(unviewed), "layout copy")
            return
        x = site.scheduler.in_order(x, range(x.rank))
        layout = Layout.dense(out.shape)._replace(offset=x.layout.offset)
    site.scheduler.tensors[site.node.output] = x.with_layout(layout)


@lowers_anywhere(ops.Concat)
def concat(site: Site[Any], op: ops.Concat) -> None:
    parts = site.tensors
    out = site.result(
        max(parts, key=lambda part: (part.buffer.role != "constant", dims.estimate(part.size))).layout.order
    )
    for position, part in enumerate(parts):
        site.scheduler.copy(part, slot(out, site.node, position), "concat")


@lowers_anywhere(ops.Pad)
def pad(site: Site[Any], op: ops.Pad) -> None:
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


@lowers_anywhere(ops.Pack)
def pack(site: Site[Any], op: ops.Pack) -> None:
    (x,) = site.tensors
    site.scheduler.copy(x, own_rows(site.result(x.layout.order), x.shape[: op.leading], op.rows), "batch copy")


@lowers_anywhere(ops.Unpack)
def unpack(site: Site[Any], op: ops.Unpack) -> None:
    site.scheduler.tensors[site.node.output] = own_rows(site.tensors[0], op.leading, op.rows)


@lowers_anywhere(ops.Check)
def check(site: Site[Any], op: ops.Check) -> None:
    site.scheduler.steps.append(CheckSizes(op, site.node.provenance))


@lowers_anywhere(ops.Bind)
def bind(site: Site[Any], op: ops.Bind) -> None:
    if source := site.operands[0].made_by(ops.Sizes):
        site.scheduler.steps.append(Assign(op.targets, source[0].values))
    else:
        site.scheduler.steps.append(ReadSizes(op.targets, site.tensors[0], site.node.provenance))


@lowers_anywhere(ops.Host)
def host(site: Site[Any], op: ops.Host) -> None:
    scheduler, inputs = site.scheduler, []
    for tensor in site.tensors:
        if tensor.dtype.wide is not tensor.dtype or not tensor.layout.is_row_major:
            narrow, tensor = tensor, Tensor.temporary(tensor.dtype.wide, tensor.shape)
            scheduler.copy(narrow, tensor)
        inputs.append(tensor)
    outputs = [Tensor(Buffer(type.nbytes, "host"), type.dtype, Layout.dense(type.shape)) for type in op.results]
    scheduler.tensors.update(zip(site.node.outputs, outputs, strict=True))
    scheduler.steps.append(HostCall(op, inputs, outputs, site.node.provenance))
