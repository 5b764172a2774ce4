"""Small preparations that the operands of many operators need."""

from __future__ import annotations

import math

from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim, Shape
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect, replace_at, with_rank


def widen(x: Value) -> Value:
    """As floats that hold constants and intermediates well: float32 for narrow floats, float64 for integers."""
    return tb.cast(x, x.dtype.wide if x.dtype.is_float else DType.F64)


def is_infinite(x: Value) -> Value:
    # Some 8-bit floats have no infinity to compare with.
    return tb.equal(tb.absolute(widen(x)), math.inf)


def fitting(part: Value, shape: Shape) -> Value:
    """`part`, checked to broadcast against that shape without stretching it."""
    message = "can't broadcast {} to {}"
    tb.require(int(part.rank <= len(shape)), message, part.shape, shape)
    for have, want in zip(with_rank(part.shape, len(shape)), shape, strict=True):
        tb.require(dims.either(dims.equal(have, 1), dims.equal(have, want)), message, part.shape, shape)
    return part


def fitting_along(vector: Value, whole: Value, axis: int) -> Value:
    """A vector with an element for each position along one axis of `whole`, shaped to broadcast against it."""
    return fitting(tb.along(vector, axis, whole.rank), whole.shape)


def split_axis(x: Value, axis: int, count: Dim) -> Value:
    """One axis as two, of which the first has `count` positions."""
    axis = tb.axis_of(axis, x.rank)
    length = dims.floordiv(x.shape[axis], count)
    even = dims.both(dims.at_most(1, count), dims.equal(count * length, x.shape[axis]))
    tb.require(even, "can't divide axis {} of {} into {} equal parts", axis, x.shape, count)
    return tb.reshape(x, replace_at(x.shape, axis, count, length))


def merge_axes(x: Value, first: int, count: int = 2) -> Value:
    """`count` neighbouring axes as one."""
    first = tb.axis_of(first, x.rank)
    merged = dims.product(x.shape[first : first + count])
    return tb.reshape(x, (*x.shape[:first], merged, *x.shape[first + count :]))


def flat(x: Value) -> Value:
    return tb.reshape(x, (x.size,))


def as_matrix(x: Value, axis: int) -> Value:
    """The axes before `axis` become the rows, and the others the columns."""
    expect(-x.rank <= axis <= x.rank, f"axis {axis} is out of range for rank {x.rank}")
    return tb.reshape(x, (dims.product(x.shape[:axis]), dims.product(x.shape[axis:])))
