"""Evenly spaced numbers."""

from __future__ import annotations

from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value


def whole_range(start: Dim, limit: Dim, step: Dim) -> Value:
    """Python's `range` in int64, with a length that stays an expression of the bounds."""
    tb.require(1 - dims.equal(step, 0), "a range's step can't be 0")
    count = dims.ceildiv(limit - start, step) if dims.bounds(step)[0] > 0 else -((start - limit) // step)
    steps = tb.iota(_as_length(count))
    steps = steps if step == 1 else steps * step
    return steps if start == 0 else steps + start


def real_range(start: Value, limit: Value, step: Value) -> Value:
    """From three scalars of one float type, in which the length is computed too."""
    (count,) = tb.dims_of(tb.cast(tb.ceil((limit - start) / step), DType.I64))
    return start + tb.cast(tb.iota(_as_length(count)), start.dtype) * step


def _as_length(count: Dim) -> Dim:
    length = dims.maximum(count, 0)
    tb.require(dims.at_most(length, dims.MAX_SIZE), "a range of {} elements is too long", length)
    return tb.as_size(length)
