"""Classification losses."""

from __future__ import annotations

from tensorglass.formats.composite.indexing import gather_elements
from tensorglass.formats.composite.operands import widen
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.registry import operator
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import replace_at


@operator("NegativeLogLikelihoodLoss")
def negative_log_likelihood(node: OnnxCall) -> Value:
    return _loss(node, node[0])


@operator("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(node: OnnxCall) -> tuple[Value, Value]:
    log_probabilities = tb.softmax(node[0], 1, log=True)
    return _loss(node, log_probabilities), log_probabilities


def _loss(node: OnnxCall, log_probabilities: Value) -> Value:
    x = widen(log_probabilities)
    labels = tb.cast(tb.assume_shape(node[1], replace_at(x.shape, tb.axis_of(1, x.rank))), DType.I64)
    ignored = tb.equal(labels, node.integer("ignore_index")) if node.has("ignore_index") else tb.constant(False)
    labels = tb.where(ignored, 0, labels)
    class_weights = node.optional(2)
    weights = tb.gather(widen(class_weights), labels, 0) if class_weights else tb.full(labels.shape, 1, x.dtype)
    loss = tb.where(ignored, 0, -tb.squeeze(gather_elements(x, tb.unsqueeze(labels, 1), 1), 1) * weights)
    reduction = node.choice("reduction", "mean", "sum", "none")
    if reduction != "none":
        loss = tb.reduce("sum", loss, keep=False)
    if reduction == "mean":
        loss /= tb.reduce("sum", tb.where(ignored, 0, weights), keep=False)
    return tb.cast(loss, log_probabilities.dtype)
