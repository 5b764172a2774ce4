"""Resizing images, and reading them at computed points."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.formats.composite import (
    indexing,
    resize,
    sampling,
)
from tensorglass.formats.composite.operands import split_axis, widen
from tensorglass.formats.coreml.operators.arguments import expect_rank
from tensorglass.formats.coreml.registry import operation
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect

_Sampling = Literal["DEFAULT", "STRICT_ALIGN_CORNERS", "ALIGN_CORNERS", "OFFSET_CORNERS", "UNALIGN_CORNERS"]
_BoxLayout = Literal[
    "CORNERS_HEIGHT_FIRST", "CORNERS_WIDTH_FIRST", "CENTER_SIZE_HEIGHT_FIRST", "CENTER_SIZE_WIDTH_FIRST"
]
_Padding = Literal["constant", "border", "reflection", "symmetric"]
_Coordinates = Literal["unnormalized", "normalized_minus_one_to_one", "normalized_zero_to_one"]

_MAPPINGS = {
    "DEFAULT": "asymmetric",
    "STRICT_ALIGN_CORNERS": "align_corners",
    "ALIGN_CORNERS": "align_corners",
    "OFFSET_CORNERS": "offset_corners",
    "UNALIGN_CORNERS": "half_pixel",
}
_UPSAMPLE_NEAREST = resize.Method("nearest", "asymmetric", "floor")
_RESIZE_NEAREST = resize.Method("nearest", "tf_half_pixel_for_nn", "floor")
"""The two differ: coremltools maps TensorFlow's `half_pixel_centers` to the second."""


def _resized(x: Value, sizes: Sequence[Dim], method: resize.Method) -> Value:
    """`sizes` are those of the last axes."""
    expect_rank(x, len(sizes))
    targets = [resize.ResizedAxis(axis, size) for axis, size in enumerate(tb.require_sizes(sizes), x.rank - len(sizes))]
    return resize.resize(x, targets, method)


def _interpolated(x: Value, sizes: Sequence[Dim], mode: _Sampling) -> Value:
    if mode == "ALIGN_CORNERS" and any(dims.equal(size, 1) != 0 for size in sizes):
        # A lone sample is taken from the middle, as in a crop of the whole axis.
        whole = (tb.scalar(0, DType.F32), tb.scalar(1, DType.F32))
        expect_rank(x, len(sizes))
        targets = [resize.ResizedAxis(axis, size, region=whole) for axis, size in enumerate(sizes, x.rank - len(sizes))]
        return resize.resize(x, targets, resize.Method("linear", "tf_crop_and_resize"))
    return _resized(x, sizes, resize.Method("linear", _MAPPINGS[mode]))


def _scaled_sizes(x: Value, *factors: float) -> list[Dim]:
    expect_rank(x, 2)
    return [resize.scaled_size(size, tb.scalar(f, DType.F32)) for size, f in zip(x.shape[-2:], factors, strict=True)]


@operation("upsample_nearest_neighbor")
def upsample_nearest_neighbor(x: Value, scale_factor_height: float = 1, scale_factor_width: float = 1) -> Value:
    return _resized(x, _scaled_sizes(x, scale_factor_height, scale_factor_width), _UPSAMPLE_NEAREST)


@operation("resize_nearest_neighbor")
def resize_nearest_neighbor(x: Value, target_size_height: Dim, target_size_width: Dim) -> Value:
    return _resized(x, (target_size_height, target_size_width), _RESIZE_NEAREST)


@operation("upsample_bilinear")
def upsample_bilinear(
    x: Value,
    scale_factor_height: float = 1,
    scale_factor_width: float = 1,
    align_corners: bool = True,
    half_pixel_centers: bool | None = None,
) -> Value:
    if align_corners and half_pixel_centers:
        raise ModelError("align_corners and half_pixel_centers can't both be true")
    unaligned: _Sampling = "DEFAULT" if half_pixel_centers is False else "UNALIGN_CORNERS"
    sizes = _scaled_sizes(x, scale_factor_height, scale_factor_width)
    return _interpolated(x, sizes, "STRICT_ALIGN_CORNERS" if align_corners else unaligned)


@operation("resize_bilinear")
def resize_bilinear(
    x: Value, target_size_height: Dim = 1, target_size_width: Dim = 1, sampling_mode: _Sampling = "DEFAULT"
) -> Value:
    return _interpolated(x, (target_size_height, target_size_width), sampling_mode)


@operation("resize", note="`NEAREST_NEIGHBOR` only with the `DEFAULT` sampling mode.")
def resize_(
    x: Value,
    shape: Value,
    resized_dims: int,
    interpolation_mode: Literal["LINEAR", "NEAREST_NEIGHBOR"] = "LINEAR",
    sampling_mode: _Sampling = "DEFAULT",
) -> Value:
    wanted = tb.sizes_of(shape)
    expect(0 < resized_dims <= min(len(wanted), x.rank), f"resized_dims can't be {resized_dims} here")
    pairs = zip(wanted[-resized_dims:], x.shape[-resized_dims:], strict=True)
    sizes = [dims.select(dims.equal(size, 0), own, size) for size, own in pairs]
    if interpolation_mode == "LINEAR":
        return _interpolated(x, sizes, sampling_mode)
    if sampling_mode != "DEFAULT":
        raise UnsupportedError(f"MIL does not say which neighbour is the nearest under {sampling_mode}; use DEFAULT")
    return _resized(x, sizes, _RESIZE_NEAREST)


@operation("resample")
def resample(
    x: Value,
    coordinates: Value,
    sampling_mode: Literal["bilinear", "nearest"],
    padding_mode: _Padding,
    padding_value: float,
    coordinates_mode: _Coordinates,
    align_corners: bool,
) -> Value:
    expect_rank(x, 4, 4)
    expect_rank(coordinates, 4, 4)
    grid = widen(tb.assume_shape(coordinates, (x.shape[0], *coordinates.shape[1:3], 2)))
    points = []
    for column, size in ((1, x.shape[2]), (0, x.shape[3])):
        point = tb.index_axis(grid, -1, column)
        if coordinates_mode != "unnormalized":
            fraction = point if coordinates_mode == "normalized_zero_to_one" else (point + 1) / 2
            point = fraction * (size - 1) if align_corners else fraction * size - 0.5
        points.append(point)
    mode = "linear" if sampling_mode == "bilinear" else "nearest"
    outside = {"constant": "zeros", "border": "border"}.get(padding_mode, "reflection")
    image = tb.move_axis(x, 1, -1)
    y = widen(sampling.sample(image, points, mode, outside, 0.5 if padding_mode == "symmetric" else 0))
    if padding_mode == "constant" and padding_value:
        covered = sampling.sample(tb.full((*image.shape[:3], 1), 1, y.dtype), points, mode, outside)
        y += (1 - covered) * padding_value
    return tb.move_axis(tb.cast(y, x.dtype), -1, 1)


@operation("affine")
def affine(
    x: Value,
    transform_matrix: Value,
    output_height: int,
    output_width: int,
    sampling_mode: Literal["bilinear", "nearest"],
    padding_mode: _Padding,
    padding_value: float,
    coordinates_mode: Literal["normalized_minus_one_to_one"],
    align_corners: bool,
) -> Value:
    expect_rank(x, 4, 4)
    matrices = split_axis(tb.broadcast_to(widen(transform_matrix), (x.shape[0], 6)), 1, 2)
    grid = sampling.affine_grid(matrices, tb.require_sizes((output_height, output_width)), align_corners)
    return resample(x, grid, sampling_mode, padding_mode, padding_value, coordinates_mode, align_corners)


@operation("crop_resize")
def crop_resize(
    x: Value,
    roi: Value | None = None,
    boxes: Value | None = None,
    box_indices: Value | None = None,
    target_height: int = 1,
    target_width: int = 1,
    normalized_coordinates: bool = False,
    spatial_scale: float = 1,
    box_coordinate_mode: _BoxLayout = "CORNERS_HEIGHT_FIRST",
    sampling_mode: _Sampling = "DEFAULT",
    pad_value: float = 0,
) -> Value:
    """Before iOS 17, `roi` holds the boxes, each either for every image or after the index of one."""
    expect_rank(x, 4, 4)
    if roi is not None:
        boxes, images = _regions(roi, x.shape[0])
    elif boxes is not None:
        expect_rank(boxes, 2, 2)
        images = tb.reshape(box_indices or tb.iota(boxes.shape[0]), (boxes.shape[0], 1))
    else:
        raise ModelError("the input 'boxes' is required")
    numbers = tb.split(tb.cast(boxes, DType.F64) * spatial_scale, 1, [1] * 4)
    columns = (0, 1) if box_coordinate_mode.endswith("HEIGHT_FIRST") else (1, 0)
    points = []
    for column, size, count in zip(columns, x.shape[2:], tb.require_sizes((target_height, target_width)), strict=True):
        start, end = (number * (size - 1) if normalized_coordinates else number for number in numbers[column::2])
        if box_coordinate_mode.startswith("CENTER"):
            start, end = start - end / 2, start + end / 2
        points.append(tb.cast(start + _offsets_in_box(end - start, count, sampling_mode), DType.F32))
    rows, cols = tb.unsqueeze(points[0], 1, 3), tb.unsqueeze(points[1], 1, 2)
    shape = (*images.shape, target_height, target_width)
    sources = tb.unsqueeze(indexing.checked(tb.cast(images, DType.I64), x.shape[0]), 2, 3)
    grid = [tb.broadcast_to(point, shape) for point in (rows, cols)]
    y = tb.cast(sampling.sample(tb.move_axis(x, 1, -1), grid, "linear", "border", images=sources), x.dtype)
    inside = (rows >= 0) & (rows <= x.shape[2] - 1) & (cols >= 0) & (cols <= x.shape[3] - 1)
    y = tb.move_axis(tb.where(tb.unsqueeze(inside, -1), y, pad_value), -1, 2)
    return y if roi else tb.squeeze(y, 1)


def _regions(roi: Value, batch: Dim) -> tuple[Value, Value]:
    """The boxes, and for each a row of the images to cut it from."""
    expect_rank(roi, 5, 5)
    rows = tb.squeeze(roi, 1, 3, 4)
    if rows.shape[1] == 5:
        images, boxes = tb.split(rows, 1, [1, 4])
        return boxes, images
    return rows, tb.broadcast_to(tb.iota(batch), (rows.shape[0], batch))


def _offsets_in_box(extent: Value, count: Dim, mode: _Sampling) -> Value:
    """The samples of `resize_bilinear`, for an input whose last pixel lies `extent` past its first."""
    steps = tb.cast(tb.iota(count), extent.dtype)
    if mode == "ALIGN_CORNERS" and count == 1:
        return extent / 2
    if mode.endswith("_ALIGN_CORNERS") or mode == "ALIGN_CORNERS":
        return extent * steps / dims.maximum(count - 1, 1)
    length = tb.absolute(extent)
    if mode == "OFFSET_CORNERS":
        offsets = (steps + 0.5) * tb.maximum(length, 1) / count
    else:
        half = 0.5 if mode == "UNALIGN_CORNERS" else 0
        offsets = (steps + half) * (length + 1) / count - half
    return tb.clip(offsets, 0, length) * tb.apply("sign", extent)
