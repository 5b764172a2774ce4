"""Views, and the ops that copy elements to new places."""

from __future__ import annotations

from tensorglass.formats.onnx.editing.graph import OnnxValue
from tensorglass.formats.onnx.writer.scope import OnnxWriter, spelling
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Dim
from tensorglass.ir.graph import Value
from tensorglass.ir.types import with_rank


@spelling(ops.Reshape)
def reshape(scope: OnnxWriter, op: ops.Reshape, x: Value) -> OnnxValue:
    return scope.reshape(scope[x], op.shape)


@spelling(ops.Transpose)
def transpose(scope: OnnxWriter, op: ops.Transpose, x: Value) -> OnnxValue:
    return scope.compute("Transpose", scope[x], perm=op.permutation) if x.rank > 1 else scope[x]


@spelling(ops.Broadcast)
def broadcast(scope: OnnxWriter, op: ops.Broadcast, x: Value) -> OnnxValue:
    pairs = zip(with_rank(x.shape, len(op.shape)), op.shape, strict=True)
    sizes = [1 if old == new and not isinstance(new, int) else new for old, new in pairs]
    return scope.compute("Expand", scope[x], scope.sizes.vector(sizes))


@spelling(ops.Slice)
def slice_(scope: OnnxWriter, op: ops.Slice, x: Value) -> OnnxValue:
    """An axis is left whole if a check says that the slice covers it, since cropping it would hide a mismatch."""
    spans = enumerate(zip(x.shape, op.starts, op.sizes, op.steps, strict=True))
    rows = [(*_ends(n, start, size, step), axis, step) for axis, (n, start, size, step) in spans
            if (start, step) != (0, 1) or (size != n and dims.equal(n, size) not in scope.checked)]  # fmt: skip
    if not rows:
        return scope[x] if op.sizes == x.shape else scope.compute("Identity", scope[x])
    return scope.compute("Slice", scope[x], *map(scope.sizes.vector, zip(*rows, strict=True)))


def _ends(length: Dim, start: Dim, size: Dim, step: int) -> tuple[Dim, Dim]:
    """The slice's start and end, counted from the end of the axis where that makes them constants."""
    end = start + size * step
    if step < 0:
        # Only a position counted from the end can lie before the first element.
        is_empty = dims.equal(size, 0) if dims.bounds(start)[0] < 0 else 0
        return dims.select(is_empty, 0, start), dims.select(is_empty, 0, end - length)

    def simplest(position: Dim) -> Dim:
        back = position - length
        if isinstance(position, int) or not isinstance(back, int):
            return position
        return back if back < 0 else dims.INT64_MAX

    return simplest(start), simplest(end)


@spelling(ops.Concat)
def concat(scope: OnnxWriter, op: ops.Concat, *parts: Value) -> OnnxValue:
    return scope.compute("Concat", *(scope[part] for part in parts), axis=op.axis)


@spelling(ops.Pad)
def pad(scope: OnnxWriter, op: ops.Pad, x: Value, fill: Value) -> OnnxValue:
    return scope.compute("Pad", scope[x], scope.sizes.vector(op.before + op.after), scope[fill]) if x.rank else scope[x]


@spelling(ops.Gather)
def gather(scope: OnnxWriter, op: ops.Gather, x: Value, indices: Value) -> OnnxValue:
    return scope.compute("Gather", scope[x], scope[indices], axis=op.axis)


@spelling(ops.Scatter)
def scatter(scope: OnnxWriter, op: ops.Scatter, x: Value, indices: Value, updates: Value) -> OnnxValue:
    if op.combine is None and x.rank > 1:
        return scope.compute("ScatterND", scope[x], scope.reshape(scope[indices], (indices.size, 1)), scope[updates])
    # ONNX Runtime's ScatterND shares rows among threads, which race where an index repeats.
    places = scope.reshape(scope[indices], (indices.size, *(1,) * (x.rank - 1)))
    places = scope.call("Expand", places, scope.sizes.vector(updates.shape)) if x.rank > 1 else places
    wide = x.dtype.wide if x.dtype.is_float else x.dtype
    target, rows = (scope.cast(scope[value], wide) for value in (x, updates))
    return scope.cast(scope.compute("ScatterElements", target, places, rows, reduction=op.combine), x.dtype)
