"""The quantize and dequantize operators of PT2E. Passes turn the matmuls between them into integer ones."""

from __future__ import annotations

import functools

import numpy as np

from tensorglass.formats.composite.operands import fitting_along, split_axis
from tensorglass.formats.composite.quantization import range_with_zero
from tensorglass.formats.torch.registry import aten
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value

quantized = functools.partial(aten, namespace="quantized_decomposed")

_FLOAT_EPSILON = float(np.finfo(np.float32).eps)


def _parameter(value: Value | float | None, dtype: DType) -> Value:
    if not isinstance(value, Value):
        return tb.scalar(value or 0, dtype)
    # Passes look for constants, and for a zero point that is 0 throughout.
    known = tb.try_evaluate(value)
    value = tb.cast(value, dtype) if known is None else tb.constant(known, dtype)
    return tb.reshape(value, ()) if value.size == 1 else value


@quantized("quantize_per_tensor", "quantize_per_token")
def quantize(
    x: Value, scale: Value | float, zero: Value | int, low: Value | int, high: Value | int, dtype: DType
) -> Value:
    codes = tb.apply("quantize", tb.cast(x, DType.F32), _parameter(scale, DType.F32), _parameter(zero, dtype))
    if (low, high) == dtype.finite_range:
        return codes
    return tb.clip(codes, _parameter(low, dtype), _parameter(high, dtype))


@quantized("dequantize_per_tensor", "dequantize_per_token")
def dequantize(codes: Value, scale: Value | float, zero: Value | int | None, *_range_and_types: object) -> Value:
    return tb.apply("dequantize", codes, _parameter(scale, DType.F32), _parameter(zero, codes.dtype))


@quantized("quantize_per_channel")
def quantize_channels(x: Value, scale: Value, zero: Value, axis: int, low: int, high: int, dtype: DType) -> Value:
    return quantize(x, fitting_along(scale, x, axis), fitting_along(zero, x, axis), low, high, dtype)


@quantized("dequantize_per_channel")
def dequantize_channels(codes: Value, scale: Value, zero: Value | None, axis: int, *_range_and_types: object) -> Value:
    return dequantize(codes, fitting_along(scale, codes, axis), zero and fitting_along(zero, codes, axis))


@quantized("dequantize_per_channel_group")
def dequantize_groups(
    codes: Value, scale: Value, zero: Value | None, _low: int, _high: int, _stored: DType, size: int, _real: DType
) -> Value:
    groups = split_axis(codes, -1, dims.maximum(codes.shape[-1] // size, 1))
    shape = (*groups.shape[:-1], 1)
    return tb.reshape(dequantize(groups, tb.reshape(scale, shape), zero and tb.reshape(zero, shape)), codes.shape)


@quantized("choose_qparams.tensor")
def choose_parameters(x: Value, low: int, high: int, epsilon: float, _dtype: DType) -> list[Value]:
    least, most = range_with_zero(tb.cast(x, DType.F32))
    scale = tb.maximum((most - least) / (high - low), epsilon)
    return [tb.reshape(y, (1,)) for y in (scale, tb.clip(low - tb.rint(least / scale), low, high))]


@quantized("choose_qparams_symmetric.tensor")
def choose_symmetric_parameters(x: Value, low: int, high: int, epsilon: float, dtype: DType) -> list[Value]:
    least, most = range_with_zero(tb.cast(x, DType.F32))
    scale = tb.maximum(tb.maximum(-least, most) / ((high - low) / 2), epsilon)
    return [tb.reshape(scale, (1,)), tb.constant([128 if dtype is DType.U8 else 0])]


@quantized("choose_qparams_per_token_asymmetric")
def choose_parameters_of_rows(x: Value, _dtype: DType) -> list[Value]:
    low, high = DType.I8.finite_range
    least, most = range_with_zero(tb.cast(x, DType.F32), [-1])
    scale = tb.maximum((most - least) / (high - low), _FLOAT_EPSILON)
    least, most = least / scale, most / scale
    zero = tb.where((low + least) + (high + most) > 0, low - least, high - most)
    return [scale, tb.rint(tb.clip(zero, low, high))]
