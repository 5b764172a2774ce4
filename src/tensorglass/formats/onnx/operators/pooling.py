"""Pooling."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tensorglass.errors import UnsupportedError
from tensorglass.formats.composite import indexing, windows
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.operators.convolution import conv_window, has_auto_pad
from tensorglass.formats.onnx.registry import operator
from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect

_DISPUTED_AVERAGE = (
    "a dilated window overhangs an unpadded input under `ceil_mode` and `count_include_pad`, where the references "
    "disagree: ONNX's own test counts the overhang in the divisor, and ONNX Runtime does not"
)
_SETTLE_AVERAGE = "state `pads` to count it, or clear `count_include_pad` to leave it out"


@operator("MaxPool")
def max_pool(node: OnnxCall) -> list[Value]:
    x, (kernel, _, window) = node[0], pool_windows(node)
    pooled = tb.pool("max", x, kernel, window)
    if not node.wants(1):
        return [pooled]
    spatial, positions = x.shape[2:], windows.max_pool_positions(x, pooled, kernel, window)
    if node.flag("storage_order"):
        positions = indexing.flat_positions(indexing.coordinates_of(positions, spatial)[::-1], spatial[::-1])
    planes = [tb.iota(x.shape[axis], axis, x.rank) for axis in (0, 1)]
    return [pooled, indexing.flat_positions([*planes, positions], (*x.shape[:2], dims.product(spatial)))]


@operator("AveragePool", note=f"Refused when {_DISPUTED_AVERAGE}.")
def average_pool(node: OnnxCall) -> Value:
    kernel, stated, window = pool_windows(node)
    if not node.flag("count_include_pad"):
        return windows.average_pool(node[0], kernel, window, stated.unpadded())
    if not stated.is_padded and window.is_padded:
        _refuse_dilated_overhang(node[0].shape[2:], kernel, stated, window)
    return windows.average_pool(node[0], kernel, window, stated)


def _refuse_dilated_overhang(
    spatial: Sequence[dims.Dim], kernel: Sequence[int], stated: ops.Window, window: ops.Window
) -> None:
    counts = zip(window.dilations, window.positions(spatial, kernel), stated.positions(spatial, kernel), strict=True)
    for dilation, in_all, inside in counts:
        fits = dims.equal(in_all, inside) if dilation > 1 else 1
        if fits == 0:
            raise UnsupportedError(f"{_DISPUTED_AVERAGE}; {_SETTLE_AVERAGE}")
        tb.require(fits, f"{_DISPUTED_AVERAGE}; {_SETTLE_AVERAGE}")


@operator("LpPool")
def lp_pool(node: OnnxCall) -> Value:
    kernel, _, window = pool_windows(node)
    return _p_norm(node, lambda powers: tb.pool("mean", powers, kernel, window) * math.prod(kernel))


@operator("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: OnnxCall) -> Value:
    return tb.reduce("max" if node.op_type == "GlobalMaxPool" else "mean", node[0], range(2, node[0].rank))


@operator("GlobalLpPool")
def global_lp_pool(node: OnnxCall) -> Value:
    return _p_norm(node, lambda powers: tb.reduce("sum", powers, range(2, powers.rank)))


@operator("MaxUnpool")
def max_unpool(node: OnnxCall) -> Value:
    x, stated_shape, kernel = node[0], node.optional(2), node.integers("kernel_shape")
    window = conv_window(node, x.shape[2:], kernel)
    axes = zip(x.shape[2:], window.strides, kernel, window.before, window.after, strict=True)
    shape = (*x.shape[:2], *((size - 1) * stride + taps - a - b for size, stride, taps, a, b in axes))
    shape = tb.require_sizes(shape) if stated_shape is None else tb.sizes_of(stated_shape)
    return tb.reshape(tb.scatter(tb.full((dims.product(shape),), 0, x.dtype), node[1], x), shape)


def pool_windows(node: OnnxCall) -> tuple[tuple[int, ...], ops.Window, ops.Window]:
    """The kernel, the window as the node pads it, and the window with what `ceil_mode` adds."""
    spatial, kernel = node[0].shape[2:], node.integers("kernel_shape")
    window = conv_window(node, spatial, kernel)
    # Where ONNX Runtime defines the operator, `auto_pad` does not cancel `ceil_mode`.
    overhangs = node.flag("ceil_mode") and (node.proto.domain == "com.microsoft" or not has_auto_pad(node))
    return kernel, window, windows.with_overhang(window, spatial, kernel) if overhangs else window


def _p_norm(node: OnnxCall, total: Callable[[Value], Value]) -> Value:
    x, p = tb.cast(node[0], node[0].dtype.wide), node.integer("p", 2)
    expect(p > 0, f"p must be positive, not {p}")
    norm = tb.sqrt(total(x * x)) if p == 2 else tb.power(total(tb.power(tb.absolute(x), p)), 1 / p)
    return tb.cast(norm, node[0].dtype)
