"""Attention and rotary embeddings."""

from __future__ import annotations

import functools
import math

from tensorglass.errors import ModelError
from tensorglass.formats.composite.attention import attend, join_heads, rotate_leading, split_heads
from tensorglass.formats.composite.operands import widen
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.registry import operator
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect


@operator("Attention")
def attention(node: OnnxCall) -> tuple[Value, ...]:
    q = _split_heads(node, node[0], "q_num_heads")
    k, v = (_split_heads(node, node[position], "kv_num_heads") for position in (1, 2))
    has_past, lengths = any(node.optional(position) for position in (4, 5)), node.optional(6)
    if has_past and lengths:
        raise ModelError("nonpad_kv_seqlen can't be used with past_key and past_value")
    if has_past:
        k, v = tb.concat([node[4], k], 2), tb.concat([node[5], v], 2)
    mode = node.integer("qk_matmul_output_mode", 0)
    if mode not in range(4):
        raise ModelError(f"qk_matmul_output_mode must be from 0 to 3, not {mode}")

    conditions = _position_conditions(node, q, k, past=node[4].shape[2] if has_past else 0)
    mask = node.optional(3)
    mask = _pad_mask(mask, k.shape[2]) if mask and node.opset >= 24 else mask
    if mask and mask.dtype is DType.BOOL:
        conditions.append(mask)
    result = attend(
        q,
        k,
        v,
        scale=node.real("scale") if node.has("scale") else None,
        softcap=node.real("softcap", 0),
        bias=mask if mask and mask.dtype is not DType.BOOL else None,
        allowed=functools.reduce(Value.__and__, conditions) if conditions else None,
        softmax_dtype=node.dtype("softmax_precision", q.dtype),
        masks_by_adding=True,
        zero_masked_rows=bool(mask or lengths) or node.integer("left_window_size", -1) >= 0,
    )
    stage = (result.scores, result.capped, result.masked, result.weights)[mode]
    y = tb.cast(result.output, q.dtype)
    return y if node[0].rank == 4 else join_heads(y), k, v, tb.cast(stage, q.dtype)


def _position_conditions(node: OnnxCall, q: Value, k: Value, past: Dim) -> list[Value]:
    """Which keys a query may see, by causality, the window and the padding."""
    key, query = tb.iota(k.shape[2]), tb.iota(q.shape[2], 0, 2)
    conditions = []
    if lengths := node.optional(6):
        lengths = tb.along(lengths, 0, 4)
        conditions.append(key < lengths)
        query += lengths - q.shape[2]
    elif past != 0:
        query += past
    left, right = node.integer("left_window_size", -1), node.integer("right_window_size", -1)
    if min(left, right) < -1:
        raise ModelError(f"a window's size must be at least -1, not {min(left, right)}")
    if left >= 0:
        conditions.append(query - key <= left)
    if node.flag("is_causal"):
        conditions.append(key <= query)
    elif right >= 0:
        conditions.append(key - query <= right)
    return conditions


def _pad_mask(mask: Value, keys: Dim) -> Value:
    """Keys past the end of a short mask are hidden."""
    if mask.rank == 0:
        return mask
    tb.require(dims.at_most(mask.shape[-1], keys), "the mask {} is longer than the {} keys", mask.shape, keys)
    if mask.dtype is DType.BOOL:
        return tb.pad_axis(mask, -1, 0, keys - mask.shape[-1], fill=False)
    return tb.pad_axis(widen(mask), -1, 0, keys - mask.shape[-1], fill=-math.inf)


@operator("RotaryEmbedding")
def rotary_embedding(node: OnnxCall) -> Value:
    x, tables = _split_heads(node, node[0], "num_heads"), [node[1], node[2]]
    if positions := node.optional(3):
        tables = [tb.gather(table, positions, 0) for table in tables]
    expect(all(table.rank == 3 for table in tables), "cos and sin need a row for each token of each sample")
    width = node.integer("rotary_embedding_dim", 0) or x.shape[3]
    tb.require(dims.equal(width % 2, 0), "can't rotate {} elements in pairs", width)
    cos, sin = (tb.unsqueeze(tb.assume_shape(table, (*table.shape[:2], width // 2)), 1) for table in tables)
    return rotated(node, x, cos, sin)


def rotated(node: OnnxCall, heads: Value, cos: Value, sin: Value) -> Value:
    """The result has the shape of the node's first input, which may not have been split into heads."""
    y = rotate_leading(heads, cos, sin, node.flag("interleaved"))
    return tb.assume_shape(y if node[0].rank == 4 else join_heads(y), node[0].shape)


def _split_heads(node: OnnxCall, x: Value, attribute: str) -> Value:
    """As [batch, heads, length, size]."""
    expect(x.rank in (3, 4), f"expected 3 or 4 axes, but got {x.type}")
    return x if x.rank == 4 else split_heads(x, node.integer(attribute))
