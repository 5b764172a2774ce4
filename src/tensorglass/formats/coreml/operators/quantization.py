"""Quantized activations and weights. The codes stay narrow, behind the IR's `dequantize`."""

from __future__ import annotations

import numpy as np

from tensorglass.errors import ModelError
from tensorglass.formats.composite.operands import split_axis, widen
from tensorglass.formats.composite.quantization import per_axis
from tensorglass.formats.coreml.operators.arguments import alike
from tensorglass.formats.coreml.registry import operation
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect


def _per_axis(parameter: Value, x: Value, axis: int | None) -> Value:
    if axis is None and parameter.size != 1:
        raise ModelError("a vector of scales or zero points needs an axis")
    return per_axis(parameter, x, axis or 0)


def _dequantized(codes: Value, scale: Value, zero: Value | None) -> Value:
    zero = tb.scalar(0, codes.dtype) if zero is None else _as_codes(zero, codes.dtype)
    if codes.dtype.is_integer and zero.dtype is codes.dtype:
        return tb.apply("dequantize", codes, scale, zero)
    real = widen(scale)
    return tb.cast((alike(codes, real) - alike(zero, real)) * real, scale.dtype)


def _as_codes(zero: Value, dtype: DType) -> Value:
    """A zero point that is stored as a float becomes an integer of the codes' type, if that loses nothing."""
    numbers = None if zero.dtype is dtype else tb.try_evaluate(zero)
    if numbers is None or not dtype.is_integer:
        return zero
    is_code = np.array_equal(numbers, np.clip(np.rint(numbers.astype(np.float64)), *dtype.finite_range))
    return tb.constant(numbers.astype(np.int64), dtype) if is_code else zero


@operation("quantize")
def quantize(
    input: Value, scale: Value, output_dtype: DType, zero_point: Value | None = None, axis: int | None = None
) -> Value:
    zero = _per_axis(zero_point, input, axis) if zero_point else tb.scalar(0, output_dtype)
    return tb.apply("quantize", input, _per_axis(alike(scale, input), input, axis), tb.cast(zero, output_dtype))


@operation("dequantize")
def dequantize(input: Value, scale: Value, zero_point: Value | None = None, axis: int | None = None) -> Value:
    return _dequantized(input, _per_axis(scale, input, axis), zero_point and _per_axis(zero_point, input, axis))


@operation("constexpr_affine_dequantize")
def constexpr_affine_dequantize(quantized_data: Value, zero_point: Value, scale: Value, axis: int) -> Value:
    return dequantize(quantized_data, scale, zero_point, axis)


@operation("constexpr_blockwise_shift_scale")
def constexpr_blockwise_shift_scale(data: Value, scale: Value, offset: Value | None = None) -> Value:
    expect(scale.rank == data.rank, f"the scales {scale.type} don't fit the data {data.type}")
    blocks, spread, zero = data, scale, offset and tb.assume_shape(offset, scale.shape)
    for axis in reversed(range(data.rank)):
        if scale.shape[axis] not in (1, data.shape[axis]):
            blocks = split_axis(blocks, axis, scale.shape[axis])
            spread, zero = tb.unsqueeze(spread, axis + 1), zero and tb.unsqueeze(zero, axis + 1)
    return tb.reshape(_dequantized(blocks, spread, zero), data.shape)


@operation("constexpr_cast")
def constexpr_cast(source_val: Value, output_dtype: DType) -> Value:
    return tb.cast(source_val, output_dtype)
