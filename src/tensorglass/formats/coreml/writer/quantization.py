"""Quantized weights stay compressed. Activations use Core ML's own operations where those are equivalent."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorglass.formats.coreml.writer.builder import COMPRESSED_WEIGHT, InexpressibleError, MilValue, compute_type
from tensorglass.formats.coreml.writer.scope import MilScope
from tensorglass.ir.dtypes import DType
from tensorglass.ir.types import common_shape, with_rank

_BYTES = (DType.I8, DType.U8)


def quantize(scope: MilScope, x: MilValue, scale: MilValue, zero: MilValue, stored: DType) -> MilValue:
    if stored.is_float or stored.bits > 16:
        raise InexpressibleError(f"it quantizes to {stored}, which Core ML can't")
    scope.in_half &= stored.bits <= 8
    x, scale = scope.unify(x, scale)
    if stored in _BYTES and (parameters := _parameters(scope, x, scale, zero, stored)):
        return scope.call("quantize", x.shape, stored, input=x, **parameters, output_dtype=stored.label)
    shifted = scope.apply("add", scope.apply("round", scope.apply("real_div", x, scale)), scope.cast(zero, x.dtype))
    low, high = stored.finite_range
    return scope.cast(scope.apply("clip", shifted, alpha=low, beta=high), DType.I32)


def dequantize(scope: MilScope, q: MilValue, scale: MilValue, zero: MilValue, stored: DType) -> MilValue:
    (scale,) = scope.unify(scale)
    result = _compressed(scope, q, scale, zero) if stored in (*_BYTES, DType.I4, DType.U4) else None
    if not result and stored in _BYTES and (parameters := _parameters(scope, q, scale, zero, stored)):
        result = scope.call("dequantize", q.shape, scale.dtype, input=scope.cast(q, stored), **parameters)
    if not result:
        scope.in_half &= stored.bits <= 8
        centred = scope.apply("sub", scope.cast(q, compute_type(stored)), zero)
        result = scope.apply("mul", scope.cast(centred, DType.F32), scale)
    # Only a large scale counts: one that is too small for float16 is multiplied by integers.
    result.exceeds_half = result.exceeds_half and scale.data is not None and bool((abs(scale.data) > 1).any())
    return result


def _compressed(scope: MilScope, q: MilValue, scale: MilValue, zero: MilValue) -> MilValue | None:
    if q.data is None or scale.data is None or zero.data is None:
        return None
    if not q.shape or common_shape(q.shape, scale.shape, zero.shape) != q.shape:
        return None
    pair = np.broadcast_arrays(scale.data, zero.data.astype(q.data.dtype))
    scales, zeros = (scope.constant(data[(None,) * (len(q.shape) - data.ndim)]) for data in pair)
    offset = zeros if zero.data.astype(np.int32).any() else None
    return scope.call(COMPRESSED_WEIGHT, q.shape, scale.dtype, data=q, scale=scales, offset=offset)


def _parameters(scope: MilScope, x: MilValue, scale: MilValue, zero: MilValue, stored: DType) -> dict[str, Any] | None:
    """The arguments of MIL's own operation, or None unless they are constants that vary along one axis at most."""
    if scale.data is None or zero.data is None or common_shape(x.shape, scale.shape, zero.shape) != x.shape:
        return None
    scales, zeros = np.broadcast_arrays(scale.data, zero.data)
    axes = [axis for axis, size in enumerate(with_rank(scales.shape, len(x.shape))) if size != 1]
    if len(axes) > 1 or not x.shape or not (scales > 0).all():
        return None
    shape = (-1,) if axes else ()
    return {
        "scale": scope.constant(scales.reshape(shape)),
        "zero_point": scope.constant(zeros.reshape(shape), stored),
        "axis": axes[0] if axes else None,
    }
