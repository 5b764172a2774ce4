"""Constants and shape arithmetic."""

from __future__ import annotations

from tensorglass.errors import RunError
from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops, partial
from tensorglass.ir.graph import Node, Value
from tensorglass.passes.rule import Declined, Outcome, rule

_MAX_NEW_ELEMENTS = 2**22
_WEIGHT_ELEMENTS = 4096
"""A constant with more elements is a weight, whose size in memory matters."""


@rule(ops.Op)
def fold_constants(node: Node, op: ops.Op, *inputs: Value) -> Outcome:
    if not op.is_pure:
        return None
    result = node.output
    if widened_weight(result):
        return Declined("narrow weights stay narrow")
    if partial.is_numeric(result.known):
        return tb.constant(result.data)
    if not all(value.is_constant for value in inputs) or op.symbols() or not isinstance(result.size, int):
        return None
    if isinstance(op, ops.Broadcast) and all(isinstance(user.op, ops.Pointwise) for user in result.uses):
        return None
    if result.size > max(_MAX_NEW_ELEMENTS, sum(value.data.size for value in set(inputs))):
        return Declined("the result would be much larger than its operands")
    try:
        return tb.constant(tb.current().graph.folding.fold(node, [value.data for value in inputs]))
    except RunError as error:
        return Declined(f"{error}; that is an error only if it runs and fails")


def widened_weight(value: Value) -> Value | None:
    """If `value` is a cast or a dequantization of a narrow weight, that weight."""
    made = value.made_by(ops.Pointwise)
    if not made or made[0].region.function not in ("cast", "dequantize") or not all(v.is_constant for v in made[1]):
        return None
    weight = made[1][0]
    is_narrow = weight.dtype.itemsize < min(4, value.dtype.itemsize) and weight.dtype.kind != "bool"
    is_weight = weight.data.size > _WEIGHT_ELEMENTS or (made[0].name == "dequantize" and _is_multiplied(value))
    return weight if is_narrow and is_weight else None


def _is_multiplied(value: Value) -> bool:
    """Even a small weight must stay quantized for its matmul to run on integers."""
    matmuls = (ops.MatMul, ops.Conv)
    return any(
        isinstance(user.op, matmuls) or (isinstance(user.op, ops.View) and _is_multiplied(user.output))
        for user in value.uses
    )


@rule(ops.Op)
def fold_shapes(node: Node, op: ops.Op, *inputs: Value) -> Outcome:
    """A tensor whose elements are all known as dimensions needs no operands."""
    known = node.output.known if op.is_pure and inputs else None
    if known is None or partial.is_numeric(known) or any(dim is None for dim in known.flat):
        return None
    if op.name == "cast" and inputs[0].made_by(ops.Sizes):
        return None
    sizes = ops.Sizes(tuple(partial.elements(node.output).flat), dims.static(node.output.shape))
    return tb.cast(tb.emit(sizes), node.output.dtype)


@rule(ops.Reshape, ops.Transpose, ops.Slice)
def view_narrow_weights(node: Node, op: ops.View, x: Value) -> Outcome:
    """Rearrange a weight before it is widened, where that folds."""
    weight = widened_weight(x)
    if weight is None or not x.producer or x.producer.op.name != "cast" or op.symbols():
        return None
    return tb.cast(tb.emit(op, weight), x.dtype)


@rule(ops.ControlFlow)
def pass_constants_inward(node: Node, op: ops.If | ops.Loop, *inputs: Value) -> Outcome:
    """A body sees a captured constant as a constant, so that its weights can be packed."""
    first_captured = op.carried if isinstance(op, ops.Loop) else 0
    kept = [i for i, value in enumerate(inputs) if i < first_captured or not value.is_constant]
    if len(kept) == len(inputs):
        return None
    for body in op.bodies:
        for position in set(range(len(inputs))) - set(kept):
            body.inputs[position].replace_with(inputs[position])
        body.inputs = [body.inputs[position] for position in kept]
    node.set_inputs([inputs[position] for position in kept])
    return {}


RULES = (fold_constants, fold_shapes, view_narrow_weights, pass_constants_inward)
