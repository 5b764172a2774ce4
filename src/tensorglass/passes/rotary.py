"""Finds rotary position embeddings in the form that transformers writes, which takes three kernels for one's work."""

from __future__ import annotations

from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.graph import Node, Value
from tensorglass.passes import patterns
from tensorglass.passes.patterns import call, var
from tensorglass.passes.rule import Outcome, rewrite

x = var("x")
_high, _low = (patterns.node(ops.Slice, x, op=name) for name in ("high", "low"))
_rotated = patterns.node(ops.Concat, call("neg", _high), _low)


@rewrite(x * var("cos") + _rotated * var("sin"))
def rotate_by_flipping(node: Node, x: Value, cos: Value, sin: Value, high: ops.Slice, low: ops.Slice) -> Outcome:
    """With the last axis split in two, the swapped halves are a view."""
    *outer, width = x.shape
    origin, half = (0,) * len(outer), dims.floordiv(width, 2)
    halves = [ops.Slice((*origin, start), (*outer, half), (1,) * x.rank) for start in (0, half)]
    is_whole = node.output.shape == x.shape and cos.shape[-1:] == sin.shape[-1:] == (width,) == (2 * half,)
    if [low, high] != halves or not is_whole or not x.dtype.is_float:
        return None
    pairs, cos, sin = (tb.reshape(value, (*value.shape[:-1], 2, half)) for value in (x, cos, sin))
    return tb.reshape(pairs * cos + tb.flip(pairs, -2) * (sin * tb.constant([[-1], [1]], x.dtype)), x.shape)
