"""Convolutions, and the window attributes that pooling shares with them."""

from __future__ import annotations

from collections.abc import Sequence

from tensorglass.errors import ModelError
from tensorglass.formats.composite import sampling, windows
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.registry import operator
from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Dim
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect

_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "")


def conv_window(node: OnnxCall, spatial_shape: Sequence[Dim], kernel: Sequence[Dim]) -> ops.Window:
    """The node's strides, dilations and padding, whether explicit or automatic."""
    window = stated_window(node, kernel)
    expect(len(spatial_shape) == len(kernel), f"a window of {len(kernel)} axes can't slide over {len(spatial_shape)}")
    auto_pad = node.choice("auto_pad", *_AUTO_PADS)
    if auto_pad.startswith("SAME"):
        return windows.same_padding(window, spatial_shape, kernel, extra_first=auto_pad == "SAME_LOWER")
    return window


def stated_window(node: OnnxCall, kernel: Sequence[Dim]) -> ops.Window:
    """As `conv_window`, but automatic padding is left at zero."""
    rank = len(kernel)
    for stated, size in zip(_per_axis(node, "kernel_shape", rank, 1), kernel, strict=True):
        if node.integers("kernel_shape", ()):
            tb.require(dims.equal(stated, size), "kernel_shape is not the weights' {}", tuple(kernel))
    pads = (0,) * (2 * rank) if has_auto_pad(node) else _per_axis(node, "pads", 2 * rank, 0)
    return ops.Window(
        _per_axis(node, "strides", rank, 1), _per_axis(node, "dilations", rank, 1), pads[:rank], pads[rank:]
    )


def has_auto_pad(node: OnnxCall) -> bool:
    return node.choice("auto_pad", *_AUTO_PADS) not in ("NOTSET", "")


@operator("Conv")
def conv(node: OnnxCall) -> Value:
    x, w = node[0], node[1]
    window = conv_window(node, x.shape[2:], w.shape[2:])
    return _with_bias(tb.conv(x, w, window, node.integer("group", 1)), node.optional(2))


@operator("ConvTranspose")
def conv_transpose(node: OnnxCall, window: ops.Window | None = None) -> Value:
    x, w = node[0], node[1]
    window = window or stated_window(node, w.shape[2:])
    full = tb.conv_transpose(x, w, window.unpadded(), node.integer("group", 1))
    rank, auto_pad = x.rank - 2, node.choice("auto_pad", *_AUTO_PADS)
    extras = _per_axis(node, "output_padding", rank, 0)
    extended = [size + extra for size, extra in zip(full.shape[2:], extras, strict=True)]
    sizes: Sequence[Dim] = node.integers("output_shape", ())[-rank:]
    if not sizes and auto_pad.startswith("SAME"):
        sizes = [size * stride for size, stride in zip(x.shape[2:], window.strides, strict=True)]
    if sizes:
        expect(len(sizes) == rank, f"output_shape must have {rank} elements")
        totals = [dims.maximum(have - want, 0) for have, want in zip(extended, sizes, strict=True)]
        starts = tuple(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2 for total in totals)
    else:
        starts = window.before
        sizes = [size - a - b for size, a, b in zip(extended, window.before, window.after, strict=True)]
    after = [start + size - have for start, size, have in zip(starts, sizes, full.shape[2:], strict=True)]
    return _with_bias(tb.pad(full, [0, 0, *(-start for start in starts)], [0, 0, *after]), node.optional(2))


@operator("DeformConv")
def deform_conv(node: OnnxCall) -> Value:
    x, w = node[0], node[1]
    expect(x.rank > 2, f"can't convolve {x.type}")
    window = conv_window(node, x.shape[2:], w.shape[2:])
    groups, offset_groups = node.integer("group", 1), node.integer("offset_group", 1)
    return _with_bias(
        sampling.deform_conv(x, w, node[2], node.optional(4), window, groups, offset_groups), node.optional(3)
    )


@operator("CausalConvWithState")
def causal_conv_with_state(node: OnnxCall) -> list[Value]:
    x, w, past, dilation = node[0], node[1], node.optional(3), node.integer("dilation", 1)
    expect(x.rank == w.rank == 3 and dilation > 0, f"can't convolve {x.type} with {w.type} by a dilation of {dilation}")
    (batch, _, length), channels, kept = x.shape, w.shape[0], (w.shape[2] - 1) * dilation
    state_shape = (batch, channels, kept)
    past = tb.full(state_shape, 0, x.dtype) if past is None else tb.assume_shape(past, state_shape)
    history = tb.concat([past, x], 2)
    groups = channels if isinstance(channels, int) else 1  # `conv` refuses such weights
    y = tb.conv(history, w, ops.Window.dense(1)._replace(dilations=(dilation,)), groups)
    y = _with_bias(y, node.optional(2))
    if node.choice("activation", "none", "silu", "swish") != "none":
        y *= tb.sigmoid(y)
    return [y, tb.narrow(history, 2, length, kept)]


@operator("Col2Im")
def col2im(node: OnnxCall) -> Value:
    columns, image, block = node[0], tb.sizes_of(node[1]), tb.sizes_of(node[2])
    expect(columns.rank == 3 and len(block) > 0, f"can't fold {columns.type} by blocks of {len(block)} axes")
    tb.require(dims.at_most(1, dims.product(block)), "the block {} is empty", block)
    return windows.fold_columns(columns, image, block, conv_window(node, image, block))


def _with_bias(y: Value, bias: Value | None) -> Value:
    return y if bias is None else y + tb.along(tb.assume_shape(bias, y.shape[1:2]), 1, y.rank)


def _per_axis(node: OnnxCall, name: str, count: int, least: int) -> tuple[int, ...]:
    """A list whose default is its least valid value."""
    values = node.integers(name, ()) or (least,) * count
    if len(values) != count or not all(least <= value <= dims.MAX_SIZE for value in values):
        raise ModelError(f"{name} must be {count} numbers from {least} to 2**48, not {list(values)}")
    return values
