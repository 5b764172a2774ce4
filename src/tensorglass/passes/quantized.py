"""Keeps quantized tensors narrow for as long as possible, and turns matmuls of them into integer matmuls."""

from __future__ import annotations

import numpy as np

from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.graph import Node, Value
from tensorglass.ir.types import with_rank
from tensorglass.passes import patterns
from tensorglass.passes.patterns import call, constant, operands_of, scalar, var
from tensorglass.passes.rule import Declined, Outcome, rewrite, rule

BYTES = (DType.U8, DType.I8)

codes, scale, zero = var("codes"), scalar("scale"), scalar("zero")
_real = call("dequantize", codes, scale, zero)


def _dequantize(codes: Value, scale: Value, zero: Value) -> Value:
    return tb.apply("dequantize", codes, tb.reshape(scale, ()), tb.reshape(zero, ()))


def _is_ordinary(scale: Value) -> bool:
    """Whether dequantizing by it keeps order, and quantizing by it undoes that."""
    return scale.scalar is not None and 1e-30 < scale.scalar < 1e30 and scale.dtype.bits >= 32


@rewrite(call("quantize", _real, scale, zero))
def cancel_requantization(node: Node, codes: Value, scale: Value, zero: Value) -> Outcome:
    is_exact = codes.dtype.is_integer and codes.dtype.bits <= 16 and _is_ordinary(scale)
    return tb.reshape(codes, node.output.shape) if is_exact else None


@rule(ops.Reshape, ops.Transpose, ops.Slice)
def view_codes(node: Node, op: ops.View, x: Value) -> Outcome:
    operands = operands_of(x, "dequantize")
    if not operands or operands[0].shape != x.shape:
        return None
    codes, scale, zero = operands
    if scale.size == zero.size == 1:
        return _dequantize(tb.emit(op, codes), scale, zero)
    if isinstance(op, ops.Transpose):
        return tb.apply("dequantize", *(tb.emit(op, tb.reshape(v, with_rank(v.shape, x.rank))) for v in operands))
    return None


@rewrite(patterns.node(ops.Pool, _real, op="pool", kind="max"))
def pool_codes(node: Node, pool: ops.Pool, codes: Value, scale: Value, zero: Value) -> Outcome:
    window = pool.window
    sides = zip(window.before + window.after, pool.kernel * 2, strict=True)
    meets_data = all(dims.provably_at_most(pad + 1, size) for pad, size in sides) and set(window.dilations) == {1}
    if not (codes.dtype in BYTES and _is_ordinary(scale) and (meets_data or not window.is_padded)):
        return None
    return _dequantize(tb.emit(pool, codes), scale, zero)


@rewrite(patterns.node(ops.Pad, _real, constant("fill"), op="pad"))
def pad_codes(node: Node, pad: ops.Pad, fill: Value, codes: Value, scale: Value, zero: Value) -> Outcome:
    if fill.scalar != 0 or not _is_ordinary(scale):
        return None
    return _dequantize(tb.emit(pad, codes, tb.reshape(zero, ())), scale, zero)


@rewrite(call("quantize", var("joined", lambda v: bool(v.made_by(ops.Concat) and v.sole_use)), scale, zero))
def join_codes(node: Node, joined: Value, scale: Value, zero: Value) -> Outcome:
    assert joined.producer
    if node.output.shape != joined.shape:
        return None
    return tb.emit(joined.producer.op, *(tb.apply("quantize", part, scale, zero) for part in joined.producer.inputs))


@rule(ops.MatMul, ops.Conv)
def multiply_codes(node: Node, op: ops.MatMul | ops.Conv, x: Value, w: Value) -> Outcome:
    """Scales that are the same all along the sum can be applied after it."""
    left, right = operands_of(x, "dequantize"), operands_of(w, "dequantize")
    if (
        not left
        or not right
        or not all(v.is_constant for v in right)
        or (left[0].shape, right[0].shape) != (x.shape, w.shape)
    ):
        return None
    if left[0].dtype not in BYTES or not (right[0].dtype.is_integer and right[0].dtype.bits <= 8):
        return Declined("the integer kernels take 8 bits")
    channel = 0 if isinstance(op, ops.Conv) else w.rank - 1
    per_channel = all(n == 1 or axis == channel for axis, n in enumerate(with_rank(right[1].shape, w.rank)))
    if left[1].size != 1 or left[2].size != 1 or not per_channel:
        return Declined("a scale varies along the sum")
    weights = right[0].data.astype(np.int32) - right[2].data.astype(np.int32)
    if 255 * int(sum_per_channel(op, np.abs(weights)).max(initial=0)) >= 2**31:
        return Declined("the sum might not fit in 32 bits")
    wide = x.dtype.wide
    total = tb.emit(op, tb.cast(left[0], DType.I32) - tb.cast(tb.reshape(left[2], ()), DType.I32), tb.constant(weights))
    scales = tb.cast(tb.reshape(left[1], ()), wide) * tb.along(
        tb.cast(right[1], wide), 1 if channel == 0 else -1, total.rank
    )
    return tb.cast(tb.cast(total, wide) * scales, x.dtype)


def sum_per_channel(op: ops.MatMul | ops.Conv, weights: Array) -> Array:
    """Shaped to broadcast against the matmul."""
    if isinstance(op, ops.MatMul):
        return np.asarray(weights.sum(-2, np.int64, keepdims=weights.ndim > 2))
    return np.asarray(weights.sum(tuple(range(1, weights.ndim)), np.int64, keepdims=True))[..., 0]


RULES = (cancel_requantization, view_codes, pool_codes, pad_codes, join_codes, multiply_codes)
