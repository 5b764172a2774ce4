"""Matmuls and attention."""

from __future__ import annotations

from tensorglass.formats.composite import (
    attention,
)
from tensorglass.formats.composite.einsum import einsum
from tensorglass.formats.composite.operands import fitting, merge_axes
from tensorglass.formats.coreml.operators.arguments import alike, expect_rank
from tensorglass.formats.coreml.registry import operation
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value


@operation("linear")
def linear(x: Value, weight: Value, bias: Value | None = None) -> Value:
    expect_rank(weight, 2, 2)
    y = tb.matmul(x, tb.swap_last_axes(alike(weight, x)))
    return y if bias is None else y + fitting(alike(bias, y), y.shape)


@operation("matmul")
def matmul(x: Value, y: Value, transpose_x: bool = False, transpose_y: bool = False) -> Value:
    """Where the types differ, one operand is a weight, and the result has the type of the other."""
    if x.dtype is not y.dtype:
        dtype = y.dtype if tb.try_evaluate(x) is not None else x.dtype
        x, y = tb.cast(x, dtype), tb.cast(y, dtype)
    left = tb.swap_last_axes(x) if transpose_x and x.rank > 1 else x
    return tb.matmul(left, tb.swap_last_axes(y) if transpose_y and y.rank > 1 else y)


@operation("einsum")
def einsum_(values: list[Value], equation: str) -> Value:
    return einsum(equation, values)


@operation("scaled_dot_product_attention")
def scaled_dot_product_attention(query: Value, key: Value, value: Value, attn_mask: Value | None = None) -> Value:
    expect_rank(query, 3)
    leading = query.shape[:-2]

    def in_heads(x: Value) -> Value:
        if query.rank > 4 and x.rank > 3:
            return merge_axes(tb.broadcast_to(x, (*leading[:-1], *x.shape[-3:])), 0, query.rank - 3)
        return tb.unsqueeze(x, 1) if query.rank == x.rank == 3 else x

    mask = attn_mask and in_heads(attn_mask)
    bias, allowed = (None, mask) if mask and mask.dtype is DType.BOOL else (mask, None)
    y = attention.attend(in_heads(query), in_heads(key), in_heads(value), bias=bias, allowed=allowed).output
    return tb.reshape(tb.cast(y, query.dtype), (*leading, *y.shape[-2:]))
