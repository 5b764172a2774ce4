"""Convolutions and pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

from tensorglass.formats.composite import (
    windows,
)
from tensorglass.formats.composite.operands import fitting_along, widen
from tensorglass.formats.coreml.operators.arguments import alike, expect_rank, in_pairs
from tensorglass.formats.coreml.registry import MilCall, operation
from tensorglass.ir import build as tb
from tensorglass.ir import ops
from tensorglass.ir.dims import Dim
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect

_PadType = Literal["valid", "custom", "same", "same_lower"]


def _window(
    x: Value,
    kernel: Sequence[Dim],
    pad_type: _PadType,
    pad: Sequence[int] | None,
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None = None,
) -> ops.Window:
    expect_rank(x, 3)
    rank = x.rank - 2
    before, after = in_pairs("pad", pad if pad_type == "custom" and pad else (0,) * 2 * rank, rank)
    window = ops.Window(tuple(strides or (1,) * rank), tuple(dilations or (1,) * rank), before, after)
    window.positions(x.shape[2:], kernel)  # checks the ranks and the steps
    if pad_type.startswith("same"):
        return windows.same_padding(window, x.shape[2:], kernel, extra_first=pad_type == "same_lower")
    return window


def _with_bias(y: Value, bias: Value | None) -> Value:
    return y if bias is None else y + fitting_along(alike(bias, y), y, 1)


@operation("conv")
def conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    strides: tuple[int, ...] | None = None,
    pad_type: _PadType = "valid",
    pad: tuple[int, ...] | None = None,
    dilations: tuple[int, ...] | None = None,
    groups: int = 1,
) -> Value:
    window = _window(x, weight.shape[2:], pad_type, pad, strides, dilations)
    return _with_bias(tb.conv(x, alike(weight, x), window, groups), bias)


@operation("conv_transpose")
def conv_transpose(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    pad: tuple[int, ...] | None = None,
    output_shape: tuple[int, ...] | None = None,
    pad_type: _PadType = "valid",
    strides: tuple[int, ...] | None = None,
    dilations: tuple[int, ...] | None = None,
    groups: int = 1,
) -> Value:
    """The gradient of the convolution that pads an input of `output_shape` in this way."""
    window = _window(x, weight.shape[2:], pad_type, pad, strides, dilations)
    full = tb.conv_transpose(x, alike(weight, x), window.unpadded(), groups)
    is_same = pad_type.startswith("same")
    sizes: Sequence[Dim]
    if output_shape:
        expect(len(output_shape) == x.rank, f"output_shape must have {x.rank} elements")
        sizes = output_shape[2:]
    elif is_same:
        sizes = [size * stride for size, stride in zip(x.shape[2:], window.strides, strict=True)]
    else:
        sizes = [size - a - b for size, a, b in zip(full.shape[2:], window.before, window.after, strict=True)]
    if is_same:
        window = windows.same_padding(window, sizes, weight.shape[2:], extra_first=pad_type == "same_lower")
    after = [start + size - have for start, size, have in zip(window.before, sizes, full.shape[2:], strict=True)]
    return _with_bias(tb.pad(full, [0, 0, *(-start for start in window.before)], [0, 0, *after]), bias)


def _overhanging(x: Value, kernel: Sequence[int], window: ops.Window, ceil_mode: bool) -> ops.Window:
    return windows.with_overhang(window, x.shape[2:], kernel) if ceil_mode else window


@operation("max_pool", "l2_pool")
def pool(
    call: MilCall,
    x: Value,
    kernel_sizes: tuple[int, ...],
    pad_type: _PadType = "valid",
    strides: tuple[int, ...] | None = None,
    pad: tuple[int, ...] | None = None,
    ceil_mode: bool = False,
) -> Value:
    window = _overhanging(x, kernel_sizes, _window(x, kernel_sizes, pad_type, pad, strides), ceil_mode)
    if call.type == "max_pool":
        return tb.pool("max", x, kernel_sizes, window)
    wide = widen(x)
    return tb.cast(tb.sqrt(tb.pool("mean", wide * wide, kernel_sizes, window) * math.prod(kernel_sizes)), x.dtype)


@operation("avg_pool")
def avg_pool(
    x: Value,
    kernel_sizes: tuple[int, ...],
    pad_type: _PadType = "valid",
    strides: tuple[int, ...] | None = None,
    pad: tuple[int, ...] | None = None,
    ceil_mode: bool = False,
    exclude_padding_from_average: bool = False,
) -> Value:
    window = _window(x, kernel_sizes, pad_type, pad, strides)
    counted = window.unpadded() if exclude_padding_from_average else window
    return windows.average_pool(x, kernel_sizes, _overhanging(x, kernel_sizes, window, ceil_mode), counted)
