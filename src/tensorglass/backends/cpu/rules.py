"""Rewrites that reduce the IR to what the CPU's kernels do."""

from __future__ import annotations

import math
from dataclasses import replace

from tensorglass.backends.cpu.isa import CpuTarget
from tensorglass.backends.cpu.kernels import depthwise, dots
from tensorglass.ir import build as tb
from tensorglass.ir import ops
from tensorglass.ir.graph import Node, Value
from tensorglass.passes import expansions, integers, pipeline, quantized, views, weight_only
from tensorglass.passes.rule import Outcome, Pass, rule
from tensorglass.passes.taps import drop_taps_on_padding

_COST_OF_A_PASS = 12
"""Writing a tensor and reading it back takes about as long as this many taps of a window."""


@rule(ops.Conv, ops.Pool)
def pad_explicitly(node: Node, op: ops.Conv | ops.Pool, x: Value, *weights: Value) -> Outcome:
    """Then the kernel need not test for a border. The pad is rarely a copy, as its operand is written in place."""
    if not op.window.is_padded:
        return None
    if isinstance(op, ops.Conv):
        (w,) = weights
        if (
            depthwise.supports(w.shape, op.groups)
            and depthwise.skips_padding(x.shape, w.shape, op.window)
            and expansions.is_finite(w)
        ):
            return None
    fill = op.fill(x.dtype) if isinstance(op, ops.Pool) else 0
    padded = tb.emit(ops.Pad((0, 0, *op.window.before), (0, 0, *op.window.after)), x, tb.constant(fill, x.dtype))
    return tb.emit(replace(op, window=op.window.unpadded()), padded, *weights)


@rule(ops.Pool)
def pool_axis_by_axis(node: Node, op: ops.Pool, x: Value) -> Outcome:
    """The maximum of a box is that of its rows' maxima, which overlapping windows share."""
    first, *others = op.kernel
    if op.kind != "max" or op.window.is_padded or min(first, rest := math.prod(others)) == 1:
        return None
    (stride, *strides), (dilation, *dilations), ones = op.window.strides, op.window.dilations, (1,) * len(others)
    if first * math.prod(strides) + rest + _COST_OF_A_PASS > first * rest:
        return None
    down = op.window._replace(strides=(stride, *ones), dilations=(dilation, *ones))
    across = op.window._replace(strides=(1, *strides), dilations=(1, *dilations))
    return tb.emit(ops.Pool("max", (1, *others), across), tb.emit(ops.Pool("max", (first, *ones), down), x))


def passes(target: CpuTarget) -> tuple[Pass, ...]:
    isa = target.isa
    # Without a dot product, the weights are interleaved in a way that only constants are packed for.
    widening = integers.widening_matmuls(dots.activation_type(isa), depthwise.supports, bool(isa.integer_dot))
    own = (
        *expansions.TRANSPOSED_CONVOLUTION,
        drop_taps_on_padding,
        pad_explicitly,
        pool_axis_by_axis,
        quantized.pad_codes,
        expansions.reduce_in_two_stages,
        views.extend_shorter_concat,
    )
    return (
        Pass("compute on integers", (*pipeline.CLEANUP, *quantized.RULES, *widening)),
        Pass(
            "prepare for the CPU",
            (*pipeline.CLEANUP, weight_only.weight_only_matmuls(bool(isa.integer_dot)), *own),
        ),
        # `pmaddubsw` could saturate on shifted weights, so only a dot product into 32 bits gains by them.
        *[integers.FIT_WEIGHTS_INTO_BYTES] * (isa.integer_dot in ("vnni", "sdot")),
    )
