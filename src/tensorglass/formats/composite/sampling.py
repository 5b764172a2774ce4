"""Reading an image at points between its pixels."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorglass.formats.composite.indexing import gather_at
from tensorglass.formats.composite.operands import merge_axes, split_axis, widen
from tensorglass.formats.composite.resize import filter_radius, filter_weights
from tensorglass.formats.composite.windows import tap_grid
from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect


def grid_sample(x: Value, grid: Value, mode: str, padding: str, align_corners: bool) -> Value:
    """`mode` is "nearest", "linear" or "cubic", and `padding` is "zeros", "border" or "reflection"."""
    expect(x.rank == grid.rank > 2 and grid.dtype.is_float, f"can't sample {x.type} by the grid {grid.type}")
    grid = widen(tb.assume_shape(grid, (x.shape[0], *grid.shape[1:-1], x.rank - 2)))
    points = []
    for axis, size in enumerate(x.shape[2:]):
        shifted = tb.index_axis(grid, -1, -1 - axis) + 1
        points.append(shifted / 2 * (size - 1) if align_corners else (shifted * size - 1) / 2)
    sampled = sample(tb.move_axis(x, 1, -1), points, mode, padding, 0 if align_corners else 0.5)
    return tb.move_axis(tb.cast(sampled, x.dtype), -1, 1)


def affine_grid(theta: Value, spatial: Sequence[Dim], align_corners: bool) -> Value:
    """The grid for `grid_sample` that applies the matrices [N, rank, rank + 1]."""
    rank = len(spatial)
    expect(theta.rank == 3, f"the matrices must have three axes, but they are {theta.type}")
    matrices = tb.unsqueeze(widen(tb.assume_shape(theta, (theta.shape[0], rank, rank + 1))), *range(1, rank + 1))
    grid = tb.index_axis(matrices, -1, rank)
    for axis, size in enumerate(spatial):
        doubled = tb.cast(tb.iota(size, axis, rank + 1) * 2, grid.dtype)
        places = doubled / dims.maximum(size - 1, 1) - 1 if align_corners else (doubled + 1) / size - 1
        grid += places * tb.index_axis(matrices, -1, rank - 1 - axis)
    return tb.cast(grid, theta.dtype)


def deform_conv(
    x: Value, w: Value, offsets: Value, mask: Value | None, window: ops.Window, groups: int, offset_groups: int
) -> Value:
    """A convolution each of whose taps is moved by its own offset, and scaled by `mask`."""
    batch, kernel, rank = x.shape[0], w.shape[2:], x.rank - 2
    counts = tb.require_sizes(window.positions(x.shape[2:], kernel))
    taps, images = dims.product(kernel), batch * offset_groups
    image = tb.move_axis(merge_axes(split_axis(x, 1, offset_groups), 0), 1, -1)
    offsets = widen(tb.assume_shape(offsets, (batch, offset_groups * taps * rank, *counts)))
    offsets = tb.reshape(offsets, (images, *kernel, rank, *counts))
    points = [
        tb.index_axis(offsets, 1 + rank, axis) + tb.cast(places - window.before[axis], offsets.dtype)
        for axis, places in enumerate(tap_grid(window, kernel, counts))
    ]
    sampled = tb.move_axis(sample(image, points, "linear", "zeros"), -1, 1)
    if mask is not None:
        mask = tb.assume_shape(mask, (batch, offset_groups * taps, *counts))
        sampled *= tb.reshape(widen(mask), (images, 1, *kernel, *counts))
    weights = merge_axes(split_axis(widen(w), 0, groups), 2, rank + 1)
    tb.require(
        dims.equal(x.shape[1], w.shape[1] * groups), "the input {} does not fit the weights {}", x.shape, w.shape
    )
    columns = tb.reshape(sampled, (batch, groups, weights.shape[2], dims.product(counts)))
    return tb.cast(tb.reshape(tb.matmul(weights, columns), (batch, w.shape[0], *counts)), x.dtype)


def sample(
    image: Value, points: Sequence[Value], mode: str, padding: str, margin: float = 0, images: Value | None = None
) -> Value:
    """Reads [N, *spatial, C] at pixel coordinates [N, ...], one tensor for each axis, to give [N, ..., C].

    Reflection is about a line `margin` past the centre of the last pixel. `images` says which image each point is in,
    if that is not its position along the first axis.
    """
    rank, shape = len(points), points[0].shape
    coordinates, weights, conditions = [images or tb.iota(image.shape[0], 0, len(shape))], [], []
    for axis, (point, size) in enumerate(zip(points, image.shape[1:-1], strict=True)):
        radius = filter_radius(mode)
        # Farther out, every tap is in the padding; this keeps infinity out of the weights.
        point = _reflect(point, size, margin) if padding == "reflection" else tb.clip(point, -radius - 1, size + radius)
        if mode == "nearest":
            places = tb.rint(point)
        else:
            places = tb.floor(point) + tb.cast(tb.iota(2 * radius, axis, rank + len(shape)) + (1 - radius), point.dtype)
            weights.append(filter_weights(places - point, mode))
        if padding == "zeros":
            conditions.append((places >= 0) & (places < size))
        elif padding == "reflection" and mode != "nearest":
            places = _reflect(places, size, margin)
        coordinates.append(tb.clip(tb.cast(places, DType.I64), 0, size - 1))
    values = gather_at(image, coordinates)
    for inside in conditions:
        values = tb.where(tb.unsqueeze(inside, -1), values, 0)
    if not weights:
        return values
    values = widen(values)
    weight = tb.cast(math.prod(weights[1:], start=weights[0]), values.dtype)
    return tb.reduce("sum", values * tb.unsqueeze(weight, -1), range(rank), keep=False)


def _reflect(point: Value, size: Dim, margin: float) -> Value:
    period = tb.scalar(2 * (size - 1), point.dtype) + 4 * margin
    phase = (point + margin) % tb.maximum(period, 1)
    return tb.minimum(phase, period - phase) - margin
