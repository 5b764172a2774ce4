"""Slices, gathers, scatters and masks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from tensorglass.formats.composite import (
    indexing,
)
from tensorglass.formats.coreml.operators.arguments import expect_rank
from tensorglass.formats.coreml.registry import operation
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect, replace_at

_Mode = Literal["update", "add", "sub", "mul", "div", "min", "max"]


class _Bounds(NamedTuple):
    start: Dim
    stop: Dim
    step: int
    is_index: bool

    def taken_from(self, x: Value, axis: int) -> Value:
        if self.is_index:
            return tb.unsqueeze(tb.index_axis(x, axis, self.start), axis)
        return tb.slice_axis(x, axis, self.start, self.stop, self.step)


def _bounds(
    rank: int, begin: Value, end: Value, stride: Sequence[int] | None, *masks: Sequence[bool] | None
) -> list[_Bounds]:
    columns = (tb.dims_of(begin), tb.dims_of(end), stride or (1,) * rank)
    from_start, to_end, squeezed = (mask or (False,) * rank for mask in masks)
    fits = all(len(column) == rank for column in (*columns, from_start, to_end, squeezed))
    expect(fits, f"the bounds, strides and masks must each have {rank} elements")
    found = []
    for axis, (start, stop, step) in enumerate(zip(*columns, strict=True)):
        far = dims.INT64_MAX if step > 0 else -dims.INT64_MAX
        first = 0 if step > 0 else -1
        found.append(_Bounds(first if from_start[axis] else start, far if to_end[axis] else stop, step, squeezed[axis]))
    return found


@operation("slice_by_index")
def slice_by_index(
    x: Value,
    begin: Value,
    end: Value,
    stride: tuple[int, ...] | None = None,
    begin_mask: tuple[bool, ...] | None = None,
    end_mask: tuple[bool, ...] | None = None,
    squeeze_mask: tuple[bool, ...] | None = None,
) -> Value:
    bounds = _bounds(x.rank, begin, end, stride, begin_mask, end_mask, squeeze_mask)
    for axis, along in enumerate(bounds):
        x = along.taken_from(x, axis)
    return tb.squeeze(x, *(axis for axis, along in enumerate(bounds) if along.is_index))


@operation("slice_update")
def slice_update(
    x: Value,
    update: Value,
    begin: Value,
    end: Value,
    stride: tuple[int, ...] | None = None,
    begin_mask: tuple[bool, ...] | None = None,
    end_mask: tuple[bool, ...] | None = None,
    squeeze_mask: tuple[bool, ...] | None = None,
) -> Value:
    bounds = _bounds(x.rank, begin, end, stride, begin_mask, end_mask, squeeze_mask)
    whole = [tb.iota(size) for size in x.shape]
    places = [along.taken_from(every, 0) for along, every in zip(bounds, whole, strict=True)]
    sizes = [place.size for place in places]
    kept = [size for size, along in zip(sizes, bounds, strict=True) if not along.is_index]
    update = tb.reshape(tb.assume_shape(update, sizes if update.rank == x.rank else kept), sizes)
    # The axes after the last one that is cut are written as whole rows.
    depth = max((axis + 1 for axis in range(x.rank) if places[axis] is not whole[axis]), default=0)
    coordinates = [tb.along(place, axis, depth) for axis, place in enumerate(places[:depth])]
    return indexing.scatter_at(x, coordinates, update) if depth else update


@operation("slice_by_size")
def slice_by_size(x: Value, begin: Value, size: Value) -> Value:
    starts, counts = tb.dims_of(begin), tb.dims_of(size)
    expect(len(starts) == len(counts) == x.rank, f"begin and size must each have {x.rank} elements")
    for axis, (start, count, length) in enumerate(zip(starts, counts, x.shape, strict=True)):
        first = dims.select(dims.at_most(0, start), start, start + length)
        x = tb.narrow(x, axis, first, tb.as_size(dims.select(dims.equal(count, -1), length - first, count)))
    return x


@operation("sliding_windows")
def sliding_windows(x: Value, axis: int, size: int, stride: int = 1) -> Value:
    expect(min(size, stride) > 0, "size and stride must be positive")
    length = x.shape[tb.axis_of(axis, x.rank)]
    tb.require(dims.at_most(size, length), "axis {} of {} is shorter than the window {}", axis, x.shape, size)
    return tb.gather(x, tb.iota((length - size) // stride + 1, 0, 2) * stride + tb.iota(size), axis)


@operation("reverse_sequence")
def reverse_sequence(x: Value, lengths: Value, seq_axis: int = 0, batch_axis: int = 0) -> Value:
    return indexing.reverse_sequences(x, lengths, seq_axis, batch_axis)


def _positions(indices: Value) -> Value:
    """An index out of range is an error whether or not `validate_indices` asks for that."""
    expect(indices.dtype.is_integer, f"indices must be integers, but these are {indices.type}")
    return indices if indices.dtype in (DType.I32, DType.I64) else tb.cast(indices, DType.I32)


@operation("gather")
def gather(x: Value, indices: Value, axis: int = 0, batch_dims: int = 0, validate_indices: bool = False) -> Value:
    return indexing.gather_in_batches(x, _positions(indices), axis, batch_dims)


@operation("gather_along_axis")
def gather_along_axis(x: Value, indices: Value, axis: int = 0, validate_indices: bool = False) -> Value:
    return indexing.gather_elements(x, _positions(indices), axis)


@operation("gather_nd")
def gather_nd(x: Value, indices: Value, batch_dims: int = 0, validate_indices: bool = False) -> Value:
    return indexing.gather_nd(x, _positions(indices), batch_dims)


def _scattered(
    scatter: Callable[[Value, Value, indexing.Combine], Value], data: Value, updates: Value, mode: _Mode
) -> Value:
    if mode == "div":
        return data / scatter(tb.full(data.shape, 1, data.dtype), updates, "mul")
    if mode == "sub":
        return scatter(data, -updates, "add")
    return scatter(data, updates, None if mode == "update" else mode)


@operation("scatter")
def scatter(
    data: Value, indices: Value, updates: Value, axis: int = 0, mode: _Mode = "add", validate_indices: bool = False
) -> Value:
    axis = tb.axis_of(axis, data.rank)
    places = tb.reshape(tb.cast(_positions(indices), DType.I64), (indices.size,))
    rows = tb.move_axis(tb.reshape(updates, replace_at(data.shape, axis, indices.size)), axis, 0)
    y = _scattered(
        lambda x, new, how: indexing.scatter_at(x, [places], new, how), tb.move_axis(data, axis, 0), rows, mode
    )
    return tb.move_axis(y, 0, axis)


@operation("scatter_along_axis")
def scatter_along_axis(
    data: Value, indices: Value, updates: Value, axis: int = 0, mode: _Mode = "add", validate_indices: bool = False
) -> Value:
    places = _positions(indices)
    return _scattered(lambda x, new, how: indexing.scatter_elements(x, places, new, axis, how), data, updates, mode)


@operation("scatter_nd")
def scatter_nd(
    data: Value, indices: Value, updates: Value, mode: _Mode = "add", validate_indices: bool = False
) -> Value:
    return _scattered(lambda x, new, how: indexing.scatter_nd(x, _positions(indices), new, how), data, updates, mode)


@operation("non_zero")
def non_zero(x: Value) -> Value:
    expect_rank(x, 1)
    return tb.cast(indexing.nonzero(x, 1), DType.I32)


@operation("one_hot")
def one_hot(
    indices: Value,
    one_hot_vector_size: Value,
    axis: int = -1,
    on_value: Value | None = None,
    off_value: Value | None = None,
) -> Value:
    dtype = next((value.dtype for value in (on_value, off_value) if value), DType.I32)
    classes = tb.iota(tb.sizes_of(tb.reshape(one_hot_vector_size, ()))[0], axis, indices.rank + 1)
    is_on = tb.equal(tb.unsqueeze(tb.cast(indices, DType.I64), axis), classes)
    return tb.where(is_on, on_value or tb.scalar(1, dtype), tb.cast(off_value, dtype) if off_value else 0)


@operation("band_part")
def band_part(x: Value, lower: int = -1, upper: int = -1) -> Value:
    expect_rank(x, 2)
    x = x if lower < 0 else indexing.triangle(x, -lower, upper=True)
    return x if upper < 0 else indexing.triangle(x, upper, upper=False)
