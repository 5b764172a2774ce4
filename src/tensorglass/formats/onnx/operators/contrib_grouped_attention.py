"""ONNX Runtime's GroupQueryAttention: rotary embeddings, a cache and causal attention in one operator."""

from __future__ import annotations

import functools
from typing import NamedTuple

from tensorglass.formats.composite.attention import attend, join_heads, rotate_leading, split_heads
from tensorglass.formats.composite.indexing import gather_at
from tensorglass.formats.composite.operands import fitting, fitting_along, flat, widen
from tensorglass.formats.composite.reductions import log_sum_exp
from tensorglass.formats.composite.sharing import once_per_graph
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.registry import contributed
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect


class _Layout(NamedTuple):
    """Where the new tokens go in the cache."""

    start: Dim | Value
    """The length of the past if they follow all of it, and else a position for each sample, as [batch, 1]."""
    positions: Value
    """Of each new token, as [batch or 1, length]."""
    ends: Value | None
    """How much of the present each sample fills, as [batch, 1], unless all fill it."""
    total: Dim
    capacity: Dim


@contributed(
    "GroupQueryAttention",
    note="Quantized caches, `sliding_window_cache`, `query_seqlens`, the norm weights and `qk_output` are refused.",
)
def group_query_attention(node: OnnxCall) -> list[Value]:
    node.refuse_inputs(k_scale=12, v_scale=13, q_norm_weight=14, k_norm_weight=15, query_seqlens=16)
    node.refuse_flags("sliding_window_cache", "qk_output")
    for name in ("k_quant_type", "v_quant_type"):
        node.choice(name, "NONE")
    q, k, v = _operands(node)
    batch, kv_heads, length, size = k.shape
    pasts = [node[3], node[4]] if node.optional(3) or node.optional(4) else []
    expect(all(past.rank == 4 for past in pasts), "the past keys and values must have 4 axes")
    pasts = [tb.assume_shape(past, (batch, kv_heads, past.shape[2], size)) for past in pasts]
    held = tb.same_size(pasts[0].shape[2], pasts[1].shape[2], "past keys and values differ in length") if pasts else 0
    layout = _layout(node, batch, held, length)

    if node.flag("do_rotary"):
        cos, sin = (_rotary_rows(node[position], layout, node.optional(9)) for position in (7, 8))
        q, k = (rotate_leading(x, cos, sin, node.flag("rotary_interleaved")) for x in (q, k))
    presents = [_append(pasts[position] if pasts else None, new, layout) for position, new in enumerate((k, v))]
    k, v = (_contents(present, layout) for present in presents)
    bias = node.optional(10)
    result = attend(
        q,
        k,
        v,
        scale=node.real("scale", 0) or None,
        softcap=node.real("softcap", 0),
        bias=bias and tb.narrow(bias, -1, 0, layout.total),
        allowed=_visible(layout, node.flag("causal", True), node.integer("local_window_size", -1)),
        zero_masked_rows=False,
    )
    y, sink = result.output, node.optional(11)
    if sink or node.integer("smooth_softmax", 0) == 1:
        # The sink is one more score in the softmax's denominator, with a value of zero.
        y *= tb.sigmoid(log_sum_exp(result.masked, [-1]) - (fitting_along(widen(sink), y, 1) if sink else 0))
    return [join_heads(tb.cast(y, q.dtype)), *presents]


def _operands(node: OnnxCall) -> list[Value]:
    heads, kv_heads = node.integer("num_heads"), node.integer("kv_num_heads")
    if not (node.optional(1) or node.optional(2)):
        return tb.split(split_heads(node[0], heads + 2 * kv_heads), 1, [heads, kv_heads, kv_heads])
    q = split_heads(node[0], heads)
    shape = (q.shape[0], q.shape[2], kv_heads * q.shape[3])
    return [q, *(split_heads(tb.assume_shape(node[position], shape), kv_heads) for position in (1, 2))]


def _layout(node: OnnxCall, batch: Dim, held: Dim, length: Dim) -> _Layout:
    last_positions, total_length = node[5], node[6]
    (total,) = tb.dims_of(total_length)
    tb.require(dims.equal(last_positions.size, batch), "seqlens_k needs an element for each of {} samples", batch)

    def is_usual() -> Dim:
        return dims.both(dims.equal(total, held + length), _all_end_at(last_positions, total))

    def is_covered() -> Dim:
        by_position = ((node.optional(7), 0), (node.optional(8), 0), (node.optional(10), -1))
        return functools.reduce(dims.both, [1, *(dims.at_most(held + length, x.shape[i]) for x, i in by_position if x)])

    # Checks of shapes alone run before those of data, so a past with spare room must not fail them as an error.
    usual = "sequences that fill the cache, with no padding"
    if tb.assume(is_covered, usual) and tb.assume(is_usual, usual):
        return _Layout(held, tb.unsqueeze(tb.iota(length) + held, 0), None, held + length, held + length)
    return _padded_layout(last_positions, total_length, batch, held, length)


@once_per_graph
def _all_end_at(last_positions: Value, total: Dim) -> Dim:
    return dims.equal(_count(~tb.equal(tb.cast(last_positions, DType.I64), total - 1)), 0)


def _count(conditions: Value) -> Dim:
    return tb.dims_of(tb.reduce("sum", tb.cast(conditions, DType.I64)), 0, dims.MAX_SIZE)[0]


@once_per_graph
def _padded_layout(last_positions: Value, total_length: Value, batch: Dim, held: Dim, length: Dim) -> _Layout:
    (total,) = tb.sizes_of(total_length)
    tb.require(dims.at_most(length, total), "total_sequence_length is {}, but there are {} new tokens", total, length)
    tb.require(
        dims.at_most(total, held + length),
        "total_sequence_length is {}, but there are only {} past and {} new tokens",
        total,
        held,
        length,
    )
    ends = tb.cast(tb.reshape(last_positions, (batch, 1)), DType.I64) + 1
    tb.require(dims.equal(_count((ends < 1) | (ends > total)), 0), "seqlens_k must be from 0 to {}", total - 1)
    start = tb.maximum(ends - length, 0)
    return _Layout(start, start + tb.iota(length), ends, total, dims.maximum(total, held))


def _rotary_rows(table: Value, layout: _Layout, given: Value | None) -> Value:
    """As [batch or 1, 1, length, pairs]."""
    expect(table.rank == 2, f"a rotary table must be a matrix, but this is {table.type}")
    positions, length = layout.positions, layout.positions.shape[1]
    if given:
        # A first prompt counts on from the first position that it is given.
        first = tb.narrow(flat(given), 0, 0, 1)
        is_first_prompt = tb.equal(tb.scalar(layout.total, DType.I64), length)
        positions = tb.where(is_first_prompt, first + positions, fitting(given, (given.shape[0], length)))
    else:
        fits = dims.at_most(layout.total, table.shape[0])
        tb.require(fits, "{} tokens are more than the {} that the rotary tables cover", layout.total, table.shape[0])
        if not isinstance(layout.start, Value):
            return tb.unsqueeze(tb.narrow(table, 0, layout.start, length), 0, 1)
    return tb.unsqueeze(tb.gather(table, positions, 0), 1)


def _append(past: Value | None, new: Value, layout: _Layout) -> Value:
    joined = tb.concat([past, new], 2) if past else new
    if not isinstance(layout.start, Value):
        return joined
    batch, heads, length, _ = new.shape
    slot, start = tb.iota(layout.capacity), tb.unsqueeze(layout.start, 1)
    is_written = slot < start + length
    source = tb.where(slot < start, slot, tb.where(is_written, slot - start + (joined.shape[2] - length), 0))
    rows = gather_at(joined, [tb.iota(batch, 0, 3), tb.iota(heads, 1, 3), source])
    return tb.where(tb.unsqueeze(is_written, -1), rows, 0)


def _contents(present: Value, layout: _Layout) -> Value:
    """Padding becomes zeros, since a weight of 0 would not hide a NaN."""
    contents = tb.narrow(present, 2, 0, layout.total)
    if layout.ends is None:
        return contents
    return tb.where(tb.iota(layout.total, 2, 4) < tb.along(layout.ends, 0, 4), contents, 0)


def _visible(layout: _Layout, causal: bool, window: int) -> Value | None:
    expect(window == -1 or (causal and window > 0), f"local_window_size can't be {window} here")
    key = tb.iota(layout.total)
    if not causal:
        return layout.ends and key < tb.along(layout.ends, 0, 4)
    query = tb.unsqueeze(layout.positions, 1, 3)
    return key <= query if window == -1 else (key <= query) & (query - key < window)
