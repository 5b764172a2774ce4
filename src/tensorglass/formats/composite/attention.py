"""Scaled dot-product attention and rotary embeddings."""

from __future__ import annotations

import math
from typing import NamedTuple

from tensorglass.formats.composite.operands import fitting, merge_axes, split_axis, widen
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect


class Attended(NamedTuple):
    """The result and the stages before it, in the wide type. Those that nobody reads are dead code."""

    output: Value
    scores: Value
    capped: Value
    masked: Value
    weights: Value


def attend(
    q: Value,
    k: Value,
    v: Value,
    scale: float | None = None,
    softcap: float = 0,
    bias: Value | None = None,
    allowed: Value | None = None,
    softmax_dtype: DType | None = None,
    zero_masked_rows: bool = True,
    masks_by_adding: bool = False,
) -> Attended:
    """Operands are [batch, heads, length, size], and several query heads may share a head of keys and values.

    `bias` is added to the scores, and only keys that are `allowed` take part. A query that is left with no key
    gives zeros; a caller who knows that there is none turns `zero_masked_rows` off. With `masks_by_adding`, a key
    is masked by adding -inf to its score, so that a NaN there still shows.
    """
    expect(q.rank == k.rank == v.rank == 4, f"can't attend with {q.type}, {k.type} and {v.type}")
    details = ("can't attend with the shapes {}, {} and {}", q.shape, k.shape, v.shape)
    batch = tb.same_size(q.shape[0], tb.same_size(k.shape[0], v.shape[0], *details), *details)
    heads, kv_heads = q.shape[1], tb.same_size(k.shape[1], v.shape[1], *details)
    q = tb.assume_shape(widen(q), (batch, *q.shape[1:]))
    k, v = (tb.assume_shape(tb.cast(x, q.dtype), (batch, kv_heads, *x.shape[2:])) for x in (k, v))
    shape = (*q.shape[:3], k.shape[2])

    def grouped(x: Value) -> Value:
        if heads == kv_heads or x.rank < 3:
            return x
        if x.shape[-3] in (1, kv_heads):
            return tb.unsqueeze(x, -3)
        return split_axis(tb.broadcast_to(x, (*x.shape[:-3], heads, *x.shape[-2:])), -3, kv_heads)

    factor = 1 / tb.sqrt(tb.scalar(q.shape[3], q.dtype)) if scale is None else scale
    queries = q if heads == kv_heads else split_axis(q, 1, kv_heads)
    scores = tb.matmul(queries, tb.swap_last_axes(grouped(k))) * factor
    capped = tb.tanh(scores / softcap) * softcap if softcap > 0 else scores
    bias, allowed = (x and grouped(fitting(x, shape)) for x in (bias and tb.cast(bias, q.dtype), allowed))
    penalty = _mask(bias or tb.scalar(0, q.dtype), allowed)
    masked = capped + penalty if allowed and masks_by_adding else _mask(capped + bias if bias else capped, allowed)
    weights = tb.cast(tb.softmax(tb.cast(masked, (softmax_dtype or q.dtype).wide), -1), q.dtype)
    output = tb.matmul(weights, grouped(v))
    if zero_masked_rows and (bias or allowed):
        # Such rows are found from the masks, so NaN from the operands still shows. They are zeroed after the
        # matmul, so that the softmax and the matmul can still fuse.
        blind = tb.equal(tb.reduce("max", penalty, range(penalty.rank)[-1:]), -math.inf)
        output, weights = tb.where(blind, 0, output), tb.where(blind, 0, weights)
    stages = (output, scores, capped, masked, weights)
    return Attended(*(x if heads == kv_heads else tb.reshape(x, (*shape[:3], x.shape[-1])) for x in stages))


def _mask(scores: Value, allowed: Value | None) -> Value:
    return tb.where(allowed, scores, -math.inf) if allowed else scores


def rotate(x: Value, cos: Value, sin: Value, interleaved: bool) -> Value:
    """Turn pairs from the last axis: neighbours if `interleaved`, and else one from each half."""
    half = dims.floordiv(x.shape[-1], 2)
    axis = -1 if interleaved else -2
    pairs = tb.reshape(x, x.shape[:-1] + ((half, 2) if interleaved else (2, half)))
    cos, sin = (fitting(tb.unsqueeze(tb.assume_shape(t, (*t.shape[:-1], half)), axis), pairs.shape) for t in (cos, sin))
    signs = tb.along(tb.constant([-1, 1], x.dtype), axis, pairs.rank)
    return merge_axes(pairs * cos + tb.flip(pairs, axis) * (sin * signs), -2)


def rotate_leading(x: Value, cos: Value, sin: Value, interleaved: bool) -> Value:
    """Turn as many pairs as the tables have columns, and leave the rest of the last axis."""
    width = 2 * cos.shape[-1]
    turned, rest = tb.split(x, -1, [width, x.shape[-1] - width])
    y = tb.assume_shape(rotate(turned, cos, sin, interleaved), turned.shape)
    return y if rest.size == 0 else tb.concat([y, rest], -1)


def split_heads(x: Value, heads: Dim) -> Value:
    """From [batch, length, heads * size] to [batch, heads, length, size]."""
    expect(x.rank == 3, f"expected 3 axes, but got {x.type}")
    return tb.move_axis(split_axis(x, 2, heads), 2, 1)


def join_heads(x: Value) -> Value:
    return merge_axes(tb.move_axis(x, 1, 2), 2)
