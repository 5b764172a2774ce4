"""Folds constant scales and shifts, such as batch norm's, into the weights and the bias of a product."""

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


def _is_sole_product(value: Value) -> bool:
    """Its result is already a rounded sum, so regrouping what follows only rounds differently.

    A count is not: nine ninths fall short of 1, which a comparison would notice.
    """
    node = value.producer
    if node is None or not isinstance(node.op, ops.Conv | ops.MatMul) or value.sole_use is None:
        return False
    is_wide = value.dtype in (DType.F32, DType.F64)
    return is_wide and (exactness.rounds_anyway(node) or not exactness.decides_something(node))


def _is_moderate(value: Value) -> bool:
    """Multiplying by it keeps infinities, NaN and signs as they were, and overflows nothing."""
    return value.is_constant and value.dtype.is_float and bool((np.abs(value.data) < np.float32(1e12)).all())


product, scale, shift = var("product", _is_sole_product), var("scale", _is_moderate), var("shift", _is_moderate)


@rewrite(call("mul", product, scale) | call("mul", scale, product))
def scale_weights(node: Node, product: Value, scale: Value) -> Outcome:
    assert product.producer
    op, (x, weights) = product.producer.op, product.producer.inputs
    if not weights.is_constant:
        return None
    channel_axis = 1 if isinstance(op, ops.Conv) else product.rank - 1
    sizes = with_rank(scale.shape, product.rank)
    if node.output.shape != product.shape or any(n != 1 for axis, n in enumerate(sizes) if axis != channel_axis):
        return Declined("the scale varies along more than the output channels")
    return tb.emit(op, x, weights * tb.along(scale, 0 if isinstance(op, ops.Conv) else -1, weights.rank))


_biased = (product + shift).named("biased")


@rewrite(call("mul", _biased, scale) | call("mul", scale, _biased))
def scale_before_shifting(node: Node, product: Value, shift: Value, biased: Value, scale: Value) -> Outcome:
    assert product.producer
    pays = product.producer.inputs[1].is_constant and _is_per_channel(shift, scale)
    return product * scale + shift * scale if biased.sole_use and pays else None


@rewrite(_biased + var("more", _is_moderate))
def merge_shifts(node: Node, product: Value, shift: Value, biased: Value, more: Value) -> Outcome:
    return product + (shift + more) if biased.sole_use and _is_per_channel(shift, more) else None


_scaled = (call("mul", product, scale) | call("mul", scale, product)).named("scaled")
factor = var("factor", lambda value: _is_moderate(value) and 1e-6 < abs(value.scalar or 0) < 1e6 and not value.rank)


@rewrite(call("mul", _scaled, factor) | call("mul", factor, _scaled))
def merge_scales(node: Node, product: Value, scale: Value, scaled: Value, factor: Value) -> Outcome:
    return product * (scale * factor) if scaled.sole_use else None


@rewrite(call("div", product, factor))
def divide_product_by_multiplying(node: Node, product: Value, factor: Value) -> Outcome:
    return product * (1 / factor)


_operand = (call("mul", var("x"), factor) | call("mul", factor, var("x"))).named("scaled")


@rewrite(patterns.node(ops.MatMul, _operand, var("other")) | patterns.node(ops.MatMul, var("other"), _operand))
def scale_after_product(node: Node, x: Value, factor: Value, scaled: Value, other: Value) -> Outcome:
    """There it is an epilogue, or part of attention's score, and no kernel of its own."""
    if scaled.sole_use is None or x.dtype.wide is not x.dtype:
        return None
    result = tb.emit(node.op, *(x if value is scaled else value for value in node.inputs)) * factor
    return result * factor if other is scaled else result


def _is_per_channel(a: Value, b: Value) -> bool:
    """Combining the two makes no larger constant."""
    return np.prod(np.broadcast_shapes(a.data.shape, b.data.shape)).item() == max(a.data.size, b.data.size)


RULES = (
    scale_weights,
    scale_before_shifting,
    merge_shifts,
    merge_scales,
    divide_product_by_multiplying,
    scale_after_product,
)
