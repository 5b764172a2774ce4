"""ONNX Runtime's norms, and the sums that it fuses into them."""

from __future__ import annotations

from collections.abc import Callable

from tensorglass.formats.composite import norms
from tensorglass.formats.composite.operands import fitting, widen
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.registry import contributed
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect

_EPSILON = 1e-12


@contributed("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def skip_layer_normalization(node: OnnxCall) -> list[Value | None]:
    centered, epsilon = node.op_type == "SkipLayerNormalization", node.real("epsilon", _EPSILON)
    beta, bias = (node.optional(3), node.optional(4)) if centered else (None, node.optional(3))
    total = _plus(_plus(node[0], node[1]), bias)
    y = _plus(tb.norm(total, [-1], epsilon, centered) * fitting(node[2], total.shape), beta)
    if not (node.wants(1) or node.wants(2)):
        return [y, None, None, total]
    return [y, *(tb.cast(s, DType.F32) for s in norms.statistics(total, range(-1, 0), epsilon, centered)), total]


@contributed("EmbedLayerNormalization")
def embed_layer_normalization(node: OnnxCall) -> list[Value]:
    return embed_and_normalize(node, node.optional(8), lambda _, stored: stored)


def embed_and_normalize(node: OnnxCall, positions: Value | None, real: Callable[[int, Value], Value]) -> list[Value]:
    """`real` takes an input's position and elements of that input, and dequantizes them if they are quantized."""
    words, segments, mask = node[0], node.optional(1), node.optional(7)
    expect(words.rank == 2, f"the ids must be a matrix, but they are {words.type}")
    places = tb.gather(node[3], positions, 0) if positions else tb.narrow(node[3], 0, 0, words.shape[1])
    total = _plus(real(2, tb.gather(node[2], words, 0)), real(3, places))
    total = _plus(total, segments and real(4, tb.gather(node[4], segments, 0)))
    y = tb.norm(total, [-1], node.real("epsilon", _EPSILON), centered=True) * fitting(real(5, node[5]), total.shape)
    if mask:
        lengths = tb.reduce("sum", tb.cast(tb.equal(tb.assume_shape(mask, words.shape), 1), DType.I32), [1], keep=False)
    else:
        lengths = tb.full(words.shape[:1], 0, DType.I32)
    return [_plus(y, real(6, node[6])), lengths, total]


@contributed("GroupNorm")
def group_norm(node: OnnxCall) -> Value:
    activation, channels = node.integer("activation"), -1 if node.flag("channels_last", True) else 1
    expect(activation in (0, 1), f"activation must be 0 or 1, not {activation}")
    x = tb.move_axis(widen(node[0]), channels, 1)
    y = norms.group_norm(x, node.integer("groups"), node.real("epsilon", 1e-5))
    y = norms.affine_per_channel(y, *(tb.cast(node[position], x.dtype) for position in (1, 2)))
    return tb.cast(tb.move_axis(y * tb.sigmoid(y) if activation else y, 1, channels), node[0].dtype)


def _plus(x: Value, term: Value | None) -> Value:
    return tb.assume_shape(x + fitting(term, x.shape), x.shape) if term else x
