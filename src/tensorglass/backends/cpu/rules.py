"""Rewrites that reduce the IR to what the CPU's kernels do."""

from __future__ import annotations

from dataclasses import replace

from tensorglass.backends.cpu import integer_rules
from tensorglass.backends.cpu.isa import CpuTarget
from tensorglass.backends.cpu.kernels import depthwise, dots
from tensorglass.ir import build as tb
from tensorglass.ir import ops
from tensorglass.ir.graph import Node, Value
from tensorglass.passes import expansions, pipeline, quantized, weight_only
from tensorglass.passes.rule import Outcome, Pass, rule
from tensorglass.passes.taps import drop_taps_on_padding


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


def passes(target: CpuTarget) -> tuple[Pass, ...]:
    widening = integer_rules.widening_matmuls(dots.activation_type(target.isa))
    own = (
        *expansions.TRANSPOSED_CONVOLUTION,
        drop_taps_on_padding,
        pad_explicitly,
        quantized.pad_codes,
        expansions.reduce_in_two_stages,
    )
    return (
        Pass("compute on integers", (*pipeline.CLEANUP, *quantized.RULES, widening)),
        Pass(
            "prepare for the CPU",
            (*pipeline.CLEANUP, weight_only.weight_only_matmuls(bool(target.isa.integer_dot)), *own),
        ),
    )
