"""QuantizeLinear and DequantizeLinear, whose axis and block size are read off the shape of the scale."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorglass.formats.onnx.editing.graph import OnnxValue
from tensorglass.formats.onnx.writer.scope import OnnxWriter, idiom
from tensorglass.formats.patterns import operands_of
from tensorglass.ir import dims
from tensorglass.ir.dims import Shape
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import common_shape, replace_at, with_rank


def convert(scope: OnnxWriter, function: str, x: OnnxValue, scale: OnnxValue, zero: OnnxValue) -> OnnxValue:
    """`function` is "quantize" or "dequantize"."""
    by_arithmetic = _quantize_by_arithmetic if function == "quantize" else _dequantize_by_arithmetic
    if x.sizes is None or scale.sizes is None or zero.sizes is None or not _is_standard(function, scale, zero):
        return by_arithmetic(scope, x, scale, zero)
    shape, grid = x.sizes, with_rank(common_shape(scale.sizes, zero.sizes), len(x.sizes))
    if common_shape(shape, grid) != shape:
        return by_arithmetic(scope, x, scale, zero)

    def linear(x: OnnxValue, parameter_shape: Shape, **attributes: Any) -> OnnxValue:
        parameters = [scale] if zero.element is DType.I32 else [scale, zero]
        fitted = (scope.reshape(_stretched(scope, p, grid), parameter_shape) for p in parameters)
        result = scope.call(f"{function.title()}Linear", x, *fitted, gives=gives, **attributes)
        result.sizes = x.sizes
        return result

    gives = zero.element if function == "quantize" else scale.element
    varying = [axis for axis, size in enumerate(grid) if size != 1]
    match varying, [axis for axis, size in enumerate(grid) if size != shape[axis]]:
        case [], _:
            return linear(x, ())
        case [axis], _:
            return linear(x, (grid[axis],), axis=axis)
        case _, [within] if within > 0 and isinstance(shape[within], int) and shape[within] != 0:
            counts, axis = replace_at(grid, within), within - 1
            merged = scope.reshape(x, replace_at(counts, axis, shape[axis] * shape[within]))
            return scope.reshape(linear(merged, counts, axis=axis, block_size=shape[within]), shape)
    return by_arithmetic(scope, x, scale, zero)


def _is_standard(function: str, scale: OnnxValue, zero: OnnxValue) -> bool:
    stored, is_symmetric = zero.element, zero.data is not None and not zero.data.astype(np.float32).any()
    if scale.element not in (DType.F32, DType.F16, DType.BF16):
        return False
    if stored.is_float:
        return stored.bits <= 8 and is_symmetric
    return stored.bits <= 16 or (function == "dequantize" and stored is DType.I32 and is_symmetric)


def _stretched(scope: OnnxWriter, parameter: OnnxValue, grid: Shape) -> OnnxValue:
    assert parameter.sizes is not None
    if with_rank(parameter.sizes, len(grid)) == grid:
        return parameter
    if parameter.data is not None and dims.is_static(grid):
        return scope.constant(np.broadcast_to(parameter.data, dims.static(grid)))
    return scope.compute("Expand", parameter, scope.sizes.vector(grid))


def _quantize_by_arithmetic(scope: OnnxWriter, x: OnnxValue, scale: OnnxValue, zero: OnnxValue) -> OnnxValue:
    real, stored = x.element.wide, zero.element
    scaled = scope.call("Div", scope.cast(x, real), scope.cast(scale, real))
    shifted = scope.call("Add", scope.call("Round", scaled) if stored.is_integer else scaled, scope.cast(zero, real))
    return scope.cast(scope.call("Clip", shifted, *(scope.constant(end, real) for end in stored.finite_range)), stored)


def _dequantize_by_arithmetic(scope: OnnxWriter, q: OnnxValue, scale: OnnxValue, zero: OnnxValue) -> OnnxValue:
    real = scale.element.wide
    exact = DType.I32 if q.element.is_integer else real
    centred = scope.cast(scope.call("Sub", scope.cast(q, exact), scope.cast(zero, exact)), real)
    return scope.cast(scope.call("Mul", centred, scope.cast(scale, real)), scale.element)


def unviewed(value: Value) -> Value:
    """The same elements, before they were reshaped or transposed."""
    while operands := operands_of(value, "reshape") or operands_of(value, "transpose"):
        (value,) = operands
    return value


def _arguments(value: Value, function: str) -> list[Value]:
    return [unviewed(operand) for operand in operands_of(unviewed(value), function) or ()]


def _is_extreme_or_zero(value: Value, kind: str, x: Value) -> bool:
    match _arguments(value, kind):
        case [extreme, zero] if zero.scalar == 0 and extreme.size == 1 and _arguments(extreme, "reduce") == [x]:
            return getattr(extreme.producer and extreme.producer.op, "kind", None) == kind
    return False


@idiom("quantize")
def dynamic_quantize(scope: OnnxWriter, result: Value, x: Value, scale: Value, zero: Value) -> OnnxValue | None:
    if (x.dtype, result.dtype, result.shape) != (DType.F32, DType.U8, x.shape):
        return None
    match _arguments(scale, "select"), _arguments(zero, "quantize"):
        case [is_flat, one, step], [offset, same_scale, plain_zero] if (one.scalar, plain_zero.scalar) == (1, 0):
            ends, quotient = _arguments(is_flat, "equal"), _arguments(step, "div")
        case _:
            return None
    if not (ends and quotient and quotient[1].scalar == 255 and same_scale is unviewed(scale)):
        return None
    if _arguments(quotient[0], "sub") != ends or _arguments(offset, "neg") != ends[1:]:
        return None
    if not all(_is_extreme_or_zero(end, kind, unviewed(x)) for end, kind in zip(ends, ("max", "min"), strict=True)):
        return None
    q, *parameters = scope.call_many("DynamicQuantizeLinear", [scope[x]], [DType.U8, DType.F32, DType.U8])
    for value, tensor in zip((scale, zero), parameters, strict=True):
        tensor.sizes = ()
        for view in (value, unviewed(value)):
            scope[view] = scope.reshape(tensor, view.shape)
    return q


def channel_vector(scope: OnnxWriter, value: Value) -> OnnxValue:
    """A value that varies along one axis, as a vector. It is dequantized last, so that runtimes can fuse that."""
    operands, shape = operands_of(unviewed(value), "dequantize"), (value.size,)
    if not operands or operands[0].size != value.size or unviewed(value).shape == shape:
        return scope.reshape(scope[value], shape)
    q, *parameters = operands
    vectors = (scope.reshape(scope[p], () if p.size == 1 else shape) for p in parameters)
    return convert(scope, "dequantize", scope.reshape(scope[q], shape), *vectors)


def bias_vector(scope: OnnxWriter, bias: Value, a: Value, b: Value) -> OnnxValue:
    """The bias of a matmul or a convolution. If folding made it from quantized int32 values, those are restored."""
    scales = [operands[1] for x in (a, b) if (operands := operands_of(unviewed(x), "dequantize"))]
    if bias.is_constant and bias.dtype is DType.F32 and len(scales) == 2 and all(s.is_constant for s in scales):
        first, second, floats = (value.data.ravel() for value in (*scales, bias))
        if first.size == 1 and second.size in (1, floats.size):
            with np.errstate(all="ignore"):
                step = first * second
                whole = np.rint(floats.astype(np.float64) / step).astype(np.int32)
                is_exact = np.array_equal(whole.astype(np.float32) * step, floats)
            if is_exact:
                return convert(scope, "dequantize", *map(scope.constant, (whole, step, np.int32(0))))
    return channel_vector(scope, bias)
