"""Operators that rearrange, join and pad tensors, or make them from sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from tensorglass.errors import ModelError
from tensorglass.formats.composite import (
    padding,
    ranges,
    windows,
)
from tensorglass.formats.composite.operands import as_matrix, merge_axes
from tensorglass.formats.coreml.operators.arguments import alike, expect_rank, in_pairs
from tensorglass.formats.coreml.registry import operation
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim, Shape
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect

_MAX_PARTS = 2**16


@operation("shape")
def shape_(x: Value) -> Value:
    return tb.cast(tb.sizes(x.shape), DType.I32)


@operation("fill")
def fill(shape: Value, value: Value | None = None) -> Value:
    return _filled(tb.sizes_of(shape), value)


@operation("fill_like")
def fill_like(ref_tensor: Value, value: Value | None = None) -> Value:
    return _filled(ref_tensor.shape, value)


def _filled(shape: Shape, value: Value | None) -> Value:
    return tb.broadcast_to(tb.reshape(value, ()) if value else tb.scalar(0, DType.F32), shape)


@operation("range_1d")
def range_1d(end: Value, start: Value, step: Value) -> Value:
    first, limit, stride = (tb.reshape(x, ()) for x in (start, end, step))
    if all(x.dtype.is_integer for x in (first, limit, stride)):
        return tb.cast(ranges.whole_range(*(tb.dims_of(x)[0] for x in (first, limit, stride))), start.dtype)
    return tb.cast(ranges.real_range(*(tb.cast(x, DType.F32) for x in (first, limit, stride))), start.dtype)


@operation("reshape")
def reshape(x: Value, shape: Value) -> Value:
    """A 0 stands for the size of the axis in the same place, counted from the right."""
    wanted = tb.dims_of(shape)
    inherited = ((1,) * len(wanted) + x.shape)[x.rank :]
    sizes = [_size_or(size, own) for size, own in zip(wanted, inherited, strict=True)]
    if -1 not in sizes and any(dims.bounds(size)[0] < 0 for size in sizes):
        rest = dims.maximum(dims.product(dims.maximum(size, 1) for size in sizes), 1)
        sizes = [dims.select(dims.equal(size, -1), x.size // rest, size) for size in sizes]
    tb.require_sizes([size for size in sizes if size != -1])
    return tb.reshape(x, [size if size == -1 else tb.as_size(size) for size in sizes])


def _size_or(size: Dim, inherited: Dim) -> Dim:
    """A size computed from shapes is taken literally: if it is 0, the tensor is empty under either meaning."""
    if not isinstance(size, int) and all(symbol.low >= 0 for symbol in dims.symbols(size)):
        return size
    return dims.select(dims.equal(size, 0), inherited, size)


@operation("reshape_like")
def reshape_like(
    x: Value, ref_tensors: list[Value], begins: list[int], ends: list[int], end_masks: list[bool]
) -> Value:
    expect(len(ref_tensors) == len(begins) == len(ends) == len(end_masks), "each reference needs its own bounds")
    parts = zip(ref_tensors, begins, ends, end_masks, strict=True)
    return tb.reshape(
        x, [size for ref, begin, end, open_ in parts for size in ref.shape[begin : None if open_ else end]]
    )


@operation("flatten2d")
def flatten2d(x: Value, axis: int = 1) -> Value:
    return as_matrix(x, axis)


@operation("expand_dims")
def expand_dims(x: Value, axes: tuple[int, ...]) -> Value:
    return tb.unsqueeze(x, *axes)


@operation("squeeze")
def squeeze(x: Value, axes: tuple[int, ...] | None = None) -> Value:
    """As in PyTorch, a listed axis of another size than 1 stays."""
    if axes is None:
        return tb.reshape(x, [size for size in x.shape if size != 1])
    return tb.squeeze(x, *(axis for axis in tb.axes_of(axes, x.rank) if dims.equal(x.shape[axis], 1) != 0))


@operation("transpose")
def transpose(x: Value, perm: tuple[int, ...]) -> Value:
    return tb.transpose(x, perm)


@operation("reverse")
def reverse(x: Value, axes: tuple[int, ...] | None = None) -> Value:
    return tb.flip(x, *(range(x.rank) if axes is None else axes))


@operation("tile")
def tile(x: Value, reps: Value) -> Value:
    return tb.tile(x, tb.sizes_of(reps))


@operation("concat")
def concat(values: list[Value], axis: int, interleave: bool = False) -> Value:
    parts = [tb.unsqueeze(value, 0) if value.rank == 0 else value for value in values]
    if not (interleave and parts):
        return tb.concat(parts, axis)
    axis = tb.axis_of(axis, parts[0].rank)
    return merge_axes(tb.stack(parts, axis + 1), axis)


@operation("stack")
def stack(values: list[Value], axis: int) -> Value:
    return tb.stack(values, axis)


@operation("split")
def split(x: Value, axis: int, num_splits: int | None = None, split_sizes: Value | None = None) -> list[Value]:
    if split_sizes is not None:
        return tb.split(x, axis, tb.sizes_of(split_sizes))
    if num_splits is None or not 0 < num_splits <= _MAX_PARTS:
        raise ModelError(f"it needs split_sizes, or num_splits from 1 to {_MAX_PARTS}")
    return tb.split(x, axis, [x.shape[tb.axis_of(axis, x.rank)] // num_splits] * num_splits)


@operation("pad")
def pad_(
    x: Value,
    pad: Value,
    mode: Literal["constant", "reflect", "replicate"] = "constant",
    constant_val: Value | None = None,
) -> Value:
    amounts = tb.dims_of(pad)
    before, after = in_pairs("pad", [0] * (2 * x.rank - len(amounts)) + amounts, x.rank)
    expect(len(amounts) % 2 == 0, "pad must hold pairs")
    if mode != "constant":
        return padding.pad_from_self(x, before, after, "edge" if mode == "replicate" else mode)
    return tb.pad(x, before, after, alike(constant_val, x) if constant_val else 0)


@operation("crop")
def crop(x: Value, crop_height: tuple[int, ...], crop_width: tuple[int, ...]) -> Value:
    return _cropped(x, [*crop_height, *crop_width])


def _cropped(x: Value, amounts: Sequence[int]) -> Value:
    expect_rank(x, 2)
    for axis, before, after in zip((-2, -1), *in_pairs("the crop", amounts, 2), strict=True):
        x = tb.narrow(x, axis, before, x.shape[axis] - before - after)
    return x


@operation("depth_to_space")
def depth_to_space(x: Value, block_size: int) -> Value:
    return windows.depth_to_space(x, block_size, block_size, 1, blocks_first=True)


@operation("space_to_depth")
def space_to_depth(x: Value, block_size: int) -> Value:
    return windows.space_to_depth(x, block_size, block_size, 1, blocks_first=True)


@operation("pixel_shuffle")
def pixel_shuffle(x: Value, upscale_factor: int) -> Value:
    return windows.depth_to_space(x, upscale_factor, upscale_factor, 1, blocks_first=False)


@operation("pixel_unshuffle")
def pixel_unshuffle(x: Value, downscale_factor: int) -> Value:
    return windows.space_to_depth(x, downscale_factor, downscale_factor, 1, blocks_first=False)


@operation("batch_to_space")
def batch_to_space(x: Value, block_shape: tuple[int, ...], crops: tuple[int, ...]) -> Value:
    (height,), (width,) = in_pairs("block_shape", block_shape, 1)
    return _cropped(windows.depth_to_space(x, height, width, 0, blocks_first=True), crops)


@operation("space_to_batch")
def space_to_batch(x: Value, block_shape: tuple[int, ...], paddings: tuple[int, ...]) -> Value:
    (height,), (width,) = in_pairs("block_shape", block_shape, 1)
    before, after = in_pairs("paddings", paddings, 2)
    return windows.space_to_depth(tb.pad(x, (0, 0, *before), (0, 0, *after)), height, width, 0, blocks_first=True)
