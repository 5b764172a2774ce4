"""The options that many operators have: a fused activation, a bias, and a custom operator's settings."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.formats.composite.operands import fitting_along
from tensorglass.formats.tflite import tensors
from tensorglass.formats.tflite.layout import pointwise
from tensorglass.formats.tflite.program import Quantization
from tensorglass.formats.tflite.registry import (
    TfliteCall,
)
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value

_NONE, _RELU, _RELU_N1_TO_1, _RELU6, _TANH = range(5)
_LIMITS = {_RELU: (0, math.inf), _RELU_N1_TO_1: (-1, 1), _RELU6: (0, 6)}


def activation(code: int, x: Value) -> Value:
    if code in _LIMITS:
        low, high = _LIMITS[code]
        return tb.maximum(x, low) if high == math.inf else tb.clip(x, low, high)
    if code not in (_NONE, _TANH):
        raise UnsupportedError(f"the fused activation {code} is not supported")
    return tb.tanh(x) if code else x


def activated(call: TfliteCall, y: Value) -> Value:
    """A converter usually picks the result's scale so that quantizing does all the clipping."""
    code, quantization = call.options.activation, call.output.quantization
    if code in (_RELU, _RELU6) and tensors.is_quantized(call.output) and isinstance(quantization, Quantization):
        least, most = call.dtype().finite_range
        ends_in_time = max(quantization.scales) * (most - least - 0.5) <= _LIMITS[code][1]
        if ends_in_time and set(quantization.zero_points) == {least}:
            return y
    return pointwise(functools.partial(activation, code), y)


def biased(call: TfliteCall, y: Value, bias: Value | None, axis: int, factors: tuple[int, int] = (0, 1)) -> Value:
    """Whole numbers are in units of the product of the scales of the inputs `factors`, whatever scale they declare."""
    if bias is None:
        return y
    if y.dtype.is_float and bias.dtype.is_integer:
        left, right = (call.tensor(position).quantization for position in factors)
        if not (isinstance(left, Quantization) and isinstance(right, Quantization)):
            raise ModelError("its bias is of whole numbers, but its other inputs are not quantized")
        scales = tb.constant(np.multiply(left.scales[0], right.scales), DType.F32)
        if bias.dtype is DType.I64:  # too wide to dequantize
            bias = tb.cast(bias, DType.F32) * scales
        else:
            bias = tb.apply("dequantize", bias, scales, tb.scalar(0, bias.dtype))
    return y + fitting_along(tb.cast(bias, y.dtype), y, axis)


class Settings:
    """A custom operator's options, which are a FlexBuffers map. Only what is asked for is decoded."""

    def __init__(self, call: TfliteCall) -> None:
        self._content = call.operation.custom_options.tobytes()

    def integer(self, name: str, default: int | None = None) -> int:
        return int(self._read(name, lambda item: item.AsInt, default))

    def real(self, name: str) -> float:
        return float(self._read(name, lambda item: item.AsFloat))

    def integers(self, name: str) -> list[int]:
        return list(self._read(name, self._elements))

    def _elements(self, item: Any) -> list[int]:
        vector = item.AsTypedVector if item.IsTypedVector else item.AsVector
        return [vector[index].AsInt for index in range(min(len(vector), len(self._content)))]

    def _read(self, name: str, decode: Callable[[Any], Any], default: int | None = None) -> Any:
        try:
            return decode(flexbuffers.GetRoot(self._content).AsMap[name])
        except KeyError:
            if default is None:
                raise ModelError(f"the option {name!r} is required") from None
            return default
        except struct.error:
            raise ModelError("its options are damaged") from None
