"""Operations on windows of an image: padding them, pooling, and moving them into channels and back."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence

from tensorglass.formats.composite.indexing import flat_positions, scatter_at
from tensorglass.formats.composite.operands import merge_axes, split_axis, widen
from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Dim
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect, replace_at

_MOST_SHIFTS = 7
"""Each tap and each step of a stride costs a kernel or two, so columns of longer windows are scattered instead."""


def same_padding(window: ops.Window, spatial: Sequence[Dim], kernel: Sequence[Dim], extra_first: bool) -> ops.Window:
    """Padded so that an axis of size n has ceil(n / stride) positions. `extra_first` places an odd element."""
    smaller, larger = [], []
    for size, span, stride in zip(spatial, window.spans(kernel), window.strides, strict=True):
        total = span - 1 - (size - 1) % stride
        # Without the maximum, which only a short window needs, the result's size simplifies.
        total = total if dims.provably_at_most(stride, span) else dims.maximum(total, 0)
        smaller.append(total // 2)
        larger.append(total - total // 2)
    before, after = (larger, smaller) if extra_first else (smaller, larger)
    return window._replace(before=tuple(before), after=tuple(after))


def with_overhang(window: ops.Window, spatial: Sequence[Dim], kernel: Sequence[int]) -> ops.Window:
    """Ceil mode: padded further, for a last position that starts inside the input and ends past its padding."""
    spans = window.spans(kernel)
    steps = zip(window.after, window.strides, spans, strict=True)
    widest = window._replace(after=tuple(dims.minimum(after + stride - 1, span - 1) for after, stride, span in steps))
    after = []
    for amount, size, span, stride in zip(widest.after, widest.padded(spatial), spans, window.strides, strict=True):
        unread = (size - span) % stride
        after.append(dims.maximum(amount - unread, 0) if isinstance(unread, int) else amount)
    return window._replace(after=tuple(after))


def tap_coordinates(window: ops.Window, axis: int, count: Dim, taps: Dim) -> Value:
    """[count, taps]: where each tap of each position falls along one spatial axis of the unpadded input."""
    starts = tb.iota(count, 0, 2) * window.strides[axis] - window.before[axis]
    return starts + tb.iota(taps) * window.dilations[axis]


def tap_grid(window: ops.Window, kernel: Sequence[Dim], counts: Sequence[Dim]) -> list[Value]:
    """For each spatial axis, where the taps fall in the padded input, shaped to broadcast to [*kernel, *counts]."""
    rank = len(kernel)
    return [
        tb.iota(kernel[axis], axis, 2 * rank) * window.dilations[axis]
        + tb.iota(counts[axis], rank + axis, 2 * rank) * window.strides[axis]
        for axis in range(rank)
    ]


def average_pool(x: Value, kernel: Sequence[int], window: ops.Window, counted: ops.Window) -> Value:
    """Only the padding of `counted` adds to a divisor."""
    mean = tb.pool("mean", x, kernel, window)
    shares = []
    for axis, (size, count, taps) in enumerate(zip(x.shape[2:], mean.shape[2:], kernel, strict=True)):
        before, after = counted.before[axis], counted.after[axis]
        if before != window.before[axis] or not dims.provably_at_most(window.after[axis], after):
            coordinates = tap_coordinates(window, axis, count, taps)
            inside = tb.cast((coordinates >= -before) & (coordinates < size + after), x.dtype.wide)
            shares.append(tb.along(taps / tb.maximum(tb.reduce("sum", inside, [1]), 1), axis + 2, x.rank))
    if not shares:
        return mean
    return tb.cast(tb.cast(mean, x.dtype.wide) * math.prod(shares[1:], start=shares[0]), x.dtype)


def local_response_norm(x: Value, size: int, before: int, alpha: float, beta: float, bias: float) -> Value:
    """Each channel is damped by the energy of `size` neighbours, of which `before` precede it."""
    wide = widen(x)
    # The channels become the rows of an image, down which a pooling window slides.
    image = tb.unsqueeze(merge_axes(wide, 2, x.rank - 2), 1)
    window = ops.Window.dense(2)._replace(before=(before, 0), after=(size - 1 - before, 0))
    energy = tb.reshape(tb.pool("mean", image * image, (size, 1), window), x.shape)
    return tb.cast(wide / tb.power(energy * alpha + bias, beta), x.dtype)


def max_pool_positions(x: Value, pooled: Value, kernel: Sequence[int], window: ops.Window) -> Value:
    """For each element of `pooled`, the row-major offset within its channel of the first element that gave it."""
    spatial = x.shape[2:]
    tap_axes = range(3, 2 + 2 * len(spatial), 2)
    patches, coordinates, conditions = x, [], []
    for axis, (size, count, taps) in enumerate(zip(spatial, pooled.shape[2:], kernel, strict=True)):
        wanted = tap_coordinates(window, axis, count, taps)
        patches = tb.gather(patches, tb.clip(wanted, 0, size - 1), 2 + 2 * axis)
        coordinates.append(tb.reshape(wanted, (count, taps, *(1, 1) * (len(spatial) - 1 - axis))))
        conditions.append((coordinates[-1] >= 0) & (coordinates[-1] < size))
    wins = tb.equal(patches, tb.unsqueeze(pooled, *tap_axes))
    if x.dtype.is_float:
        wins |= tb.isnan(patches)
    for inside in conditions:
        wins &= inside
    candidates = tb.where(wins, flat_positions(coordinates, spatial), dims.product(spatial) - 1)
    return tb.reduce("min", candidates, tap_axes, keep=False)


def fold_columns(columns: Value, image: Sequence[Dim], kernel: Sequence[Dim], window: ops.Window) -> Value:
    """Sums [N, C * taps, positions] into [N, C, *image]."""
    padded, counts = window.padded(image), tb.require_sizes(window.positions(image, kernel))
    taps = dims.product(kernel)
    batch, channels = columns.shape[0], columns.shape[1] // taps
    columns = tb.assume_shape(columns, (batch, channels * taps, dims.product(counts)))
    can_shift = columns.dtype.kind != "bool" and dims.is_static((*image, *kernel, *padded, *window.before))
    if can_shift and max(dims.static((*kernel, *window.strides))) <= _MOST_SHIFTS:
        result = tb.reshape(columns, (batch, channels, *kernel, *counts))
        for axis, length in enumerate(dims.static(image)):
            result = _add_shifted(result, window, axis, length)
        return result
    rows = tb.move_axis(tb.reshape(columns, (batch * channels, *kernel, *counts)), 0, -1)
    coordinates = tap_grid(window, kernel, counts)
    total = scatter_at(tb.full((*padded, batch * channels), 0, columns.dtype), coordinates, rows, "add")
    result = tb.reshape(tb.move_axis(total, -1, 0), (batch, channels, *padded))
    for axis, size in enumerate(image):
        result = tb.narrow(result, axis + 2, window.before[axis], size)
    return result


def _add_shifted(x: Value, window: ops.Window, axis: int, size: int) -> Value:
    """Sums over the taps in axis 2, which move along one spatial axis. Each stretch of the result is a sum of views."""
    along, stride = 1 + len(window.strides), window.strides[axis]
    taps, count, before = dims.static((x.shape[2], x.shape[along + 1], window.before[axis]))
    landings = [divmod(tap * window.dilations[axis] - before, stride) for tap in range(taps)]
    shape, length = replace_at(x.shape, 2), -(-size // stride)

    def phase(remainder: int) -> Value:
        shifts = {tap: shift for tap, (shift, own) in enumerate(landings) if own == remainder}
        ends = {min(max(shift + extent, 0), length) for shift in shifts.values() for extent in (0, count)}
        stretches = []
        for start, stop in itertools.pairwise([0, *sorted(ends - {0, length}), length]):
            covering = {tap: start - shift for tap, shift in shifts.items() if shift <= start < shift + count}
            terms = (tb.narrow(tb.index_axis(x, 2, tap), along, first, stop - start) for tap, first in covering.items())
            stretches.append(
                functools.reduce(operator.add, terms, tb.full(replace_at(shape, along, stop - start), 0, x.dtype))
            )
        return tb.concat(stretches, along)

    return tb.narrow(merge_axes(tb.stack([*map(phase, range(stride))], along + 1), along), along, 0, size)


def depth_to_space(x: Value, height: int, width: int, axis: int, blocks_first: bool) -> Value:
    """Each pixel becomes a block, whose elements come from the outer or the inner part of `axis`, which is 0 or 1."""
    _expect_blocks(x, height, width)
    area, place = height * width, axis if blocks_first else axis + 1
    x = (
        split_axis(x, axis, area)
        if blocks_first
        else tb.reshape(x, replace_at(x.shape, axis, x.shape[axis] // area, area))
    )
    outer = [other for other in range(4) if other not in (place, place + 1)]
    woven = tb.transpose(split_axis(x, place, height), (*outer, 4, place, 5, place + 1))
    return merge_axes(merge_axes(woven, 4), 2)


def space_to_depth(x: Value, height: int, width: int, axis: int, blocks_first: bool) -> Value:
    """The inverse of `depth_to_space`."""
    _expect_blocks(x, height, width)
    woven = tb.reshape(x, (*x.shape[:2], x.shape[2] // height, height, x.shape[3] // width, width))
    others, place = (0, 1, 2, 4), axis if blocks_first else axis + 1
    return merge_axes(tb.transpose(woven, (*others[:place], 3, 5, *others[place:])), axis, 3)


def _expect_blocks(x: Value, height: int, width: int) -> None:
    expect(x.rank == 4, f"expected 4 axes, but got {x.type}")
    expect(min(height, width) > 0, "a block's size must be positive")
