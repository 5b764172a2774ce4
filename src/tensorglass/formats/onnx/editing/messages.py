"""From a model's protobuf message to an editable graph, and back."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Collection, Mapping
from typing import Any

import onnx
import onnx_ir
from onnx_ir import serde

from tensorglass.errors import Error, ModelError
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
    header = onnx.ModelProto(**{field.name: value for field, value in proto.ListFields() if field.name != "graph"})
    header.graph.name, header.graph.doc_string = text_of(proto.graph.name), text_of(proto.graph.doc_string)
    model.tensors.embed(node for function in header.functions for node in function.node)
    loader = _GraphLoader(model.tensors, ModelContext(header))
    scope = ChainMap(loader.declare(block) | {name: OnnxValue.constant(data, name) for name, data in values.items()})
    for name, type in inputs.items():
        scope[name].tensor_type = type
    graph = OnnxGraph([scope[name] for name in inputs], loader.context, opsets_of(proto.opset_import))
    graph.extend([loader.node(step, scope) for step in block.steps])
    graph.outputs.extend(scope[name] for name in block.outputs)
    return graph


class _GraphLoader:
    """It starts from our checked `Block`s. onnx-ir's own reader would pass over faults, and drop sparse tensors."""

    def __init__(self, tensors: TensorLoader, context: ModelContext) -> None:
        self._tensors, self.context = tensors, context

    def declare(self, block: Block) -> dict[str, OnnxValue]:
        names = dict.fromkeys((*block.inputs, *block.stored, *(y for step in block.steps for y in step.outputs if y)))
        values = {name: OnnxValue(name=self.context.names.claim(text_of(name))) for name in names}
        for name, stored in block.stored.items():
            values[name].const_value = self._tensor(stored)
        return values

    def node(self, step: Step, scope: ChainMap[str, OnnxValue]) -> OnnxNode:
        proto = step.proto
        attributes = dict(self._attribute(attribute, step, scope) for attribute in proto.attribute if attribute.type)
        inputs = [scope[name] if name else None for name in proto.input]
        outputs = [scope[name] if name else OnnxValue() for name in step.outputs]
        domain = text_of(domain_of(proto.domain))
        node = OnnxNode(step.layer.op_type, inputs, outputs, attributes, step.layer.name, domain)
        node.overload, node.doc_string = proto.overload, text_of(proto.doc_string)
        node.metadata_props.update((text_of(entry.key), text_of(entry.value)) for entry in proto.metadata_props)
        self.context.names.taken.add(node.name)
        return node

    def _attribute(self, proto: onnx.AttributeProto, step: Step, scope: ChainMap[str, OnnxValue]) -> tuple[str, Any]:
        name = text_of(proto.name)
        if proto.name in step.bodies:
            return name, self._body(step.bodies[proto.name], proto.g, scope)
        if proto.type == onnx.AttributeProto.TENSOR:
            return name, onnx_ir.AttrTensor(name, self._tensor(proto.t))
        if proto.type == onnx.AttributeProto.SPARSE_TENSOR:
            name = name.removeprefix("sparse_")
            return name, onnx_ir.AttrTensor(name, self._tensor(proto.sparse_tensor))
        if proto.type == onnx.AttributeProto.STRINGS:
            return name, onnx_ir.AttrStrings(name, list(map(text_of, proto.strings)))
        try:
            return name, serde.deserialize_attribute(proto)
        except serde.SerdeError:
            raise ModelError(f"the attribute {name!r} of node {step.layer.name!r} is not valid") from None

    def _body(self, block: Block, proto: onnx.GraphProto, outer: ChainMap[str, OnnxValue]) -> OnnxGraph:
        scope = outer.new_child(own := self.declare(block))
        body = OnnxGraph([own[name] for name in block.inputs], self.context)
        body.name = text_of(proto.name)
        body.extend([self.node(step, scope) for step in block.steps])
        for name in block.stored:
            body.register_initializer(own[name])
        for name in block.outputs:
            if name not in own:  # in onnx-ir, a graph can return only its own values
                copy = self.context.names.claim(text_of(name))
                body.append(
                    OnnxNode("Identity", [outer[name]], [own.setdefault(name, OnnxValue(name=copy))], name=copy)
                )
        body.outputs.extend(own[name] for name in block.outputs)
        for info in (*proto.input, *proto.value_info, *proto.output):
            if info.name in own:
                own[info.name].type = serde.deserialize_type_proto_for_type(info.type)
                own[info.name].shape = serde.deserialize_type_proto_for_shape(info.type)
        return body

    def _tensor(self, stored: onnx.TensorProto | onnx.SparseTensorProto) -> onnx_ir.TensorProtocol:
        dense = stored if isinstance(stored, onnx.TensorProto) else stored.values
        if dense.data_type == onnx.TensorProto.STRING:
            return onnx_ir.StringTensor(list(dense.string_data), shape=onnx_ir.Shape(stored.dims))
        code = dense.data_type if dense.data_type in onnx.TensorProto.DataType.values() else 0
        tensor = lazy_tensor(functools.partial(self._tensors.load, stored), code, stored.dims)
        tensor.meta["stored"] = dense
        return tensor


def to_message(graph: OnnxGraph, held_back: Collection[OnnxValue] = ()) -> onnx.ModelProto:
    """A model that needs no other file. The constants that are `held_back` are listed without their contents."""
    model = onnx.ModelProto()
    model.CopyFrom(graph.context.header)
    model.ir_version, model.graph.name = max(model.ir_version, FREE_INITIALIZERS), model.graph.name or "main"
    del model.opset_import[:]
    model.opset_import.extend(onnx.helper.make_opsetid(*opset) for opset in graph.opset_imports.items())
    for name, value in {x.name: x for x in graph.values() if x.is_constant}.items():
        assert value.const_value is not None
        if value in held_back:
            model.graph.initializer.add(
                name=name, data_type=value.const_value.dtype, dims=value.const_value.shape.numpy()
            )
        else:
            _serialize(serde.serialize_tensor_into, model.graph.initializer.add(), value.const_value)
            model.graph.initializer[-1].name = name
    _serialize(serde.serialize_graph_into, model.graph, graph)
    return model


def _serialize(write: Any, message: Any, item: object) -> None:
    """Weights are read only now, and onnx-ir wraps the error about a bad one in errors of its own."""
    try:
        write(message, item)
    except serde.SerdeError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise cause if isinstance(cause, Error) else ModelError(f"it can't be written as ONNX: {cause}") from None


def as_model(graph: OnnxGraph) -> OnnxModel:
    """For our reader. It shares the graph's weights, and copies none."""
    weights = {x for x in graph.values() if x.is_constant and not isinstance(x.const_value, onnx_ir.StringTensor)}
    model = OnnxModel(to_message(graph, held_back=weights))
    model.tensors = _HeldTensors({x.name: x for x in weights})
    return model


class _HeldTensors(TensorLoader):
    def __init__(self, weights: Mapping[str, OnnxValue]) -> None:
        super().__init__(None)
        self._weights = weights

    def load(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Array:
        held = self._weights.get(tensor.name) if isinstance(tensor, onnx.TensorProto) else None
        data = held.data if held else None
        return super().load(tensor) if data is None else data
