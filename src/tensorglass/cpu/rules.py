"""Rewrites that reduce the IR to what the CPU's kernels do."""

from __future__ import annotations

from dataclasses import replace

from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.graph import Node, Value
from tensorglass.passes import pipeline
from tensorglass.passes.rule import Outcome, Pass, rule


@rule(ops.Conv, ops.Pool)
def pad_explicitly(node: Node, op: ops.Conv | ops.Pool, x: Value, *weights: Value) -> Outcome:
    """Kernels never test for a border. The pad is rarely a copy, as its operand is written in place."""
    if not op.window.is_padded:
        return None
    fill = op.fill(x.dtype) if isinstance(op, ops.Pool) else 0
    padded = tb.emit(ops.Pad((0, 0, *op.window.before), (0, 0, *op.window.after)), x, tb.constant(fill, x.dtype))
    return tb.emit(replace(op, window=op.window.unpadded()), padded, *weights)


@rule(ops.ConvTranspose)
def convolve_each_phase(node: Node, op: ops.ConvTranspose, x: Value, w: Value) -> Outcome:
    """Outputs that lie a stride apart meet the same taps, so each such phase is an ordinary convolution."""
    rank, strides, groups = x.rank - 2, op.window.strides, op.groups
    channels, filters = dims.static(w.shape[:2])
    dilations = [dilation if stride == 1 else 1 for stride, dilation in zip(strides, op.window.dilations, strict=True)]
    taps = []
    for axis, stride, wanted, kept in zip(range(2, w.rank), strides, op.window.dilations, dilations, strict=True):
        w = _dilate(w, axis, wanted // kept)
        w = tb.pad_axis(w, axis, 0, -w.shape[axis] % stride)
        taps.append(w.shape[axis] // stride)

    pairs = [size for pair in zip(taps, strides, strict=True) for size in pair]
    tap_axes, phase_axes = range(3, 3 + 2 * rank, 2), range(4, 3 + 2 * rank, 2)
    w = tb.flip(tb.reshape(w, (groups, channels // groups, filters, *pairs)), *tap_axes)
    w = tb.reshape(
        tb.transpose(w, [0, *phase_axes, 2, 1, *tap_axes]),
        (groups * dims.product(strides) * filters, channels // groups, *taps),
    )
    margins = tuple((count - 1) * dilation for count, dilation in zip(taps, dilations, strict=True))
    phases = tb.emit(ops.Conv(ops.Window((1,) * rank, tuple(dilations), margins, margins), groups), x, w)

    batch, _, *positions = phases.shape
    y = tb.reshape(phases, (batch, groups, *strides, filters, *positions))
    y = tb.transpose(y, [0, *(axis for i in range(rank) for axis in (3 + rank + i, 2 + i)), 1, 2 + rank])
    y = tb.reshape(y, (batch, *(n * stride for n, stride in zip(positions, strides, strict=True)), groups * filters))
    return tb.emit(ops.Slice((0,) * x.rank, node.output.shape, (1,) * x.rank), tb.move_axis(y, -1, 1))


def _dilate(w: Value, axis: int, dilation: int) -> Value:
    if dilation == 1:
        return w
    spread = tb.pad_axis(tb.unsqueeze(w, axis + 1), axis + 1, 0, dilation - 1)
    joined = tb.reshape(spread, (*w.shape[:axis], w.shape[axis] * dilation, *w.shape[axis + 1 :]))
    return tb.narrow(joined, axis, 0, (w.shape[axis] - 1) * dilation + 1)


PASSES = (Pass("prepare for the CPU", (*pipeline.CLEANUP, convolve_each_phase, pad_explicitly)),)
