"""Functions of two numbers that are not one scalar function."""

from __future__ import annotations

import math

from tensorglass.formats.composite.operands import widen
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value


def sign_bit(x: Value) -> Value:
    return tb.apply("bitcast", x, to=DType.named(f"int{x.dtype.bits}")) < 0


def copy_sign(x: Value, source: Value) -> Value:
    return tb.where(sign_bit(source), -tb.absolute(x), tb.absolute(x))


def angle(y: Value, x: Value) -> Value:
    rise, run = tb.absolute(y), tb.absolute(x)
    # Two zeros and two infinities have an angle, but no quotient.
    acute = tb.apply("atan", tb.where(tb.equal(rise, run), tb.apply("sign", rise), rise / run))
    return copy_sign(tb.where(sign_bit(x), math.pi - acute, acute), y)


def floor_divide(x: Value, y: Value) -> Value:
    """The floor of the rounded quotient. That of two sizes stays an expression."""
    if x.dtype.is_float:
        return tb.cast(tb.floor(widen(x) / widen(y)), x.dtype)
    is_size = x.known is not None and y.known is not None and x.size == y.size == 1
    if is_size and dims.bounds(divisor := tb.dims_of(y)[0])[0] > 0:
        return tb.full(tb.broadcast_shape(x.shape, y.shape), tb.dims_of(x)[0] // divisor, x.dtype)
    return (x - x % y) / y
