"""Finds attention once scalar functions are fused: whatever lies between the matmul and the softmax is its score."""

from __future__ import annotations

from tensorglass.ir import build as tb
from tensorglass.ir import ops
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Node, Value
from tensorglass.ir.scalar import Region
from tensorglass.passes.fusion import compose
from tensorglass.passes.rule import Declined, Outcome, rule

_MAX_HEAD_SIZE = 1024


@rule(ops.MatMul)
def attention(node: Node, op: ops.MatMul, weights: Value, v: Value) -> Outcome:
    made = weights.made_by(ops.Pointwise)
    zero_nan_rows = bool(made and _zeroes_nan(made[0].region))
    probabilities = made[1][0] if made and zero_nan_rows else weights
    softmax = probabilities.made_by(ops.Softmax)
    if not softmax or softmax[0] != ops.Softmax(probabilities.rank - 1):
        return None
    (scores,) = softmax[1]
    scoring = scores.made_by(ops.Pointwise)
    region, operands = (scoring[0].region, scoring[1]) if scoring else (Region.identity(scores.dtype), [scores])
    matmul = next((x for x in operands if x.made_by(ops.MatMul) and x.type == scores.type), None)
    if matmul is None or matmul.producer is None:
        return None
    q, keys = matmul.producer.inputs
    if any(value.sole_use is None for value in (matmul, scores, probabilities, weights)) or v is weights:
        return Declined("the scores or the weights are also used elsewhere")
    if q.dtype.wide is not DType.F32:
        return Declined(f"there is no kernel for {q.dtype}")
    if not all(isinstance(size, int) and size <= _MAX_HEAD_SIZE for size in (q.shape[-1], v.shape[-1])):
        return Declined("the head size is symbolic or very large")
    score, (_, *extras) = compose(region, operands, first=matmul)
    return tb.emit(ops.Attention(score, zero_nan_rows), q, keys, v, *extras)


def _zeroes_nan(region: Region) -> bool:
    """`where(isnan(x), 0, x)`, which PyTorch exports after the softmax."""
    last = region.steps[-1]
    if last.function != "select" or len(region.inputs) != 1:
        return False
    test, if_nan = region.steps[last.args[0]], region.steps[last.args[1]]
    is_zero = if_nan.function == "constant" and if_nan.number == 0
    return (test.function, test.args) == ("isnan", (0,)) and is_zero and last.args[2] == 0
