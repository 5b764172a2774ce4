"""Rewrites that spell an op with others, for the back ends that have no kernel of its own for it."""

from __future__ import annotations

import functools
import math
import operator

import numpy as np

from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Node, Value
from tensorglass.passes.folding import widened_weight
from tensorglass.passes.rule import Declined, Outcome, rule

_LARGE = 16_384


@rule(ops.ConvTranspose)
def convolve_each_phase(node: Node, op: ops.ConvTranspose, x: Value, w: Value) -> Outcome:
    """Outputs that lie a stride apart meet the same taps, so each such phase is an ordinary convolution.

    No tap of zero is made up to even out the phases, as it would turn an infinite input into NaN.
    """
    rank, strides, dilations, groups = x.rank - 2, op.window.strides, op.window.dilations, op.groups
    if not is_finite(w):
        return Declined("an infinite weight would turn the padding into NaN")
    if any(stride > 1 and dilation > 1 for stride, dilation in zip(strides, dilations, strict=True)):
        return Declined("an axis is both strided and dilated")
    channels, filters, *kernel = dims.static(w.shape)
    taps = [-(-size // stride) for size, stride in zip(kernel, strides, strict=True)]
    margins = [(count - 1) * dilation for count, dilation in zip(taps, dilations, strict=True)]
    batch, positions = x.shape[0], [size + margin for size, margin in zip(x.shape[2:], margins, strict=True)]
    for axis in range(rank):
        x = tb.pad_axis(x, 2 + axis, margins[axis], margins[axis])
        w = tb.pad_axis(w, 2 + axis, 0, -kernel[axis] % strides[axis])

    pairs = [size for pair in zip(taps, strides, strict=True) for size in pair]
    tap_axes, phase_axes = range(3, 3 + 2 * rank, 2), range(4, 3 + 2 * rank, 2)
    w = tb.flip(tb.reshape(w, (groups, channels // groups, filters, *pairs)), *tap_axes)
    w = tb.transpose(w, [0, *phase_axes, 2, 1, *tap_axes])

    def phases(x: Value, w: Value, axis: int) -> Value:
        """[N, groups, *phases, filters, *positions]. From `axis` on, the later phases may have one tap too many."""
        outer, inner = w.shape[: 2 + rank], w.shape[2 + rank :]
        if w.size == 0:
            return tb.full((batch, *outer, *positions), 0, x.dtype)
        if axis == rank:
            conv = ops.Conv(ops.Window.dense(rank)._replace(dilations=dilations), groups)
            y = tb.emit(conv, x, tb.reshape(w, (dims.product(outer), *inner)))
            return tb.reshape(y, (batch, *outer, *positions))
        full = kernel[axis] % strides[axis]
        if not full:
            return phases(x, w, axis + 1)
        early, late = tb.split(w, 1 + axis, [full, strides[axis] - full])
        late = tb.narrow(late, 3 + rank + axis, 1, taps[axis] - 1)
        shifted = tb.narrow(x, 2 + axis, 1, x.shape[2 + axis] - 1)
        return tb.concat([phases(x, early, axis + 1), phases(shifted, late, axis + 1)], 2 + axis)

    interleaved = [0, *(axis for i in range(rank) for axis in (3 + rank + i, 2 + i)), 1, 2 + rank]
    y = tb.transpose(phases(x, w, 0), interleaved)
    y = tb.reshape(y, (batch, *(n * stride for n, stride in zip(positions, strides, strict=True)), groups * filters))
    return tb.emit(ops.Slice((0,) * x.rank, node.output.shape, (1,) * x.rank), tb.move_axis(y, -1, 1))


@rule(ops.ConvTranspose)
def overlap_and_add(node: Node, op: ops.ConvTranspose, x: Value, w: Value) -> Outcome:
    """The general way: multiply each input by every tap, and add the products where they land."""
    rank, groups = x.rank - 2, op.groups
    channels, filters, *kernel = dims.static(w.shape)
    depth, products = channels // groups, filters * math.prod(kernel)
    w = tb.transpose(tb.reshape(w, (groups, depth, products)), [0, 2, 1])
    y = tb.emit(ops.Conv(ops.Window.dense(rank), groups), x, tb.reshape(w, (groups * products, depth, *(1,) * rank)))
    y = tb.reshape(y, (x.shape[0], groups * filters, *kernel, *x.shape[2:]))
    for taps, stride, dilation in zip(kernel, op.window.strides, op.window.dilations, strict=True):
        # The first of the kernel's axes goes, which brings the next spatial axis to this same place.
        y = _dilate(y, 2 + rank, stride)
        shifted = [
            tb.pad_axis(tb.index_axis(y, 2, tap), 1 + rank, tap * dilation, (taps - 1 - tap) * dilation)
            for tap in range(taps)
        ]
        y = functools.reduce(operator.add, shifted)
    return y


def is_finite(weights: Value) -> bool:
    """Whether the weights are finite constants, so that a tap on zero padding adds nothing."""
    stored = widened_weight(weights) or weights
    return stored.is_constant and bool(np.isfinite(stored.data.astype(stored.dtype.wide.numpy, copy=False)).all())


def _dilate(x: Value, axis: int, dilation: int) -> Value:
    if dilation == 1:
        return x
    spread = tb.pad_axis(tb.unsqueeze(x, axis + 1), axis + 1, 0, dilation - 1)
    joined = tb.reshape(spread, (*x.shape[:axis], x.shape[axis] * dilation, *x.shape[axis + 1 :]))
    return tb.narrow(joined, axis, 0, (x.shape[axis] - 1) * dilation + 1)


@rule(ops.Reduce)
def reduce_in_two_stages(node: Node, op: ops.Reduce, x: Value) -> Outcome:
    """Threads share the results of a reduction, so a large one with a single result is given several first."""
    long = [axis for axis in op.axes if x.shape[axis] != 1]
    if node.output.size != 1 or len(long) < 2 or op.kind not in ("max", "min") or dims.estimate(x.size) < _LARGE:
        return None
    kept = next((axis for axis in long[:-1] if isinstance(x.shape[axis], int)), long[-2])
    return tb.reduce(op.kind, tb.reduce(op.kind, x, set(long) - {kept}), [kept])


@rule(ops.TruePositions)
def scatter_true_positions(node: Node, op: ops.TruePositions, truths: Value) -> Outcome:
    """A cumulative sum gives each its place. The false ones all land in one spare place at the end."""
    places = tb.where(truths, tb.cumulative("add", tb.cast(truths, DType.I64), 0) - 1, op.count)
    return tb.narrow(tb.scatter(tb.full((op.count + 1,), 0, DType.I64), places, tb.iota(truths.size)), 0, 0, op.count)


TRANSPOSED_CONVOLUTION = (convolve_each_phase, overlap_and_add)
