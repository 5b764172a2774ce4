"""Merges matmuls that share their left operand, as attention's queries, keys and values do."""

from __future__ import annotations

from tensorglass.ir import build as tb
from tensorglass.ir import ops
from tensorglass.ir.graph import Node, Value
from tensorglass.passes.folding import widened_weight
from tensorglass.passes.rule import Outcome, rule


@rule(ops.MatMul, ops.WeightOnlyMatMul)
def merge_sibling_matmuls(node: Node, op: ops.Op, x: Value, *operands: Value) -> Outcome:
    """One wide matmul needs one barrier, and its panels divide more evenly among the threads."""
    if not _is_plain_projection(node, x):
        return None
    siblings = [user for user in x.uses if _is_plain_projection(user, x) and _form(user) == _form(node)]
    if len(siblings) < 2:
        return None
    results, biases = zip(*(_with_bias(sibling.output) for sibling in siblings), strict=True)
    widths = [result.shape[-1] for result in results]
    joined = [tb.concat(parts, 1) for parts in zip(*map(_weights, siblings), strict=True)]
    merged = tb.emit(op, x, tb.cast(joined[0], operands[0].dtype), *joined[1:], *operands[len(joined) :])
    if any(biases):
        parts = [
            tb.reshape(b, (n,)) if b else tb.full((n,), -0.0, merged.dtype) for b, n in zip(biases, widths, strict=True)
        ]
        merged += tb.concat(parts, 0)
    return dict(zip(results, tb.split(merged, -1, widths), strict=True))


def _weights(node: Node) -> list[Value]:
    """The operands that have a column for each of the result's: the weights, and any scales and zero points."""
    return [_stored(node.inputs[1]), *node.inputs[2:4]]


def _form(node: Node) -> object:
    return node.op, [(value.dtype, value.shape[0]) for value in _weights(node)], node.inputs[4:]


def _stored(weights: Value) -> Value:
    is_cast = weights.producer is not None and weights.producer.op.name == "cast"
    return (widened_weight(weights) if is_cast else None) or weights


def _is_plain_projection(node: Node, x: Value) -> bool:
    """A matmul with constant weights and at most a bias. Any other epilogue would be lost in a merge."""
    is_matmul = isinstance(node.op, ops.MatMul | ops.WeightOnlyMatMul)
    if not is_matmul or node.inputs[0] is not x or not node.output.dtype.is_float:
        return False
    weights, (result, _) = _stored(node.inputs[1]), _with_bias(node.output)
    return weights.is_constant and weights.rank == 2 and _is_only_viewed(result)


def _is_only_viewed(value: Value) -> bool:
    """Widening a float is as free as a view, since every kernel widens what it reads."""
    return bool(value.uses) and all(
        isinstance(user.op, ops.Reshape | ops.Transpose)
        or (user.op.name == "cast" and user.output.dtype is value.dtype.wide and _is_only_viewed(user.output))
        for user in value.uses
    )


def _with_bias(matmul: Value) -> tuple[Value, Value | None]:
    user = matmul.sole_use
    if user and user.op.name == "add" and user.output.shape == matmul.shape:
        for bias in user.inputs:
            if bias.is_constant and bias.shape[-1:] == (bias.size,) == matmul.shape[-1:]:
                return user.output, bias
    return matmul, None
