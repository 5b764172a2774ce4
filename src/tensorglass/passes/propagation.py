"""Moves reshapes and transposes past scalar functions, so that those meet the op they can fuse with."""

from __future__ import annotations

from collections.abc import Sequence

from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Dim, Shape
from tensorglass.ir.graph import Node, Value
from tensorglass.ir.layout import reshape_groups
from tensorglass.ir.types import inverse_permutation, with_rank
from tensorglass.passes.fusion import can_absorb
from tensorglass.passes.rule import Declined, Outcome, rule

_SMALL_CONSTANT = 8192


@rule(ops.Pointwise)
def move_views_down(node: Node, op: ops.Pointwise, *inputs: Value) -> Outcome:
    """`f(view(x), y)` becomes `view(f(x, unview(y)))`."""
    whole = [value for value in inputs if value.shape == node.output.shape]
    if any(map(can_absorb, whole)):
        return None
    for value in whole:
        source, views = _through_views(value)
        if not can_absorb(source):
            continue
        others = {other: _undo(other, views) for other in inputs if other is not value}
        operands = [source if other is value else others[other] for other in inputs]
        if None in operands:
            return Declined("an operand is broadcast along part of a reshaped axis")
        result = tb.emit(op, *(operand for operand in operands if operand))
        for view in reversed(views):
            result = tb.emit(view.op, result)
        return result
    return None


def _through_views(value: Value) -> tuple[Value, list[Node]]:
    """The value behind a chain of views that nothing else uses, and that chain, last view first."""
    views = []
    while value.sole_use and value.producer and isinstance(value.producer.op, ops.Reshape | ops.Transpose):
        views.append(value.producer)
        value = value.producer.inputs[0]
    return value, views


def _undo(operand: Value, views: Sequence[Node]) -> Value | None:
    if operand.size == 1:
        return tb.reshape(operand, ())
    is_constant = operand.is_constant
    for view in views:
        viewed = view.output.shape
        operand = tb.reshape(operand, with_rank(operand.shape, len(viewed)))
        if isinstance(view.op, ops.Transpose):
            operand = tb.transpose(operand, inverse_permutation(view.op.permutation))
        else:
            stretched, shape = _shapes_across_reshape(operand.shape, view.inputs[0].shape, viewed)
            size = dims.product(stretched)
            if stretched != operand.shape and not (is_constant and dims.provably_at_most(size, _SMALL_CONSTANT)):
                return None
            operand = tb.emit(ops.Reshape(shape), tb.broadcast_to(operand, stretched))
    return operand


def _shapes_across_reshape(operand: Shape, before: Shape, after: Shape) -> tuple[Shape, Shape]:
    """The operand stretched over each group of reshaped axes that it varies in, and its shape before the reshape."""
    stretched: list[Dim] = []
    shape: list[Dim] = []
    for old, new in reshape_groups(before, after):
        varies = any(operand[axis] != 1 for axis in new)
        stretched += [after[axis] if varies else 1 for axis in new]
        shape += [before[axis] if varies else 1 for axis in old]
    return tuple(stretched), tuple(shape)


RULES = (move_views_down,)
