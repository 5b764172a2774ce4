"""Merging views, and turning copies into views."""

from __future__ import annotations

import numpy as np

from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Dim
from tensorglass.ir.graph import Node, Value
from tensorglass.ir.types import replace_at
from tensorglass.passes import patterns
from tensorglass.passes.patterns import constant, var
from tensorglass.passes.rule import Outcome, rewrite, rule

x = var("x")


def _twice(kind: type[ops.Op], *rest: patterns.Pattern) -> patterns.Pattern:
    return patterns.node(kind, patterns.node(kind, x, *rest, op="inner"), *rest, op="outer")


@rule(ops.Reshape, ops.Broadcast, ops.Slice)
def drop_idle_view(node: Node, op: ops.View, x: Value) -> Outcome:
    reverses = isinstance(op, ops.Slice) and any(step != 1 for step in op.steps)
    return x if node.output.shape == x.shape and not reverses else None


@rewrite(_twice(ops.Reshape))
def merge_reshapes(node: Node, x: Value, inner: ops.Reshape, outer: ops.Reshape) -> Outcome:
    return tb.emit(outer, x)


@rewrite(_twice(ops.Transpose))
def merge_transposes(node: Node, x: Value, inner: ops.Transpose, outer: ops.Transpose) -> Outcome:
    return tb.transpose(x, [inner.permutation[axis] for axis in outer.permutation])


@rewrite(_twice(ops.Slice))
def merge_slices(node: Node, x: Value, inner: ops.Slice, outer: ops.Slice) -> Outcome:
    starts = tuple(a + b * step for a, b, step in zip(inner.starts, outer.starts, inner.steps, strict=True))
    if any(map(dims.is_unwieldy, starts)):
        return None
    steps = tuple(1 if n == 1 else a * b for a, b, n in zip(inner.steps, outer.steps, outer.sizes, strict=True))
    return tb.emit(ops.Slice(starts, outer.sizes, steps), x) if max(map(abs, steps), default=0) < 2**32 else None


@rewrite(_twice(ops.Pad, constant("fill")))
def merge_pads(node: Node, x: Value, fill: Value, inner: ops.Pad, outer: ops.Pad) -> Outcome:
    before = tuple(a + b for a, b in zip(inner.before, outer.before, strict=True))
    return tb.emit(ops.Pad(before, tuple(a + b for a, b in zip(inner.after, outer.after, strict=True))), x, fill)


@rule(ops.Transpose)
def transpose_ones_by_reshaping(node: Node, op: ops.Transpose, x: Value) -> Outcome:
    moved = [axis for axis in op.permutation if x.shape[axis] != 1]
    return tb.reshape(x, node.output.shape) if moved == sorted(moved) else None


@rule(ops.Gather)
def gather_by_slicing(node: Node, op: ops.Gather, x: Value, indices: Value) -> Outcome:
    length = x.shape[op.axis]
    if not indices.is_constant or indices.size == 0 or not isinstance(length, int):
        return None
    if indices.data.min() < -length or indices.data.max() >= length:
        return None
    positions = indices.data.ravel().astype(np.int64) % length
    step = int(positions[1] - positions[0]) if len(positions) > 1 else 1
    if step == 0 or (np.diff(positions) != step).any():
        return None
    return tb.reshape(tb.narrow(x, op.axis, int(positions[0]), len(positions), step), node.output.shape)


@rule(ops.Concat)
def drop_empty_parts(node: Node, op: ops.Concat, *parts: Value) -> Outcome:
    kept = [part for part in parts if part.shape[op.axis] != 0] or [parts[0]]
    return tb.concat(kept, op.axis) if len(kept) < len(parts) or len(kept) == 1 else None


@rule(ops.Slice)
def slice_one_part(node: Node, op: ops.Slice, x: Value) -> Outcome:
    """A slice that lies inside one part of a concat reads that part."""
    made = x.made_by(ops.Concat)
    if not made or op.steps[made[0].axis] != 1:
        return None
    axis = made[0].axis
    start: Dim = op.starts[axis]
    for part in made[1]:
        if dims.provably_at_most(0, start) and dims.provably_at_most(start + op.sizes[axis], part.shape[axis]):
            return tb.emit(ops.Slice(replace_at(op.starts, axis, start), op.sizes, op.steps), part)
        start -= part.shape[axis]
    return None


@rule(ops.Concat)
def extend_shorter_concat(node: Node, op: ops.Concat, *parts: Value) -> Outcome:
    """In a dense block, each concat repeats the parts of the one before. Nested, they share one buffer.

    It is for back ends to choose. A concat that starts with an input stays whole, as that input may be a KV cache.
    """
    if parts[0].producer is None:
        return None
    starts = (user.inputs for user in parts[0].uses if user.op == op and 1 < len(user.inputs) < len(parts))
    shared = max((len(start) for start in starts if tuple(start) == parts[: len(start)]), default=0)
    # The inner concat merges with its twin, whichever of the two comes first.
    return tb.emit(op, tb.emit(op, *parts[:shared]), *parts[shared:]) if shared else None


RULES = (
    drop_idle_view,
    merge_reshapes,
    merge_transposes,
    merge_slices,
    merge_pads,
    transpose_ones_by_reshaping,
    gather_by_slicing,
    drop_empty_parts,
    slice_one_part,
)
