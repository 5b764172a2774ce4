"""Quantization whose range is found at run time."""

from __future__ import annotations

from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value


def quantize_dynamically(x: Value) -> tuple[Value, Value, Value]:
    """The uint8 codes, their scale and their zero point."""
    low, high = tb.minimum(tb.reduce("min", x, keep=False), 0), tb.maximum(tb.reduce("max", x, keep=False), 0)
    scale = tb.where(tb.equal(high, low), 1, (high - low) / 255)
    zero = tb.apply("quantize", -low, scale, tb.scalar(0, DType.U8))
    return tb.apply("quantize", x, scale, zero), scale, zero
