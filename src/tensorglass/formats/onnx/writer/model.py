"""From a graph to a ModelProto."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

# Importing these registers their spellings and idioms.
from tensorglass.formats.onnx.writer import activations, control, movement, products, reductions, resize, scalars  # noqa: F401
from tensorglass.formats.onnx.writer.bodies import share_weights
from tensorglass.formats.onnx.writer.draft import Call, Draft, Tensor, code_of
from tensorglass.formats.onnx.writer.naming import name_calls, name_tensors
from tensorglass.formats.onnx.writer.opsets import least_opset
from tensorglass.formats.onnx.writer.scope import Scope
from tensorglass.ir.dims import Dim
from tensorglass.ir.graph import Graph
from tensorglass.ir.signature import Signature
from tensorglass.passes.forests import expand_forests
from tensorglass.version import __version__


def write_model(graph: Graph, signature: Signature | None = None) -> onnx.ModelProto:
    """A graph that is not yet fused, in standard operators. The source's `signature` gives names and metadata."""
    expand_forests(graph)
    draft = Scope()
    draft.inputs = [Tensor(value.dtype) for value in graph.inputs]
    draft.raise_graph(graph, draft.inputs)
    # A name that is listed twice, or as an input and an output, is one tensor.
    ends = dict(zip(graph.input_names, draft.inputs, strict=True))
    draft.outputs = [ends.setdefault(name, y) for name, y in zip(graph.output_names, draft.outputs, strict=True)]
    draft.prune()
    share_weights(draft)
    calls = draft.walk()

    opsets = [helper.make_opsetid("", least_opset(calls))]
    model = onnx.ModelProto(ir_version=helper.find_min_ir_version_for(opsets), opset_import=opsets)
    _describe(model, signature.metadata if signature else {})
    encoder = _Encoder(calls, {tensor: name for name, tensor in ends.items()}, _named_sizes(graph))
    encoder.fill(model.graph, draft)
    for tensor, name in encoder.tensor_names.items():
        if tensor.data is not None:
            model.graph.initializer.add().CopyFrom(numpy_helper.from_array(np.asarray(tensor.data, order="C"), name))
    _unshare_signed_bytes(model.graph)
    if signature:
        _name_output_sizes(model, signature)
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


def _name_output_sizes(model: onnx.ModelProto, signature: Signature) -> None:
    """An output's size that is neither fixed nor an input's keeps its name, unless that would claim it to be one."""
    declared = {spec.name: spec.shape or () for spec in signature.outputs}
    of_inputs = {size for spec in signature.inputs for size in spec.shape or ()}
    for output in model.graph.output:
        sizes, names = output.type.tensor_type.shape.dim, declared.get(output.name, ())
        for axis, (size, name) in enumerate(zip(sizes, names, strict=True) if len(sizes) == len(names) else ()):
            is_own = name not in of_inputs and name != f"{output.name}.{axis}"
            if isinstance(name, str) and is_own and size.WhichOneof("value") is None:
                size.dim_param = name


def _describe(model: onnx.ModelProto, metadata: Mapping[str, Any]) -> None:
    def text(value: str | bytes) -> str:
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    model.producer_name, model.producer_version = "tensorglass", __version__
    model.domain, model.doc_string = text(metadata.get("domain", "")), text(metadata.get("description", ""))
    model.model_version = metadata.get("version", 0)
    model.graph.name = text(metadata.get("graph_name") or "main")
    model.graph.doc_string = text(metadata.get("graph_description", ""))
    for key, value in metadata.get("custom_metadata_map", {}).items():
        model.metadata_props.add(key=text(key), value=text(value))


def _named_sizes(graph: Graph) -> set[Dim]:
    """The inputs' symbols, less those that the reader made up for sizes with no name."""
    return {
        size
        for name, value in zip(graph.input_names, graph.inputs, strict=True)
        for axis, size in enumerate(value.shape)
        if str(size) != f"{name}.{axis}"
    }


class _Encoder:
    def __init__(self, calls: list[Call], ends: Mapping[Tensor, str], named_sizes: set[Dim]) -> None:
        names = name_calls(calls)
        self._call_names = {call: names[call] for call in calls}
        self.tensor_names = name_tensors(self._call_names, ends)
        self._named_sizes = named_sizes

    def fill(self, proto: onnx.GraphProto, draft: Draft) -> None:
        proto.input.extend(map(self._value_info, draft.inputs))
        proto.output.extend(map(self._value_info, draft.outputs))
        proto.node.extend(map(self._node, draft.calls))
        outputs = set(draft.outputs)
        inner = (y for call in draft.calls for y in call.outputs if y.shape is not None and y not in outputs)
        proto.value_info.extend(map(self._value_info, inner))

    def _node(self, call: Call) -> onnx.NodeProto:
        name, attributes = self._call_names[call], dict(call.attributes)
        for key, body in call.attributes.items():
            if isinstance(body, Draft):
                attributes[key] = onnx.GraphProto(name=f"{name}_{key}")
                self.fill(attributes[key], body)
        inputs = [self.tensor_names[x] if x else "" for x in call.inputs]
        while inputs and not inputs[-1]:
            inputs.pop()
        return helper.make_node(call.op_type, inputs, [self.tensor_names[y] for y in call.outputs], name, **attributes)

    def _value_info(self, tensor: Tensor) -> onnx.ValueInfoProto:
        assert tensor.shape is not None
        shape = [n if isinstance(n, int) else str(n) if n in self._named_sizes else None for n in tensor.shape]
        return helper.make_tensor_value_info(self.tensor_names[tensor], code_of(tensor.dtype), shape)
