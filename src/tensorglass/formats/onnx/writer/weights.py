"""Arranges the weights of a written graph so that it is small, and so that ONNX Runtime can load it."""

from __future__ import annotations

import hashlib

from tensorglass.formats.onnx.editing.graph import OnnxGraph, OnnxNode, OnnxValue
from tensorglass.ir.dtypes import DType


def share_body_weights(graph: OnnxGraph) -> None:
    """Stores the equal weights of subgraphs once. Folding leaves each branch of a merged decoder with its own copy."""
    first: dict[object, OnnxValue] = {}

    def shared(x: OnnxValue | None) -> OnnxValue | None:
        if x is None or x.data is None:
            return x
        return first.setdefault((x.element, x.data.shape, hashlib.sha256(x.data.tobytes()).digest()), x)

    for node in [inner for outer in graph.nodes for body in outer.bodies for inner in body.walk()]:
        inputs = list(map(shared, node.inputs))
        if _dequantizes_matrix(node):
            # ONNX Runtime's exact mode fails to load a model in which two nodes share a zero point.
            inputs[2:] = [x and x.copy() for x in inputs[2:]]
            inputs = [x and _made_local(x, node) for x in inputs]
        node.set_inputs(inputs)


def _dequantizes_matrix(node: OnnxNode) -> bool:
    if node.op_type != "DequantizeLinear" or not all(x.is_constant for x in node.reads):
        return False
    codes = node.reads[0]
    return codes.element.is_integer and len(codes.sizes or ()) == 2


def _made_local(x: OnnxValue, reader: OnnxNode) -> OnnxValue:
    """ONNX Runtime fuses a matmul with its quantized weights, and fails to load if they are in an outer graph.

    It folds this identity transpose into a local copy first. It would drop an Identity, and has no Reshape for int4.
    """
    transpose = OnnxNode("Transpose", [x], [OnnxValue(x.element)], {"perm": list(range(len(x.sizes or ()))) or None})
    transpose.meta.update(reader.meta)
    reader.prepend(transpose)
    return transpose.outputs[0]


def unshare_signed_bytes(graph: OnnxGraph) -> None:
    """ONNX Runtime's exact mode fails to load a model in which two nodes share an int8 zero point or weight."""
    used: set[OnnxValue] = set()
    for node in graph.nodes:
        for position, x in enumerate(node.inputs):
            if x and x in used:
                node.replace_input_with(position, x.copy())
            elif x and x.is_constant and x.element is DType.I8:
                used.add(x)
