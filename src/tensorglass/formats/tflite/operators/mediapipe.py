"""MediaPipe's custom operators. The options of some are a structure of TFLite's C interface."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorglass.errors import UnsupportedError
from tensorglass.formats.composite import (
    arithmetic,
    indexing,
    sampling,
    windows,
)
from tensorglass.formats.tflite.layout import channels_first, channels_last, transposed
from tensorglass.formats.tflite.operators.arguments import Settings, biased
from tensorglass.formats.tflite.registry import (
    TfliteCall,
    operator,
)
from tensorglass.ir import build as tb
from tensorglass.ir import ops
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect

_SAME = 1
"""As the C interface numbers it."""
_LATER_FORM = "Only the second version."


def _numbers(call: TfliteCall, count: int) -> list[int]:
    """The padding, and then sizes."""
    content = call.operation.custom_options
    expect(content.size >= 4 * count, "its options are too short")
    numbers: list[int] = content[: 4 * count].view("<i4").tolist()
    expect(min(numbers[1:]) > 0, "its strides and sizes must be positive")
    return numbers


def _window(padding: int, strides: tuple[int, int], x: Value, kernel: Sequence[Dim]) -> ops.Window:
    window = ops.Window.dense(2)._replace(strides=strides)
    return windows.same_padding(window, x.shape[2:], kernel, extra_first=False) if padding == _SAME else window


@operator("Convolution2DTransposeBias", is_custom=True)
def convolution_transpose_bias(call: TfliteCall, x: Value, w: Value, bias: Value) -> Value:
    """Unlike TRANSPOSE_CONV, it crops by the padding that a convolution of its input would have."""
    padding, across, down = _numbers(call, 3)
    x, w = channels_first(x), transposed(w, (3, 0, 1, 2))
    window = _window(padding, (down, across), x, w.shape[2:])
    before, after = ((0, 0, *(-amount for amount in side)) for side in (window.before, window.after))
    return channels_last(biased(call, tb.pad(tb.conv_transpose(x, w, window.unpadded()), before, after), bias, 1))


@operator("MaxPoolingWithArgmax2D", is_custom=True)
def max_pool_with_argmax(call: TfliteCall, x: Value) -> list[Value]:
    """Each maximum, and its place within its window. That is a float, with 0.1 added so that it survives truncation."""
    padding, across, down, width, height = _numbers(call, 5)
    x, kernel = channels_first(x), (height, width)
    window = _window(padding, (down, across), x, kernel)
    pooled = tb.pool("max", x, kernel, window)
    coordinates = indexing.coordinates_of(windows.max_pool_positions(x, pooled, kernel, window), x.shape[2:])
    row, column = (place - corner for place, corner in zip(coordinates, _corners(window, pooled), strict=True))
    return [channels_last(pooled), channels_last(tb.cast(row * width + column, DType.F32) + 0.1)]


def _corners(window: ops.Window, pooled: Value) -> list[Value]:
    """The row and the column at which each window starts."""
    return [tb.iota(pooled.shape[2 + axis], axis, 2) * window.strides[axis] - window.before[axis] for axis in (0, 1)]


@operator("MaxUnpooling2D", is_custom=True, note="The strides must equal the window's size.")
def max_unpooling(call: TfliteCall, x: Value, places: Value) -> Value:
    _, across, down, width, height = _numbers(call, 5)
    if (down, across) != (height, width):
        raise UnsupportedError("its strides must equal the size of its window")
    batch, rows, columns, depth = x.shape
    taps = tb.iota(height, 0, 4) * width + tb.iota(width, 0, 2)
    is_here = tb.equal(tb.unsqueeze(tb.cast(places, DType.I64), 2, 4), taps)
    return tb.reshape(tb.where(is_here, tb.unsqueeze(x, 2, 4), 0), (batch, rows * height, columns * width, depth))


def _transformed(matrix: Value, x: Value, y: Value) -> list[Value]:
    """Points of the plane, moved by a 4×4 matrix."""
    entries = [tb.index_axis(tb.reshape(matrix, (16,)), 0, place) for place in range(8)]
    return [entries[row] * x + entries[row + 1] * y + entries[row + 3] for row in (0, 4)]


@operator("TransformLandmarks", is_custom=True, note=_LATER_FORM)
def transform_landmarks(call: TfliteCall, landmarks: Value, matrix: Value) -> Value:
    expect(landmarks.rank == 3, f"the landmarks must have three axes, but they are {landmarks.type}")
    x, y, depth = tb.split(landmarks, 2, [1, 1, landmarks.shape[2] - 2])
    return tb.concat([*_transformed(matrix, x, y), depth], 2)


@operator("TransformTensorBilinear", is_custom=True, note=_LATER_FORM)
def transform_tensor_bilinear(call: TfliteCall, image: Value, matrix: Value) -> Value:
    """The matrix takes the centres of the result's pixels into the image. Those that fall outside it are zero."""
    expect(image.rank == 4 and matrix.rank == 3, f"can't transform {image.type} by {matrix.type}")
    sizes = tb.require_sizes([Settings(call).integer(f"output_{name}") for name in ("height", "width")])
    rows, columns = (tb.cast(tb.iota(size, axis, 2), DType.F32) + 0.5 for axis, size in enumerate(sizes))
    x, y = (tb.unsqueeze(point - 0.5, 0) for point in _transformed(matrix, columns, rows))
    is_inside = (x >= 0) & (x <= image.shape[2] - 1) & (y >= 0) & (y <= image.shape[1] - 1)
    return tb.where(tb.unsqueeze(is_inside, -1), sampling.sample(image, [y, x], "linear", "border"), 0)


@operator("Landmarks2TransformMatrix", is_custom=True, note=_LATER_FORM)
def landmarks_to_transform_matrix(call: TfliteCall, landmarks: Value) -> Value:
    """The matrix that takes a crop into the image. The crop holds some of the landmarks, and is aligned with two."""
    expect(landmarks.rank == 3, f"the landmarks must have three axes, but they are {landmarks.type}")
    settings, points = Settings(call), tb.narrow(tb.reshape(landmarks, (-1, 3)), 1, 0, 2)
    left, right = (tb.index_axis(points, 0, settings.integer(f"{side}_rotation_idx")) for side in ("left", "right"))
    run, rise = tb.split(right - left, 0, [1, 1])
    angle = arithmetic.angle(rise, run) - settings.real("target_rotation_radians")
    cos, sin = tb.cos(angle), tb.sin(angle)
    rotation = tb.reshape(tb.concat([cos, -sin, sin, cos], 0), (2, 2))

    aligned = tb.matmul(tb.gather(points, tb.constant(settings.integers("subset_idxs"), DType.I64), 0), rotation)
    low, high = (tb.reduce(kind, aligned, [0], keep=False) for kind in ("min", "max"))
    margins = tb.constant([settings.real("scale_x"), settings.real("scale_y")], DType.F32)
    size = tb.constant([settings.integer("output_width"), settings.integer("output_height")], DType.F32)
    extent = (high - low) * margins
    corner = tb.matmul(rotation, tb.unsqueeze((high + low - extent) / 2, 1))
    upper = tb.concat([tb.pad_axis(rotation * (extent / size), 1, 0, 1), corner], 1)
    return tb.unsqueeze(tb.concat([upper, tb.constant(np.eye(4)[2:], DType.F32)], 0), 0)
