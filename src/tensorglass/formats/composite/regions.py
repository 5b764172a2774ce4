"""Pooling over regions of interest. A loop takes one box at a time, as each has its own number of samples."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorglass.formats.composite.operands import merge_axes, widen
from tensorglass.formats.composite.resize import filter_weights
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect


def roi_align(
    x: Value, boxes: Value, images: Value, bins: Sequence[int], scale: float, samples: int, aligned: bool, is_max: bool
) -> Value:
    """`boxes` holds x1, y1, x2, y2. With `samples` of 0, a bin has one for each pixel that it spans."""
    corners = widen(boxes) * scale - (0.5 if aligned else 0)

    def taps(start: Value, end: Value, count: int, size: Dim) -> tuple[Value, Value]:
        step = (end - start if aligned else tb.maximum(end - start, 1)) / count
        wanted = tb.scalar(samples, DType.I64) if samples else tb.cast(tb.ceil(step), DType.I64)
        (per_bin,) = tb.sizes_of(tb.maximum(wanted, 1))
        bin_starts = start + tb.cast(tb.iota(count, 0, 3), step.dtype) * step
        points = bin_starts + (tb.cast(tb.iota(per_bin, 1, 3), step.dtype) + 0.5) * step / per_bin
        clipped = tb.clip(points, 0, size - 1)
        places = tb.floor(clipped) + tb.constant([0, 1], step.dtype)
        counts = (points >= -1) & (points <= size) & (wanted > 0)
        weights = tb.where(counts, filter_weights(places - clipped, "linear"), 0) / (1 if is_max else per_bin)
        indices = tb.clip(tb.cast(places, DType.I32), 0, size - 1)
        return merge_axes(indices, 1), merge_axes(tb.cast(weights, x.dtype.wide), 1)

    def pool(image: Value, box: Sequence[Value]) -> Value:
        rows, row_weights = taps(box[1], box[3], bins[0], x.shape[2])
        columns, column_weights = taps(box[0], box[2], bins[1], x.shape[3])
        image, columns = _cropped_to(image, columns)
        if not is_max:
            return tb.resample(tb.resample(image, 1, rows, row_weights), 2, columns, column_weights)
        # ONNX takes the largest weighted corner, and not the largest interpolated value.
        patches = widen(tb.gather(tb.gather(image, columns, 2), rows, 1))
        weighted = patches * (tb.unsqueeze(row_weights, 2, 3) * column_weights)
        return tb.cast(tb.reduce("max", weighted, (2, 4), keep=False), x.dtype)

    return _for_each_box(x, corners, images, bins, pool)


def roi_max_pool(x: Value, boxes: Value, images: Value, bins: Sequence[int], scale: float) -> Value:
    """Corners are rounded to pixels, and a bin that holds none gives 0."""
    scaled = widen(boxes) * scale
    corners = tb.apply("sign", scaled) * tb.floor(tb.absolute(scaled) + 0.5)

    def pool(image: Value, box: Sequence[Value]) -> Value:
        filled = []
        for axis, start, end in ((1, box[1], box[3]), (2, box[0], box[2])):
            count, size = bins[axis - 1], image.shape[axis]
            edges = tb.cast(tb.iota(count + 1, 0, 2), start.dtype) * (tb.maximum(end - start + 1, 1) / count)
            first = tb.clip(tb.cast(tb.floor(tb.narrow(edges, 0, 0, count)) + start, DType.I64), 0, size)
            stop = tb.clip(tb.cast(tb.ceil(tb.narrow(edges, 0, 1, count)) + start, DType.I64), 0, size)
            (widest,) = tb.sizes_of(tb.maximum(tb.reduce("max", stop - first), 1))
            indices = tb.maximum(tb.minimum(first + tb.iota(widest), stop - 1), 0)
            image = tb.reduce("max", tb.gather(image, indices, axis), [axis + 1], keep=False)
            filled.append(tb.along(first < stop, axis, 3))
        return tb.where(filled[0] & filled[1], image, 0)

    return _for_each_box(x, corners, images, bins, pool)


def _for_each_box(
    x: Value, boxes: Value, images: Value, bins: Sequence[int], pool: Callable[[Value, Sequence[Value]], Value]
) -> Value:
    expect(x.rank == 4 and len(bins) == 2 and min(bins) > 0, f"can't pool {x.type} into {list(bins)} bins")
    expect(boxes.rank == 2, f"the boxes must be a matrix, not {boxes.type}")
    count = boxes.shape[0]
    boxes, images = tb.assume_shape(boxes, (count, 4)), tb.assume_shape(images, (count,))

    def body(index: Dim, _: list[Value]) -> tuple[None, list[Value], list[Value]]:
        image = tb.index_axis(x, 0, tb.dims_of(tb.index_axis(images, 0, index))[0])
        box = tb.index_axis(boxes, 0, index)
        return None, [], [pool(image, [tb.index_axis(box, 0, corner) for corner in range(4)])]

    return tb.loop(count, [], body)[1][0]


def _cropped_to(image: Value, columns: Value) -> tuple[Value, Value]:
    """Crops the image to the columns that are read, so that the work follows the box's width and not the image's."""
    first = tb.reduce("min", columns, keep=False)
    start, width = tb.dims_of(tb.stack([first, tb.reduce("max", columns, keep=False) - first + 1], 0), 0, dims.MAX_SIZE)
    return tb.narrow(image, 2, start, width), columns - first
