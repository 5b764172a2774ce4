"""The scales and zero points of quantized tensors."""

from __future__ import annotations

from tensorglass.formats.composite.operands import fitting_along
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value


def per_axis(parameter: Value, x: Value, axis: int) -> Value:
    """A scale or a zero point for the whole of `x`, or for each position along an axis, shaped to broadcast."""
    return tb.reshape(parameter, ()) if parameter.size == 1 else fitting_along(parameter, x, axis)


def range_with_zero(x: Value, axes: list[int] | None = None) -> tuple[Value, Value]:
    """The least and the greatest element, or zero if that is further out. Scalars if `axes` is None."""
    keep = axes is not None
    return tb.minimum(tb.reduce("min", x, axes, keep), 0), tb.maximum(tb.reduce("max", x, axes, keep), 0)


def quantize_dynamically(x: Value) -> tuple[Value, Value, Value]:
    """The uint8 codes, their scale and their zero point."""
    low, high = range_with_zero(x)
    scale = tb.where(tb.equal(high, low), 1, (high - low) / 255)
    zero = tb.apply("quantize", -low, scale, tb.scalar(0, DType.U8))
    return tb.apply("quantize", x, scale, zero), scale, zero
