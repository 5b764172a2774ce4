"""From a model's protobuf message to an editable graph, and back.

onnx-ir's own reader and writer are not used. They lack sparse tensors and maps, log where a model is odd, and drop
the last outputs of a node if those are left out, which changes what a Split computes.
"""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

import onnx
import onnx_ir

from tensorglass.formats.onnx import OnnxModel
from tensorglass.formats.onnx.blocks import Block, Step, text_of
from tensorglass.formats.onnx.editing.graph import ModelContext, OnnxGraph, OnnxNode, OnnxValue, lazy_tensor
from tensorglass.formats.onnx.schemas import domain_of, opsets_of
from tensorglass.formats.onnx.tensors import TensorLoader
from tensorglass.ir.dtypes import Array
from tensorglass.ir.types import TensorType

FREE_INITIALIZERS = 4
"""The version of ONNX's format since which an initializer need not be an input too."""


def load_graph(model: OnnxModel, inputs: Mapping[str, TensorType | None], values: Mapping[str, Array]) -> OnnxGraph:
    """A graph that takes `inputs`, in which `values` and the stored defaults fill in for the other inputs.

    No weight is read. Every node has its layer's name, and no two values share a name, even in different subgraphs.
    """
    block, proto = model.block, model.proto
    context = ModelContext(_header(proto), model.tensors)
    scope = ChainMap(_declare(block, context) | {name: OnnxValue.constant(data, name) for name, data in values.items()})
    for name, type in inputs.items():
        scope[name].tensor_type = type
    graph = OnnxGraph([scope[name] for name in inputs], context, opsets_of(proto.opset_import))
    graph.extend([_load_node(step, scope, context) for step in block.steps])
    graph.outputs.extend(scope[name] for name in block.outputs)
    return graph


def stored_tensor(stored: onnx.TensorProto | onnx.SparseTensorProto, context: ModelContext) -> onnx_ir.LazyTensor:
    """The contents of a constant, which are read on first use. Its `meta["stored"]` is the message."""
    code = (stored if isinstance(stored, onnx.TensorProto) else stored.values).data_type
    known = code if code in onnx.TensorProto.DataType.values() else onnx.TensorProto.UNDEFINED
    tensor = lazy_tensor(functools.partial(context.tensors.load, stored), known, stored.dims)
    tensor.meta["stored"] = stored
    return tensor


def _header(model: onnx.ModelProto) -> onnx.ModelProto:
    fields: dict[str, Any] = {f.name: text_of(x) if isinstance(x, bytes) else x for f, x in model.ListFields()}
    fields["graph"] = onnx.GraphProto(name=text_of(model.graph.name), doc_string=text_of(model.graph.doc_string))
    fields.pop("training_info", None)  # it names values that an edit may remove
    return onnx.ModelProto(**fields)


def _declare(block: Block, context: ModelContext) -> dict[str, OnnxValue]:
    names = dict.fromkeys((*block.inputs, *block.stored, *(y for step in block.steps for y in step.outputs if y)))
    values = {name: OnnxValue(name=context.names.claim(text_of(name) or "unnamed")) for name in names}
    for name, stored in block.stored.items():
        values[name].const_value = stored_tensor(stored, context)
    return values


def _load_node(step: Step, scope: ChainMap[str, OnnxValue], context: ModelContext) -> OnnxNode:
    proto = step.proto
    attributes = {
        text_of(a.name): _load_body(step.bodies[a.name], a.g, scope, context) if a.HasField("g") else a
        for a in proto.attribute
    }
    inputs = [scope[name] if name else None for name in proto.input]
    outputs = [scope[name] if name else OnnxValue() for name in step.outputs]
    node = OnnxNode(step.layer.op_type, inputs, outputs, attributes, step.layer.name, text_of(domain_of(proto.domain)))
    node.overload, node.doc_string = text_of(proto.overload), text_of(proto.doc_string)
    node.metadata_props.update((text_of(entry.key), text_of(entry.value)) for entry in proto.metadata_props)
    context.names.taken.add(node.name)
    return node


def _load_body(
    block: Block, proto: onnx.GraphProto, outer: ChainMap[str, OnnxValue], context: ModelContext
) -> OnnxGraph:
    scope = outer.new_child(own := _declare(block, context))
    body = OnnxGraph([own[name] for name in block.inputs], context)
    body.name, body.loaded_from = text_of(proto.name), proto
    body.extend([_load_node(step, scope, context) for step in block.steps])
    for name in block.stored:
        body.register_initializer(own[name])
    for name in block.outputs:
        if name not in own:  # in onnx-ir, a graph can return only its own values
            own[name] = OnnxValue(name=context.names.claim(text_of(name)))
            body.append(OnnxNode("Identity", [outer[name]], [own[name]], name=own[name].name))
    body.outputs.extend(own[name] for name in block.outputs)
    for info in (*proto.input, *proto.value_info, *proto.output):
        if info.name in own and info.HasField("type"):
            own[info.name].declared = info.type
    return body


def to_message(graph: OnnxGraph) -> onnx.ModelProto:
    """A model that needs no other file."""
    model, weights = _without_weights(graph)
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.STRING:
            tensor.string_data.extend(weights[tensor.name].meta["stored"].string_data)
        else:
            tensor.raw_data = weights[tensor.name].tobytes()
    graph.context.tensors.embed(model)
    return model


def as_model(graph: OnnxGraph) -> OnnxModel:
    """For our reader. It shares the graph's weights, and copies none."""
    proto, weights = _without_weights(graph)
    model = OnnxModel(proto)
    model.tensors = _SharedWeights(proto.graph, weights, graph.context.tensors)
    return model


class _SharedWeights(TensorLoader):
    def __init__(
        self, graph: onnx.GraphProto, weights: Mapping[str, onnx_ir.TensorProtocol], others: TensorLoader
    ) -> None:
        self.folder, self._weights = others.folder, weights
        self._listed = {tensor.name: tensor for tensor in graph.initializer}

    def load(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Array:
        # The name alone is not enough, since a tensor in an attribute may have any name.
        if isinstance(tensor, onnx.TensorProto) and tensor == self._listed.get(tensor.name):
            return self._weights[tensor.name].numpy()
        return super().load(tensor)


def _without_weights(graph: OnnxGraph) -> tuple[onnx.ModelProto, dict[str, onnx_ir.TensorProtocol]]:
    """A model whose initializers are listed without their contents, and those contents by name."""
    model = onnx.ModelProto()
    model.CopyFrom(graph.context.header)
    model.ir_version, model.graph.name = max(model.ir_version, FREE_INITIALIZERS), model.graph.name or "main"
    del model.opset_import[:]
    model.opset_import.extend(onnx.helper.make_opsetid(*opset) for opset in graph.opset_imports.items())
    weights = {x.name: x.const_value for x in graph.values() if x.const_value is not None and x.is_constant}
    for name, tensor in weights.items():
        model.graph.initializer.add(name=name, data_type=tensor.dtype, dims=tensor.shape.numpy())
    _write_graph(graph, model.graph)
    return model, weights


def _write_graph(graph: OnnxGraph, message: onnx.GraphProto) -> None:
    message.name = graph.name or message.name
    nodes = graph.nodes
    for node in nodes:
        write_node(node, message.node.add())
    inner = (y for node in nodes for y in node.outputs if y.declared and not y.is_graph_output())
    for listed, values in ((message.input, graph.inputs), (message.output, graph.outputs), (message.value_info, inner)):
        for value in values:
            listed.add(name=value.name, type=value.declared)
    for name, own in graph.initializers.items():
        assert own.const_value is not None
        stored = own.const_value.meta["stored"]
        if isinstance(stored, onnx.TensorProto):
            message.initializer.append(stored)
            message.initializer[-1].name = name
        else:
            message.sparse_initializer.append(stored)
            message.sparse_initializer[-1].values.name = name


def write_node(node: OnnxNode, message: onnx.NodeProto) -> None:
    """Fills an empty message. External data stays in its files."""
    message.op_type = node.op_type
    message.input.extend([x.name if x else "" for x in node.inputs])
    message.output.extend([y.name for y in node.outputs])
    for field in ("name", "domain", "overload", "doc_string"):
        if text := getattr(node, field):
            setattr(message, field, text)
    for key, text in node.metadata_props.items():
        message.metadata_props.add(key=key, value=text)
    for name, attribute in node.attributes.items():
        if isinstance(attribute.value, OnnxGraph):
            _write_graph(attribute.value, message.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g)
        else:
            message.attribute.append(attribute.value)
