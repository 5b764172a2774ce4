"""Conversions between element types."""

from __future__ import annotations

import math

import onnx

from tensorglass.formats.composite import strings
from tensorglass.formats.composite.operands import is_infinite, widen
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.registry import operator
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect

_UNSIGNED_ZERO = (DType.F8E4M3UZ, DType.F8E5M2UZ)
SATURATING = (DType.F8E4M3, DType.F8E5M2, *_UNSIGNED_ZERO)
"""The types for which the attribute `saturate` chooses between the largest value and NaN or infinity."""

_FRACTION_BITS = 52
_ROUNDING_CARRY = {"up": 2**_FRACTION_BITS - 1, "down": 0, "nearest": 2 ** (_FRACTION_BITS - 1)}
_EXPONENT_BIAS_GAP = 1023 - 127
_E8M0_NAN = 255


@operator("Cast", "CastLike", note="From or to strings, it is a NumPy step.")
def cast(node: OnnxCall) -> Value | strings.Strings:
    x, to = node.elements(0), _target(node)
    if to is None or isinstance(x, strings.Strings):
        return strings.cast(x, to)
    saturate = node.flag("saturate", True)
    if to is DType.F8E8M0:
        return _power_of_two(x, node.choice("round_mode", *_ROUNDING_CARRY), saturate)
    if to in SATURATING and saturate:
        clipped = tb.clip(widen(x), *to.finite_range)
        x = tb.where(is_infinite(x), math.nan, clipped) if to in _UNSIGNED_ZERO and node.opset < 24 else clipped
    if to.is_integer and to.bits < 8 and x.dtype.is_float:
        # The specification leaves a number out of range undefined. Its tests and ml_dtypes make it 0.
        x, (low, high) = widen(x), to.finite_range
        x = tb.where((x > low - 1) & (x < high + 1), x, 0)
    return tb.cast(x, to)


def _target(node: OnnxCall) -> DType | None:
    """None for strings."""
    if node.op_type == "Cast":
        return None if node.integer("to") == onnx.TensorProto.STRING else node.dtype("to")
    like = node.elements(1)
    return like.dtype if isinstance(like, Value) else None


def _power_of_two(x: Value, round_mode: str, saturate: bool) -> Value:
    """Rounds by a carry into the exponent of a float64, in which the least float8e8m0 is not subnormal."""
    magnitude = tb.absolute(tb.cast(x, DType.F64))
    clipped = tb.clip(magnitude, *DType.F8E8M0.finite_range)
    exponent = (tb.apply("bitcast", clipped, to=DType.I64) + _ROUNDING_CARRY[round_mode]) >> _FRACTION_BITS
    valid = ~tb.isnan(magnitude) if saturate else tb.equal(clipped, magnitude)
    code = tb.where(valid, exponent - _EXPONENT_BIAS_GAP, _E8M0_NAN)
    return tb.apply("bitcast", tb.cast(code, DType.U8), to=DType.F8E8M0)


@operator("BitCast")
def bit_cast(node: OnnxCall) -> Value:
    x, to = node[0], node.dtype("to")
    widths = {8 if dtype is DType.BOOL else dtype.bits for dtype in (x.dtype, to)}
    expect(len(widths) == 1, f"can't read the bits of {x.dtype} as {to}")
    return x if x.dtype is to else tb.apply("bitcast", x, to=to)
