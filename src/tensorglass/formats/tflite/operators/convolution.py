"""Convolutions, pools and resizing, of images whose channels come last."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tensorglass.formats.composite import (
    resize,
    windows,
)
from tensorglass.formats.tflite.layout import Layout, channels_first, channels_last, transposed
from tensorglass.formats.tflite.operators.arguments import activated, biased
from tensorglass.formats.tflite.registry import (
    TfliteCall,
    operator,
)
from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect

_SAME = 0


def _window(options: Any, rank: int) -> ops.Window:
    axes = "dhw"[-rank:]
    strides = tuple(getattr(options, f"stride_{axis}") for axis in axes)
    dilations = tuple(getattr(options, f"dilation_{axis}", 1) for axis in axes)
    expect(min(strides + dilations) > 0, "strides and dilations must be positive")
    return ops.Window.dense(rank)._replace(strides=strides, dilations=dilations)


def _padded_window(options: Any, spatial: Sequence[Dim], kernel: Sequence[Dim]) -> ops.Window:
    expect(len(spatial) == len(kernel), f"its input must have {len(kernel) + 2} axes")
    window = _window(options, len(kernel))
    return windows.same_padding(window, spatial, kernel, extra_first=False) if options.padding == _SAME else window


def _convolve(call: TfliteCall, x: Value, w: Value, bias: Value | None) -> Value:
    """The weights are in the IR's order already. The numbers of channels tell how many groups there are."""
    x = channels_first(x)
    if isinstance(x.shape[1], int):
        groups = x.shape[1] // w.shape[1]
    else:
        groups = w.shape[0] // call.options.multiplier if call.operation.type == "DEPTHWISE_CONV_2D" else 1
    y = tb.conv(x, w, _padded_window(call.options, x.shape[2:], w.shape[2:]), dims.static([groups])[0])
    return channels_last(activated(call, biased(call, y, bias, 1)))


@operator("CONV_2D", takes="weights")
def conv_2d(call: TfliteCall, x: Value, w: Value, bias: Value | None) -> Value:
    return _convolve(call, x, transposed(w, (0, 3, 1, 2)), bias)


@operator("DEPTHWISE_CONV_2D", takes="weights")
def depthwise_conv_2d(call: TfliteCall, x: Value, w: Value, bias: Value | None) -> Value:
    return _convolve(call, x, transposed(w, (3, 0, 1, 2)), bias)


@operator("CONV_3D")
def conv_3d(call: TfliteCall, x: Value, w: Value, bias: Value | None) -> Value:
    return _convolve(call, x, transposed(w, (4, 3, 0, 1, 2)), bias)


@operator("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE", takes="weights")
def transpose_conv(call: TfliteCall, shape: Value, w: Value, x: Value, bias: Value | None) -> Value:
    """Its padding is that of the convolution which would take the result back to `x`."""
    w = transposed(w, (3, 0, 1, 2) if call.operation.type == "TRANSPOSE_CONV" else (4, 3, 0, 1, 2))
    spatial = tb.sizes_of(shape)[1:-1]
    window = _padded_window(call.options, spatial, w.shape[2:])
    y = tb.conv_transpose(channels_first(x), w, window.unpadded())
    after = [wanted + cut - size for wanted, cut, size in zip(spatial, window.before, y.shape[2:], strict=True)]
    y = tb.pad(y, (0, 0, *(-cut for cut in window.before)), (0, 0, *after))
    return channels_last(activated(call, biased(call, y, bias, 1, factors=(2, 1))))


def _mean_pool(x: Value, kernel: Sequence[int], window: ops.Window) -> Value:
    return windows.average_pool(x, kernel, window, window.unpadded())


_POOLS: dict[str, Callable[[Value, Sequence[int], ops.Window], Value]] = {
    "AVERAGE_POOL_2D": _mean_pool,
    "L2_POOL_2D": lambda x, kernel, window: tb.sqrt(_mean_pool(x * x, kernel, window)),
    "MAX_POOL_2D": functools.partial(tb.pool, "max"),
}


@operator(*_POOLS)
def pool(call: TfliteCall, x: Value) -> Value:
    x, kernel = channels_first(x), (call.options.height, call.options.width)
    y = _POOLS[call.operation.type](x, kernel, _padded_window(call.options, x.shape[2:], kernel))
    return channels_last(activated(call, y))


@operator("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(call: TfliteCall, x: Value) -> Value:
    options, x = call.options, channels_first(x)
    radius = min(options.radius, dims.bounds(x.shape[1])[1])
    size = 2 * radius + 1
    return channels_last(windows.local_response_norm(x, size, radius, options.alpha * size, options.beta, options.bias))


def _targets(x: Value, size: Value, layout: Layout) -> list[resize.ResizedAxis]:
    expect(x.rank == 4 and size.size == 2, f"can't resize {x.type} to a size of type {size.type}")
    return [resize.ResizedAxis(layout.axis(axis), length) for axis, length in enumerate(tb.sizes_of(size), 1)]


@operator("RESIZE_BILINEAR")
def resize_bilinear(call: TfliteCall, x: Value, size: Value) -> Value:
    options, layout = call.options, Layout.of(x)
    mapping = "align_corners" if options.align_corners else "half_pixel" if options.half_pixel_centers else "asymmetric"
    return layout.leave(resize.resize(layout.enter(x), _targets(x, size, layout), resize.Method("linear", mapping)))


@operator("RESIZE_NEAREST_NEIGHBOR", takes="codes")
def resize_nearest_neighbor(call: TfliteCall, x: Value, size: Value) -> Value:
    """Which element is nearest turns on rounding, so the positions are computed in float32, in LiteRT's order."""
    options, layout = call.options, Layout.of(x)
    y, targets = layout.enter(x), _targets(x, size, layout)
    repeats = all(isinstance(dims.exact_quotient(target.size, y.shape[target.axis]), int) for target in targets)
    if repeats and not options.align_corners:
        return layout.leave(resize.resize(y, targets, resize.Method("nearest", "asymmetric", "floor")))
    for axis, count, *_ in targets:
        length, ends = y.shape[axis], dims.at_most(2, count) * int(options.align_corners)
        scale = tb.scalar(length - ends, DType.F32) / (count - ends)
        places = (tb.cast(tb.iota(count), DType.F32) + 0.5 * options.half_pixel_centers) * scale
        y = tb.gather(y, tb.minimum(tb.cast(places + 0.5 * options.align_corners, DType.I64), length - 1), axis)
    return layout.leave(y)
