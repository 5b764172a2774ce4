"""Order statistics, cumulative extremes, searches and histograms."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from tensorglass.formats.composite.indexing import gather_elements
from tensorglass.formats.composite.operands import flat
from tensorglass.formats.torch.operators.reductions import top_k
from tensorglass.formats.torch.operators.scalars import as_tensor, with_an_axis
from tensorglass.formats.torch.registry import Scalar, aten
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import replace_at

_TIES = "Among equal elements the index is that of a stable sort; PyTorch leaves that open."


def _index_of_kth(x: Value, k: Dim, axis: int) -> Value:
    """`k` counts from 1. The axis stays, with size 1."""
    return tb.narrow(top_k(x, k, axis, largest=False)[1], axis, k - 1, 1)


def _picked(x: Value, index: Value, axis: int, keep: bool) -> tuple[Value, Value]:
    shape = replace_at(x.shape, tb.axis_of(axis, x.rank), *[1] * keep) if x.rank else ()
    return tb.reshape(gather_elements(with_an_axis(x), index, axis), shape), tb.reshape(index, shape)


@aten("kthvalue.default", note=_TIES)
def kth_value(x: Value, k: Dim, axis: int, keep: bool) -> tuple[Value, Value]:
    return _picked(x, _index_of_kth(with_an_axis(x), k, axis), axis, keep)


@aten("median.dim", note=_TIES)
def median_with_index(x: Value, axis: int, keep: bool) -> tuple[Value, Value]:
    """The lower of two middle elements, or else the first NaN."""
    rows = with_an_axis(x)
    index = _index_of_kth(rows, (rows.shape[axis] + 1) // 2, axis)
    if x.dtype.is_float:
        index = tb.where(tb.reduce("max", tb.isnan(rows), [axis]), tb.top_indices(rows, axis, 1, largest=True), index)
    return _picked(x, index, axis, keep)


@aten("nanmedian.dim", note=_TIES)
def median_of_numbers(x: Value, axis: int, keep: bool) -> tuple[Value, Value]:
    if not x.dtype.is_float:
        return median_with_index(x, axis, keep)
    rows = with_an_axis(x)
    lower_half = top_k(rows, (rows.shape[axis] + 1) // 2, axis, largest=False)[1]
    numbers = tb.reduce("sum", tb.cast(~tb.isnan(rows), DType.I64), [axis])
    middle = (tb.where(tb.equal(numbers, 0), rows.shape[axis], numbers) - 1) >> 1
    return _picked(x, gather_elements(lower_half, middle, axis), axis, keep)


def _median_of_all(x: Value, *, along: Callable[[Value, int, bool], tuple[Value, Value]]) -> Value:
    """The median of no elements is NaN."""
    (result,) = tb.if_(
        dims.equal(x.size, 0),
        lambda: [tb.scalar(np.nan if x.dtype.is_float else x.dtype.extremes[0], x.dtype)],
        lambda: along(flat(x), 0, False)[:1],
    )
    return result


aten("median.default")(functools.partial(_median_of_all, along=median_with_index))
aten("nanmedian.default")(functools.partial(_median_of_all, along=median_of_numbers))


def _bit_length(size: Dim) -> Dim:
    if isinstance(size, int):
        return size.bit_length()
    powers = 1 << np.arange(dims.MAX_SIZE.bit_length())
    return tb.dims_of(tb.reduce("sum", tb.cast(tb.constant(powers, DType.I64) <= size, DType.I64)), 0, len(powers))[0]


def _cumulative_extreme(x: Value, axis: int, *, beats: Callable[[Value, Value], Value]) -> tuple[Value, Value]:
    """Each step doubles the span that an element covers. A NaN wins, and a tie goes to the later element."""
    rows = with_an_axis(tb.cast(x, DType.U8) if x.dtype is DType.BOOL else x)
    axis = tb.axis_of(axis, rows.rank)
    length = rows.shape[axis]

    def step(count: Dim, best: list[Value]) -> tuple[None, list[Value], list[Value]]:
        places = tb.maximum(tb.iota(length) - (tb.scalar(1, DType.I64) << count), 0)
        earlier = [tb.gather(part, places, axis) for part in best]
        wins = beats(earlier[0], best[0])
        wins = wins | (tb.isnan(earlier[0]) & ~tb.isnan(best[0])) if x.dtype.is_float else wins
        return None, [tb.where(wins, *pair) for pair in zip(earlier, best, strict=True)], []

    own = tb.broadcast_to(tb.iota(length, axis, rows.rank), rows.shape)
    (values, indices), _ = tb.loop(_bit_length(dims.maximum(length - 1, 0)), [rows, own], step)
    return tb.reshape(values, x.shape), tb.reshape(indices, x.shape)


aten("cummax.default")(functools.partial(_cumulative_extreme, beats=lambda a, b: a > b))
aten("cummin.default")(functools.partial(_cumulative_extreme, beats=lambda a, b: a < b))


@aten("searchsorted.Tensor", "searchsorted.Scalar", promote="common")
def search_sorted(
    sequence: Value, x: Scalar, _narrow: bool, right: bool, side: str | None = None, sorter: Value | None = None
) -> Value:
    """PyTorch's own bisection, so that the answer is the same where a NaN leaves the order undefined."""
    x, length = as_tensor(x, sequence.dtype), sequence.shape[-1]
    sequence = sequence if sorter is None else gather_elements(sequence, sorter, -1)

    def step(_: Dim, bounds: list[Value]) -> tuple[None, list[Value], list[Value]]:
        low, high = bounds
        middle = (low + high) >> 1
        place = tb.minimum(middle, length - 1)
        probe = tb.gather(sequence, place, 0) if sequence.rank == 1 else gather_elements(sequence, place, -1)
        stays = (probe > x if right or side == "right" else probe >= x) | tb.equal(low, high)
        return None, [tb.where(stays, low, middle + 1), tb.where(stays, middle, high)], []

    return tb.loop(_bit_length(length), [tb.full(x.shape, bound, DType.I64) for bound in (0, length)], step)[0][0]


@aten("bucketize.Tensor", "bucketize.Scalar", promote="common")
def bucketize(x: Scalar, boundaries: Value, narrow: bool, right: bool) -> Value:
    return search_sorted(boundaries, x, narrow, right)


@aten("histc.default", promote="result")
def histogram(x: Value, bins: int, least: Scalar, greatest: Scalar) -> Value:
    """Equal bounds mean the range of the data. Elements outside the range go to a spare bin, which is dropped."""
    x = flat(x)
    low, high = as_tensor(least, x.dtype), as_tensor(greatest, x.dtype)
    if least == greatest and x.size != 0:
        low, high = tb.reduce("min", x), tb.reduce("max", x)
        is_finite = tb.condition_of(tb.equal((low - low) + (high - high), 0))
        tb.require(dims.either(is_finite, dims.equal(x.size, 0)), "the range of the histogram is not finite")
    margin = tb.cast(tb.equal(low, high), x.dtype)
    low, high = low - margin, high + margin
    places = tb.clip(tb.cast((x - low) * bins / (high - low), DType.I64), 0, bins - 1)
    places = tb.where((x >= low) & (x <= high), places, bins)
    counts = tb.scatter(tb.full((bins + 1,), 0, DType.I64), places, tb.full(x.shape, 1, DType.I64), "add")
    return tb.narrow(counts, 0, 0, bins)
