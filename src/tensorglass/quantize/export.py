"""The converted graph as an ONNX model."""

from __future__ import annotations

import onnx

from tensorglass.formats.onnx.writer import write_model
from tensorglass.ir.graph import Graph
from tensorglass.ir.signature import Signature


def export(graph: Graph, signature: Signature) -> onnx.ModelProto:
    model = write_model(graph, signature.metadata)
    _unshare_signed_bytes(model.graph)
    return model


def _unshare_signed_bytes(graph: onnx.GraphProto) -> None:
    """ONNX Runtime's exact mode fails to load a model in which two nodes share an int8 zero point or weight."""
    stored = {tensor.name: tensor for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.INT8}
    used: set[str] = set()
    for node in graph.node:
        for position, name in enumerate(node.input):
            if name in used:
                own = graph.initializer.add()
                own.CopyFrom(stored[name])
                own.name = node.input[position] = f"{node.name}/{name}/{position}"
            elif name in stored:
                used.add(name)
