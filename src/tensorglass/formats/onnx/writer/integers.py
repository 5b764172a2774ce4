"""Finds the 8-bit tensor and the zero point behind an operand of an int32 matmul or convolution."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensorglass.formats.onnx.editing.graph import OnnxValue
from tensorglass.formats.onnx.writer.scope import OnnxWriter
from tensorglass.formats.patterns import operands_of
from tensorglass.ir import ops
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import with_rank


class Centred(NamedTuple):
    stored: OnnxValue
    zero: OnnxValue
    """A scalar, or a vector along the channels."""


def centred(scope: OnnxWriter, value: Value, channel_axis: int | None) -> Centred | None:
    """`value` as `stored - zero`, where the zero point may vary along `channel_axis` alone."""
    if value.dtype is not DType.I32:
        return None
    if value.is_constant:
        return _centred_constant(scope, value.data, channel_axis)
    if stored := _uncast(value):
        return Centred(scope[stored], scope.constant(0, stored.dtype))
    if (node := value.producer) is None:
        return None
    if isinstance(node.op, ops.Reshape | ops.Transpose):
        if not (inner := centred(scope, node.inputs[0], None)):
            return None
        if isinstance(node.op, ops.Reshape):
            return inner._replace(stored=scope.reshape(inner.stored, value.shape))
        return inner._replace(stored=scope.call("Transpose", inner.stored, perm=node.op.permutation))
    if node.op.name not in ("add", "sub"):
        return None
    whole, offset = node.inputs
    stored = _uncast(whole)
    if whole.is_constant and node.op.name == "sub" and (narrow := _uncast(offset)):
        stored = Value.constant(whole.data.astype(narrow.dtype.numpy)) if _holds(narrow.dtype, whole.data) else None
    varies = {axis for axis, size in enumerate(with_rank(offset.shape, value.rank)) if size != 1}
    if not stored or stored.shape != value.shape or not varies <= {channel_axis}:
        return None
    if offset.is_constant:
        zeros = offset.data if node.op.name == "sub" else -offset.data
        return Centred(scope[stored], _zero(scope, zeros, stored.dtype)) if _holds(stored.dtype, zeros) else None
    zero = _uncast(offset)
    if node.op.name == "sub" and zero and zero.dtype is stored.dtype:
        return Centred(scope[stored], scope.reshape(scope[zero], (zero.size,) if varies else ()))
    return None


def _uncast(value: Value) -> Value | None:
    (source,) = operands_of(value, "cast") or [value]
    return source if source.dtype in (DType.I8, DType.U8) else None


def _holds(dtype: DType, data: Array) -> bool:
    low, high = dtype.finite_range
    return bool(((data >= low) & (data <= high)).all())


def _zero(scope: OnnxWriter, zeros: Array, dtype: DType) -> OnnxValue:
    distinct = np.unique(zeros)
    return scope.constant(distinct[0] if distinct.size == 1 else zeros.ravel(), dtype)


def _centred_constant(scope: OnnxWriter, data: Array, channel_axis: int | None) -> Centred | None:
    """Constant folding has subtracted a small weight's zero point. Any zero point that fits 8 bits can replace it."""
    if _holds(DType.I8, data):
        return Centred(scope.constant(data, DType.I8), scope.constant(0, DType.I8))
    for axes in (None, tuple(axis for axis in range(data.ndim) if axis != channel_axis)):
        zeros = -data.min(axes, keepdims=True, initial=0)
        if _holds(DType.U8, zeros) and _holds(DType.U8, data + zeros):
            return Centred(scope.constant(data + zeros, DType.U8), _zero(scope, zeros, DType.U8))
    return None
