"""Indexing along several axes at once, as one gather or scatter over the flattened tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from tensorglass.formats.composite.operands import fitting_along, flat
from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Operand, Value
from tensorglass.ir.signature import NeedsInputShapesError
from tensorglass.ir.types import expect

Combine = Literal["add", "mul", "min", "max", "mean"] | None


def checked(indices: Value, size: Dim) -> Value:
    """Indices as int64 positions: a negative one counts from the end, and one out of range is an error.

    Once flattened, an index past the end of one axis would land unnoticed in the next row.
    """
    return tb.gather(tb.iota(size), indices, 0)


def flat_positions(coordinates: Sequence[Value], shape: Sequence[Dim]) -> Value:
    """Row-major offsets, from int64 coordinates that broadcast together."""
    terms = [
        coordinate if (stride := dims.product(shape[axis + 1 :])) == 1 else coordinate * stride
        for axis, coordinate in enumerate(coordinates)
    ]
    # The smallest terms are added first, so that those which don't depend on data fold into one constant.
    first, *rest = sorted(terms, key=lambda term: dims.estimate(term.size))
    return sum(rest, first)


def coordinates_of(positions: Value, shape: Sequence[Dim]) -> list[Value]:
    """The inverse of `flat_positions`."""
    coordinates = []
    for size in reversed(shape[1:]):
        coordinates.append(positions % size)
        positions = positions / size
    return [positions, *reversed(coordinates)]


def gather_at(x: Value, coordinates: Sequence[Value]) -> Value:
    """NumPy's `x[tuple(coordinates)]`, for coordinates that are known to be in range."""
    return tb.gather(_rows(x, len(coordinates)), flat_positions(coordinates, x.shape[: len(coordinates)]), 0)


def scatter_at(x: Value, coordinates: Sequence[Value], updates: Value, combine: Combine = None) -> Value:
    """A copy of `x` with `updates` where `gather_at` would read. A mean counts the element of `x` too."""
    if combine == "mean":
        return _scatter_mean(x, coordinates, updates)
    if x.dtype is DType.BOOL and combine in ("add", "mul"):
        combine = "max" if combine == "add" else "min"
    positions = flat_positions(coordinates, x.shape[: len(coordinates)])
    return tb.reshape(tb.scatter(_rows(x, len(coordinates)), positions, updates, combine), x.shape)


def gather_elements(x: Value, indices: Value, axis: int) -> Value:
    """NumPy's `take_along_axis`, without broadcasting."""
    return gather_at(x, _element_coordinates(x, indices, axis))


def scatter_elements(x: Value, indices: Value, updates: Value, axis: int, combine: Combine = None) -> Value:
    return scatter_at(x, _element_coordinates(x, indices, axis), updates, combine)


def gather_in_batches(x: Value, indices: Value, axis: int, batch_axes: int) -> Value:
    """NumPy's `take`, for each position along the first axes, which the two share."""
    if batch_axes == 0:
        return tb.gather(x, indices, axis)
    axis = tb.axis_of(axis, x.rank)
    expect(0 < batch_axes <= min(axis, indices.rank), f"batch_dims can't be {batch_axes} here")
    indices = tb.assume_shape(indices, x.shape[:batch_axes] + indices.shape[batch_axes:])
    spread = tb.unsqueeze(checked(indices, x.shape[axis]), *range(batch_axes, axis))
    return gather_at(x, [*(tb.iota(x.shape[a], a, spread.rank) for a in range(axis)), spread])


def reverse_sequences(x: Value, lengths: Value, axis: int, batch_axis: int) -> Value:
    """Reverses the first elements along `axis`, as many as `lengths` has for each position along `batch_axis`."""
    places = tb.iota(x.shape[tb.axis_of(axis, x.rank)], axis, x.rank)
    ends = fitting_along(tb.cast(lengths, DType.I64), x, batch_axis)
    sources = tb.where(places < ends, ends - 1 - places, places)
    return gather_elements(x, tb.broadcast_to(sources, x.shape), axis)


def gather_nd(x: Value, indices: Value, batch_axes: int = 0) -> Value:
    """The last axis of `indices` holds coordinates along the axes of `x` that follow those which the two share."""
    return gather_at(x, _listed_coordinates(x, indices, batch_axes))


def scatter_nd(x: Value, indices: Value, updates: Value, combine: Combine = None) -> Value:
    return scatter_at(x, _listed_coordinates(x, indices, 0), updates, combine)


def true_positions(mask: Value) -> Value:
    """The row-major offsets of the elements that are not zero."""
    truths = tb.cast(flat(mask), DType.BOOL)
    (count,) = tb.dims_of(tb.reduce("sum", tb.cast(truths, DType.I64)), 0, dims.MAX_SIZE)
    return tb.emit(ops.TruePositions(count), truths)


def nonzero(x: Value, axis: int) -> Value:
    """A matrix of the coordinates of the elements that are not zero. Those of one element lie along `axis`."""
    positions = true_positions(x)
    if x.rank == 0:
        return tb.full((positions.size, 0) if axis else (0, positions.size), 0, DType.I64)
    return tb.stack(coordinates_of(positions, x.shape), axis)


def triangle(x: Value, diagonal: Operand, upper: bool) -> Value:
    """Each matrix with zeros on one side of a diagonal, which is counted to the right of the main one."""
    expect(x.rank >= 2, f"the input must hold matrices, but it is {x.type}")
    diagonals = tb.iota(x.shape[-1]) - tb.iota(x.shape[-2], 0, 2)
    return tb.where(diagonals >= diagonal if upper else diagonals <= diagonal, x, 0)


def _scatter_mean(x: Value, coordinates: Sequence[Value], updates: Value) -> Value:
    expect(x.dtype is not DType.BOOL, f"can't take the mean of {x.type}")
    dtype = DType.F64 if x.dtype.is_float else DType.U64 if x.dtype.kind == "unsigned" else DType.I64
    total = scatter_at(tb.cast(x, dtype), coordinates, tb.cast(updates, dtype), "add")
    count = scatter_at(tb.full(x.shape, 1, dtype), coordinates, tb.full(updates.shape, 1, dtype), "add")
    return tb.cast((total if dtype.is_float else total - total % count) / count, x.dtype)


def _rows(x: Value, axes: int) -> Value:
    return tb.reshape(x, (dims.product(x.shape[:axes]), *x.shape[axes:]))


def _element_coordinates(x: Value, indices: Value, axis: int) -> list[Value]:
    axis = tb.axis_of(axis, x.rank)
    message = "the indices {} don't fit the data {}"
    tb.require(int(indices.rank == x.rank), message, indices.shape, x.shape)
    coordinates = []
    for other, (count, size) in enumerate(zip(indices.shape, x.shape, strict=True)):
        if other != axis:
            tb.require(dims.at_most(count, size), message, indices.shape, x.shape)
        coordinates.append(checked(indices, size) if other == axis else tb.iota(count, other, x.rank))
    return coordinates


def _listed_coordinates(x: Value, indices: Value, batch_axes: int) -> list[Value]:
    message = f"can't index {x.type} by {indices.type}"
    expect(0 <= batch_axes < min(x.rank, indices.rank) and indices.dtype.is_integer, message)
    depth = indices.shape[-1]
    if not isinstance(depth, int):
        raise NeedsInputShapesError(f"the last axis of the indices must have a fixed size, but they are {indices.type}")
    expect(0 < depth <= x.rank - batch_axes, message)
    indices = tb.assume_shape(indices, x.shape[:batch_axes] + indices.shape[batch_axes:-1] + (depth,))
    columns = [tb.cast(tb.index_axis(indices, -1, axis), DType.I64) for axis in range(depth)]
    if batch_axes + depth == 1:
        return columns  # nothing is flattened, so the op's own check serves
    batches = [tb.iota(size, axis, indices.rank - 1) for axis, size in enumerate(x.shape[:batch_axes])]
    return batches + [checked(column, size) for column, size in zip(columns, x.shape[batch_axes:], strict=False)]
