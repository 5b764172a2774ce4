"""Folds constant scales and shifts, such as batch norm's, into the weights and the bias of a matmul."""

from __future__ import annotations

import numpy as np

from tensorglass.ir import build as tb
from tensorglass.ir import ops
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Node, Value
from tensorglass.ir.types import with_rank
from tensorglass.passes import exactness, patterns
from tensorglass.passes.patterns import call, var
from tensorglass.passes.rule import Declined, Outcome, rewrite


def _is_sole_matmul(value: Value) -> bool:
    """Whether a matmul or a convolution gives this value to one user, and what follows may be regrouped.

    That only changes how a rounded sum rounds. An exact count is different: nine ninths fall short of 1, which a
    comparison would notice.
    """
    node = value.producer
    if node is None or not isinstance(node.op, ops.Conv | ops.MatMul) or value.sole_use is None:
        return False
    is_wide = value.dtype in (DType.F32, DType.F64)
    return is_wide and (exactness.rounds_anyway(node) or not exactness.decides_something(node))


def _is_moderate(value: Value) -> bool:
    """Whether multiplying by it keeps infinities, NaN and signs as they were, and overflows nothing."""
    return value.is_constant and value.dtype.is_float and bool((np.abs(value.data) < np.float32(1e12)).all())


matmul, scale, shift = var("matmul", _is_sole_matmul), var("scale", _is_moderate), var("shift", _is_moderate)


@rewrite(call("mul", matmul, scale) | call("mul", scale, matmul))
def scale_weights(node: Node, matmul: Value, scale: Value) -> Outcome:
    assert matmul.producer
    op, (x, weights) = matmul.producer.op, matmul.producer.inputs
    if not weights.is_constant:
        return None
    channel_axis = 1 if isinstance(op, ops.Conv) else matmul.rank - 1
    sizes = with_rank(scale.shape, matmul.rank)
    if node.output.shape != matmul.shape or any(n != 1 for axis, n in enumerate(sizes) if axis != channel_axis):
        return Declined("the scale varies along more than the output channels")
    return tb.emit(op, x, weights * tb.along(scale, 0 if isinstance(op, ops.Conv) else -1, weights.rank))


_biased = (matmul + shift).named("biased")


@rewrite(call("mul", _biased, scale) | call("mul", scale, _biased))
def scale_before_shifting(node: Node, matmul: Value, shift: Value, biased: Value, scale: Value) -> Outcome:
    assert matmul.producer
    pays = matmul.producer.inputs[1].is_constant and _is_per_channel(shift, scale)
    return matmul * scale + shift * scale if biased.sole_use and pays else None


@rewrite(_biased + var("more", _is_moderate))
def merge_shifts(node: Node, matmul: Value, shift: Value, biased: Value, more: Value) -> Outcome:
    return matmul + (shift + more) if biased.sole_use and _is_per_channel(shift, more) else None


_scaled = (call("mul", matmul, scale) | call("mul", scale, matmul)).named("scaled")
factor = var("factor", lambda value: _is_moderate(value) and 1e-6 < abs(value.scalar or 0) < 1e6 and not value.rank)


@rewrite(call("mul", _scaled, factor) | call("mul", factor, _scaled))
def merge_scales(node: Node, matmul: Value, scale: Value, scaled: Value, factor: Value) -> Outcome:
    return matmul * (scale * factor) if scaled.sole_use else None


@rewrite(call("div", matmul, factor))
def divide_matmul_by_multiplying(node: Node, matmul: Value, factor: Value) -> Outcome:
    return matmul * (1 / factor)


_operand = (call("mul", var("x"), factor) | call("mul", factor, var("x"))).named("scaled")


@rewrite(patterns.node(ops.MatMul, _operand, var("other")) | patterns.node(ops.MatMul, var("other"), _operand))
def scale_after_matmul(node: Node, x: Value, factor: Value, scaled: Value, other: Value) -> Outcome:
    """After the matmul, the scale fuses into the epilogue or into attention's score, and needs no kernel."""
    if scaled.sole_use is None or x.dtype.wide is not x.dtype:
        return None
    result = tb.emit(node.op, *(x if value is scaled else value for value in node.inputs)) * factor
    return result * factor if other is scaled else result


def _is_per_channel(a: Value, b: Value) -> bool:
    """Whether combining the two makes no larger constant."""
    return np.prod(np.broadcast_shapes(a.data.shape, b.data.shape)).item() == max(a.data.size, b.data.size)


RULES = (
    scale_weights,
    scale_before_shifting,
    merge_shifts,
    merge_scales,
    divide_matmul_by_multiplying,
    scale_after_matmul,
)
