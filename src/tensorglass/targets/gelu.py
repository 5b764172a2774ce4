"""Finds GELU where a model spells it out, as x * (1 + erf(x / sqrt(2))) / 2. Runtimes and providers fuse it."""

from __future__ import annotations

import math
from typing import NamedTuple

from tensorglass.formats.onnx.editing.folding import QUANTIZERS
from tensorglass.targets.view import Node, ViewTensor


class SpelledGelu(NamedTuple):
    """The nodes around its Erf."""

    scaling: Node
    addition: Node
    product: Node
    half: Node
    """The Mul by 0.5, which comes before or after `product`, or is that node itself."""


def match_gelu(erf: Node, tolerance: float) -> SpelledGelu | None:
    """Quantizers may lie between the steps. `tolerance` is relative, for the constants."""

    def has_operand(node: Node, number: float) -> bool:
        return any(math.isclose(_scalar(tensor), number, rel_tol=tolerance) for tensor in node.reads)

    scaling, addition = _past_quantizers(erf.reads[0]).producer, _next_step(erf)
    if not scaling or not addition or addition.op_type != "Add" or not has_operand(addition, 1.0):
        return None
    factor = {"Div": math.sqrt(2), "Mul": math.sqrt(0.5)}.get(scaling.op_type)
    product = _next_step(addition)
    if not factor or not has_operand(scaling, factor) or not product or product.op_type != "Mul":
        return None
    neighbours = (product, *(_past_quantizers(tensor).producer for tensor in product.reads), _next_step(product))
    half = next((node for node in neighbours if node and node.op_type == "Mul" and has_operand(node, 0.5)), None)
    return SpelledGelu(scaling, addition, product, half) if half else None


def _next_step(node: Node) -> Node | None:
    reader = node.writes[0].sole_consumer
    while reader and reader.op_type in QUANTIZERS:
        reader = reader.writes[0].sole_consumer
    return reader


def _past_quantizers(tensor: ViewTensor) -> ViewTensor:
    while tensor.producer and tensor.producer.op_type in QUANTIZERS:
        tensor = tensor.producer.reads[0]
    return tensor


def _scalar(tensor: ViewTensor) -> float:
    """The value of a constant with one element, dequantized if need be. NaN for any other tensor."""
    if (source := tensor.producer) and source.op_type == "DequantizeLinear":
        stored, scale, zero = (*map(_scalar, source.reads), 0.0)[:3]
        return (stored - zero) * scale
    return float(tensor.value.item()) if tensor.size == 1 and tensor.value is not None else math.nan
