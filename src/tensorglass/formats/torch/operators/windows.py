"""Convolutions and pools. Each takes a batch, or one image without that axis."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Literal

from tensorglass.formats.composite import windows
from tensorglass.formats.composite.operands import merge_axes, widen
from tensorglass.formats.composite.reductions import best_index
from tensorglass.formats.torch.operators.scalars import fixed
from tensorglass.formats.torch.registry import aten
from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value

Sizes = Sequence[Dim]


def _per_axis(values: Sizes, rank: int) -> tuple[int, ...]:
    """One number stands for all."""
    return tuple(fixed(value, "the window") for value in values) * (rank if len(values) == 1 else 1)


def _window(rank: int, strides: Sizes, padding: Sizes, dilations: Sizes) -> ops.Window:
    return ops.Window(*(_per_axis(values, rank) for values in (strides, dilations, padding, padding)))


def _as_batch(x: Value, rank: int) -> Value:
    return x if x.rank == rank + 2 else tb.unsqueeze(x, 0)


def _batched_like(x: Value, y: Value) -> Value:
    """The result `y`, without the axis that `_as_batch` may have added to `x`."""
    return y if y.rank == x.rank else tb.squeeze(y, 0)


@aten("convolution", "_convolution.default")
def convolution(
    x: Value,
    w: Value,
    bias: Value | None,
    strides: Sizes,
    padding: Sizes | str,
    dilations: Sizes,
    transposed: bool,
    extra: Sizes,
    groups: int,
    *_: bool,
) -> Value:
    rank = w.rank - 2
    window = _window(rank, strides, [0] if isinstance(padding, str) else padding, dilations)
    batch = _as_batch(x, rank)
    if transposed:
        after = [more - less for more, less in zip(_per_axis(extra, rank), window.after, strict=True)]
        full = tb.conv_transpose(batch, w, window.unpadded(), groups)
        y = tb.pad(full, [0, 0, *(-amount for amount in window.before)], [0, 0, *after])
    elif padding == "same":
        y = tb.conv(batch, w, windows.same_padding(window, batch.shape[2:], w.shape[2:], extra_first=False), groups)
    else:
        y = tb.conv(batch, w, window, groups)
    return _batched_like(x, y + tb.along(bias, 1, y.rank) if bias else y)


@aten("conv1d", "conv2d", "conv3d")
def conv(
    x: Value, w: Value, bias: Value | None, strides: Sizes, padding: Sizes | str, dilations: Sizes, groups: int
) -> Value:
    return convolution(x, w, bias, strides, padding, dilations, False, [0], groups)


@aten("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
def conv_transpose(
    x: Value, w: Value, bias: Value | None, strides: Sizes, padding: Sizes, extra: Sizes, groups: int, dilations: Sizes
) -> Value:
    return convolution(x, w, bias, strides, padding, dilations, True, extra, groups)


def max_pool(
    rank: int, with_indices: bool, x: Value, kernel: Sizes, strides: Sizes, padding: Sizes, dilations: Sizes, ceil: bool
) -> Value | list[Value]:
    taps, stated = _per_axis(kernel, rank), _window(rank, strides or kernel, padding, dilations)
    batch = _as_batch(x, rank)
    window = windows.with_overhang(stated, batch.shape[2:], taps) if ceil else stated
    y = tb.pool("max", batch, taps, window)
    if not with_indices:
        return _batched_like(x, y)
    return [_batched_like(x, result) for result in (y, windows.max_pool_positions(batch, y, taps, window))]


def average_pool(
    rank: int,
    x: Value,
    kernel: Sizes,
    strides: Sizes,
    padding: Sizes,
    ceil: bool,
    counts_padding: bool,
    divisor: int | None = None,
) -> Value:
    taps, stated = _per_axis(kernel, rank), _window(rank, strides or kernel, padding, [1])
    batch = _as_batch(x, rank)
    window = windows.with_overhang(stated, batch.shape[2:], taps) if ceil else stated
    if divisor:
        return _batched_like(x, tb.pool("mean", widen(batch), taps, window) * (math.prod(taps) / divisor))
    return _batched_like(x, windows.average_pool(batch, taps, window, stated if counts_padding else stated.unpadded()))


def _bins(size: Dim, count: Dim) -> tuple[Value, Value]:
    """[count, taps]: the positions in each bin of an adaptive pool, the last repeated, and which are not repeats."""
    index = tb.iota(count, 0, 2)
    start, stop = index * size / count, ((index + 1) * size + (count - 1)) / count
    wanted = start + tb.iota(tb.as_size(dims.minimum(dims.ceildiv(size, count) + 1, size)))
    return tb.minimum(wanted, stop - 1), wanted < stop


def _even_pool(kind: Literal["max", "mean"], x: Value, counts: Sizes) -> Value | None:
    """An adaptive pool whose bins are all alike, as a plain one."""
    rank = len(counts)
    if all(count == 1 for count in counts):
        return tb.reduce(kind, x, range(-rank, 0))
    pairs = list(zip(x.shape[-rank:], counts, strict=True))
    if not all(
        isinstance(size, int) and isinstance(count, int) and count and size % count == 0 for size, count in pairs
    ):
        return None
    taps = dims.static(size // count for size, count in pairs)
    return _batched_like(x, tb.pool(kind, _as_batch(x, rank), taps, _window(rank, taps, [0], [1])))


@aten(
    *(f"{prefix}adaptive_avg_pool{rank}d" for prefix in ("", "_") for rank in (1, 2, 3) if (prefix, rank) != ("_", 1))
)
def adaptive_average_pool(x: Value, counts: Sizes) -> Value:
    if even := _even_pool("mean", x, counts):
        return even
    x = widen(x)
    for axis, count in enumerate(counts, x.rank - len(counts)):
        positions, counted = _bins(x.shape[axis], count)
        counted = tb.reshape(counted, (*counted.shape, *[1] * (x.rank - 1 - axis)))
        total = tb.reduce("sum", tb.where(counted, tb.gather(x, positions, axis), 0), [axis + 1], keep=False)
        x = total / tb.reduce("sum", tb.cast(counted, x.dtype), [1], keep=False)
    return x


@aten("adaptive_max_pool1d", "adaptive_max_pool2d", "adaptive_max_pool3d")
def adaptive_max_pool(x: Value, counts: Sizes) -> list[Value]:
    rank, first = len(counts), x.rank - len(counts)
    bins, offsets = x, tb.scalar(0, DType.I64)
    for axis, (size, count) in enumerate(zip(x.shape[first:], counts, strict=True)):
        positions, _ = _bins(size, count)
        bins = tb.gather(bins, positions, first + 2 * axis)
        offsets = tb.reshape(offsets, (*offsets.shape, 1, 1)) * size + positions

    def taps_last(x: Value) -> Value:
        lead = x.rank - 2 * rank
        order = [*range(lead), *range(lead, x.rank, 2), *range(lead + 1, x.rank, 2)]
        return merge_axes(tb.transpose(x, order), lead + rank, rank)

    bins, offsets = taps_last(bins), taps_last(offsets)
    is_best = tb.equal(tb.iota(bins.shape[-1]), best_index(bins, -1, largest=True))
    largest = _even_pool("max", x, counts) or tb.reduce("max", bins, [-1], keep=False)
    return [largest, tb.reduce("sum", tb.where(is_best, offsets, 0), [-1], keep=False)]


for _rank in (1, 2, 3):
    aten(f"max_pool{_rank}d")(functools.partial(max_pool, _rank, False))
    aten(f"max_pool{_rank}d_with_indices")(functools.partial(max_pool, _rank, True))
    aten(f"avg_pool{_rank}d")(functools.partial(average_pool, _rank))
