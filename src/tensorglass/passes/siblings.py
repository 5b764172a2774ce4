"""Merges matmuls that share their left operand, as attention's queries, keys and values do."""

from __future__ import annotations

from tensorglass.ir import build as tb
from tensorglass.ir import ops
from tensorglass.ir.graph import Node, Value
from tensorglass.passes.folding import widened_weight
from tensorglass.passes.rule import Outcome, rule


@rule(ops.MatMul)
def merge_sibling_matmuls(node: Node, op: ops.MatMul, x: Value, weights: Value) -> Outcome:
    """One wide matmul needs one barrier, and its panels divide more evenly among the threads."""
    if not _is_plain_projection(node, x):
        return None
    stored = _stored(weights).dtype
    siblings = [user for user in x.uses if _is_plain_projection(user, x) and _stored(user.inputs[1]).dtype is stored]
    if len(siblings) < 2:
        return None
    results, biases = zip(*(_with_bias(sibling.output) for sibling in siblings), strict=True)
    widths = [result.shape[-1] for result in results]
    merged = tb.emit(op, x, tb.cast(tb.concat([_stored(sibling.inputs[1]) for sibling in siblings], 1), x.dtype))
    if any(biases):
        parts = [
            tb.reshape(b, (n,)) if b else tb.full((n,), -0.0, x.dtype) for b, n in zip(biases, widths, strict=True)
        ]
        merged += tb.concat(parts, 0)
    return dict(zip(results, tb.split(merged, -1, widths), strict=True))


def _stored(weights: Value) -> Value:
    is_cast = weights.producer is not None and weights.producer.op.name == "cast"
    return (widened_weight(weights) if is_cast else None) or weights


def _is_plain_projection(node: Node, x: Value) -> bool:
    """A matmul with constant weights and at most a bias. Any other epilogue would be lost in a merge."""
    if not isinstance(node.op, ops.MatMul) or node.inputs[0] is not x or not x.dtype.is_float:
        return False
    weights, (result, _) = _stored(node.inputs[1]), _with_bias(node.output)
    only_viewed = all(isinstance(user.op, ops.Reshape | ops.Transpose) for user in result.uses)
    return weights.is_constant and weights.rank == 2 and only_viewed and bool(result.uses)


def _with_bias(matmul: Value) -> tuple[Value, Value | None]:
    user = matmul.sole_use
    if user and user.op.name == "add" and user.output.shape == matmul.shape:
        for bias in user.inputs:
            if bias.is_constant and bias.shape[-1:] == (bias.size,) == matmul.shape[-1:]:
                return user.output, bias
    return matmul, None
