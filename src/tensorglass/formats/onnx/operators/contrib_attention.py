"""ONNX Runtime's attention operators with a head of keys for each head of queries, and its rotary embedding."""

from __future__ import annotations

from tensorglass.errors import UnsupportedError
from tensorglass.formats.composite.attention import Attended, attend, join_heads, split_heads
from tensorglass.formats.composite.operands import fitting, merge_axes, widen
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.operators.attention import rotated
from tensorglass.formats.onnx.registry import contributed
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect

ATTENTION_NOTE = "`do_rotary`, `past_present_share_buffer` and masks of 4 axes are refused."


@contributed("MultiHeadAttention", note="`past_sequence_length`, `cache_indirection` and the `qk` output are refused.")
def multi_head_attention(node: OnnxCall) -> list[Value]:
    node.refuse_inputs(past_sequence_length=8, cache_indirection=9)
    if node.wants(3):
        raise UnsupportedError("the output qk is not supported")
    heads = node.integer("num_heads")
    if node[0].rank == 5:
        operands = _unstacked(node[0], heads, 3)
    else:
        operands = [node[0], *(_unstacked(node[1], heads, 2) if node[1].rank == 5 else (node[1], node[2]))]
    if bias := node.optional(3):
        widths = [x.shape[-1] * (heads if x.rank == 4 else 1) for x in operands]
        # Keys and values that come split into heads are from a cache, and have had their bias.
        operands = [x if x.rank == 4 else x + b for x, b in zip(operands, tb.split(bias, 0, widths), strict=True)]
    q = split_heads(operands[0], heads)
    k, v = (x if x.rank == 4 else split_heads(x, heads) for x in operands[1:])
    held: Dim = 0
    if node.optional(6) or node.optional(7):
        k, v, held = tb.concat([node[6], k], 2), tb.concat([node[7], v], 2), node[6].shape[2]
    result = _attend(node, q, k, v, held, mask=node.optional(4), bias=node.optional(5))
    return [join_heads(tb.cast(result.output, q.dtype)), k, v]


def _unstacked(packed: Value, heads: int, count: int) -> list[Value]:
    packed = tb.assume_shape(packed, (*packed.shape[:2], heads, count, packed.shape[4]))
    return [merge_axes(tb.index_axis(packed, 3, position), 2) for position in range(count)]


@contributed("Attention", note=ATTENTION_NOTE)
def attention(node: OnnxCall) -> list[Value | None]:
    projected = tb.matmul(node[0], node[1])
    if bias := node.optional(2):
        projected += fitting(bias, projected.shape)
    return self_attention(node, projected, mask=node.optional(3), past=node.optional(4), bias=node.optional(5))


def self_attention(
    node: OnnxCall, projected: Value, mask: Value | None, past: Value | None, bias: Value | None = None
) -> list[Value | None]:
    """`projected` holds the queries, the keys and the values side by side."""
    node.refuse_flags("do_rotary", "past_present_share_buffer")
    widths = node.integers("qkv_hidden_sizes", ()) or [projected.shape[-1] // 3] * 3
    expect(len(widths) == 3, f"qkv_hidden_sizes must have 3 elements, not {len(widths)}")
    q, k, v = (split_heads(x, node.integer("num_heads")) for x in tb.split(projected, -1, widths))
    present = tb.stack([k, v], 0) if past or node.wants(1) else None
    held: Dim = 0
    if present and past:
        present, held = tb.concat([past, present], 3), past.shape[3]
        k, v = (tb.index_axis(present, 0, position) for position in (0, 1))
    result = _attend(node, q, k, v, held, mask, bias)
    return [join_heads(tb.cast(result.output, q.dtype)), present]


def _attend(
    node: OnnxCall, q: Value, k: Value, v: Value, held: Dim, mask: Value | None, bias: Value | None
) -> Attended:
    """Padding costs a finite penalty, so a query with nothing but padding attends to all of it."""
    batch, _, length, _ = q.shape
    keys, allowed = k.shape[2], None
    if mask:
        penalty = tb.where(
            _unpadded(mask, batch, keys), tb.scalar(0, q.dtype.wide), node.real("mask_filter_value", -1e4)
        )
        bias = widen(bias) + penalty if bias else penalty
    if node.flag("unidirectional"):
        query = tb.iota(length, 0, 2)
        allowed = tb.iota(keys) <= query + held
        if keys != held + length:  # ONNX Runtime masks nothing for the last query, however many keys there are
            allowed |= tb.equal(query, length - 1)
    return attend(q, k, v, scale=node.real("scale", 0) or None, bias=bias, allowed=allowed, zero_masked_rows=False)


def _unpadded(mask: Value, batch: Dim, keys: Dim) -> Value:
    if mask.rank in (2, 3):
        return tb.unsqueeze(mask, *range(1, 5 - mask.rank)) > 0
    if mask.rank != 1:
        raise UnsupportedError(f"a mask of {mask.rank} axes is not supported")
    has_starts = dims.equal(mask.size, 2 * batch)
    # The longest form also holds offsets into packed sequences, which padded sequences don't need.
    fits = dims.either(has_starts, dims.either(dims.equal(mask.size, batch), dims.equal(mask.size, 3 * batch + 2)))
    tb.require(fits, "a mask of {} must hold the ends of {} samples, and may then hold their starts", mask.shape, batch)
    used = tb.narrow(tb.cast(mask, DType.I64), 0, 0, batch + batch * has_starts)
    bounds = tb.reshape(tb.pad_axis(used, 0, 0, 2 * batch - used.size), (2, batch, 1, 1, 1))
    key = tb.iota(keys)
    return (key < tb.index_axis(bounds, 0, 0)) & (key >= tb.index_axis(bounds, 0, 1))


@contributed(
    "RotaryEmbedding",
    note="`is_packed_batching`, and a `scale` other than 1, are refused. As in ONNX Runtime, a table that is wider "
    "than `rotary_embedding_dim` needs is read as if its rows were that narrow.",
)
def rotary_embedding(node: OnnxCall) -> Value:
    if node.real("scale", 1) != 1:
        raise UnsupportedError(f"scale={node.real('scale')} is not supported")
    (x, pairs), positions = _rotary_heads(node), node[1]
    batch, _, length, size = x.shape
    if positions.rank < 2:
        positions = tb.reshape(positions, (1, 1)) + tb.iota(length)
    positions = tb.unsqueeze(fitting(positions, (batch, length)), 1)

    def rows(table: Value) -> Value:
        count = table.shape[0]
        if table.rank == 2 and (width := table.shape[1]) != pairs:
            fits = dims.either(dims.equal(width, pairs), dims.equal(width, size // 2))
            tb.require(
                dims.both(fits, dims.at_most(pairs, width)), "the table {} can't turn {} pairs", table.shape, pairs
            )
            table = tb.reshape(tb.narrow(merge_axes(table, 0), 0, 0, count * pairs), (count, pairs))
        return tb.gather(tb.assume_shape(table, (count, pairs)), positions, 0)

    return rotated(node, x, rows(node[2]), rows(node[3]))


@contributed("MRotaryEmbedding", note="`is_packed_batching` is refused.")
def multimodal_rotary_embedding(node: OnnxCall) -> Value:
    """Each pair turns by one of a token's three positions: in time, in height or in width."""
    (x, pairs), sections, layout = _rotary_heads(node), node.integers("mrope_section"), node.integer("mrope_layout", 0)
    expect(len(sections) == 3 and min(sections) >= 0, f"mrope_section must be 3 sizes, not {list(sections)}")
    expect(layout in (0, 1), f"mrope_layout must be 0 or 1, not {layout}")
    tb.require(dims.equal(sum(sections), pairs), "the sections {} must add up to {}", sections, pairs)
    pair, (time, height, width) = tb.iota(pairs), sections
    if layout == 0:
        by_height, by_width = pair >= time, pair >= time + height
    else:
        by_height, by_width = (tb.equal(pair % 3, n) & (pair < 3 * count) for n, count in ((1, height), (2, width)))
    positions = tb.unsqueeze(tb.assume_shape(node[1], (3, x.shape[0], x.shape[2])), 2)

    def rows(table: Value) -> Value:
        found = tb.gather(tb.assume_shape(table, (table.shape[0], pairs)), positions, 0)
        t, h, w = (tb.index_axis(found, 0, stream) for stream in range(3))
        return tb.where(by_width, w, tb.where(by_height, h, t)) * node.real("scale", 1)

    return rotated(node, x, rows(node[2]), rows(node[3]))


def _rotary_heads(node: OnnxCall) -> tuple[Value, Dim]:
    """The input as [batch, heads, length, size], and how many pairs of each head turn."""
    node.refuse_flags("is_packed_batching")
    x, width = node[0], node.integer("rotary_embedding_dim", 0)
    if x.rank != 4:
        x = split_heads(x, node.integer("num_heads") if width else dims.floordiv(x.shape[-1], 2 * node[2].shape[-1]))
    return x, (width or x.shape[3]) // 2
