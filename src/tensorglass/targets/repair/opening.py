"""From the user's model to a draft, and from a draft to a model that can be judged or written."""

from __future__ import annotations

from collections.abc import Mapping

import onnx
from onnx import helper, numpy_helper

from tensorglass.formats.onnx.blocks import walk_nodes
from tensorglass.formats.onnx.schemas import opsets_of
from tensorglass.formats.onnx.tensors import TensorLoader
from tensorglass.formats.onnx.writer.opsets import BASE_OPSET
from tensorglass.ir import dims as sizes
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Graph
from tensorglass.ir.types import TensorType
from tensorglass.targets.repair.draft import Change, Context, Draft, names_in, renamed
from tensorglass.targets.repair.folding import folded, read
from tensorglass.targets.repair.opsets import upgraded
from tensorglass.targets.source import OnnxSource
from tensorglass.version import __version__


def draft_of(source: OnnxSource) -> Draft:
    """With its constants folded, in an opset that rewrites can be written in."""
    block, opsets, graph = source.block, opsets_of(source.proto.opset_import), source.graph()
    context = Context(opsets)
    context.names.taken.update(names_in(source.proto.graph), (n.name for n in walk_nodes(source.proto.graph.node)))
    types = {name: value.type for name, value in zip(graph.input_names, graph.inputs, strict=True)}
    nodes = [_self_contained(step.proto, source.tensors) for step in block.steps]
    constants = {name: source.tensors.load(tensor) for name, tensor in block.stored.items()}
    draft = folded(Draft(context, opsets.get("", BASE_OPSET), list(types), block.outputs, nodes, constants, types))
    gone = sum(node.op_type != "Constant" for node in nodes) - len(draft.nodes)
    draft = draft.noting(Change("folded shape arithmetic and constants"), gone)
    while decided := [node for node in draft.nodes if node.op_type == "If" and node.input[0] in draft.constants]:
        draft = folded(draft.spliced({node.name: _branch_taken(draft, node) for node in decided}))
    if source.proto.ir_version >= 4:
        change = Change("made a constant of an input that has a stored default", "it can no longer be fed")
        draft = draft.noting(change, len(source.signature.optional_inputs))
    return upgraded(draft, BASE_OPSET)


def _branch_taken(draft: Draft, node: onnx.NodeProto) -> Draft:
    """Its tensors get new names, since another subgraph may use the same ones."""
    taken = "then_branch" if draft.constants[node.input[0]].item() else "else_branch"
    body = next(attribute.g for attribute in node.attribute if attribute.name == taken)
    own = [*(tensor.name for tensor in body.initializer), *(name for inner in body.node for name in inner.output)]
    claim = draft.context.names.claim
    names = {name: claim(name) for name in own if name}
    nodes = [renamed(inner, names) for inner in body.node]
    for result, output in zip(body.output, node.output, strict=True):
        nodes.append(helper.make_node("Identity", [names.get(result.name, result.name)], [output], claim(node.name)))
    constants = {names[tensor.name]: TensorLoader(None).load(tensor) for tensor in body.initializer}
    branch = Draft(draft.context, draft.opset, [], node.output, nodes, constants, {})
    return branch.noting(Change("kept only the branch that an If always takes"))


def _self_contained(node: onnx.NodeProto, tensors: TensorLoader) -> onnx.NodeProto:
    """A copy that holds the tensors of its attributes and subgraphs."""
    copy = renamed(node, {})
    for attribute in (attribute for inner in walk_nodes([copy]) for attribute in inner.attribute):
        for tensor in (attribute.t, *attribute.g.initializer):
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                tensor.CopyFrom(numpy_helper.from_array(tensors.load(tensor), tensor.name))
    return copy


def model_of(draft: Draft, source: OnnxSource) -> onnx.ModelProto:
    """With all its weights, and with what `source` says about itself."""
    model, original = draft.proto(), source.proto
    model.producer_name, model.producer_version = "tensorglass", __version__
    model.domain, model.model_version, model.doc_string = original.domain, original.model_version, original.doc_string
    model.graph.name, model.graph.doc_string = original.graph.name or "main", original.graph.doc_string
    model.metadata_props.extend(original.metadata_props)
    return model


class DraftSource(OnnxSource):
    """A draft, for `build_view`. No weight is copied."""

    def __init__(self, draft: Draft) -> None:
        outline = draft.proto(most_inline=-1)
        super().__init__(outline, None, outline, None)
        self._draft, self.tensors = draft, _HeldTensors(draft)

    def graph(self, dims: Mapping[str, int] | None = None) -> Graph:
        def size(d: int | str) -> sizes.Dim:
            return d if isinstance(d, int) else (dims or {}).get(d, sizes.symbol(d))

        types = {name: TensorType(dtype, tuple(map(size, shape or ()))) for name, dtype, shape in self.signature.inputs}
        return read(self._draft, types)


class _HeldTensors(TensorLoader):
    def __init__(self, draft: Draft) -> None:
        super().__init__(None)
        self._constants = draft.constants

    def load(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Array:
        if isinstance(tensor, onnx.TensorProto) and tensor.name in self._constants:
            return self._constants[tensor.name]
        return super().load(tensor)
