"""From the user's model to the first candidate, and from a candidate to a model that can be judged or written."""

from __future__ import annotations

from collections import Counter

import onnx
from onnx import helper

from tensorglass.formats.onnx import OnnxModel
from tensorglass.formats.onnx.blocks import walk_nodes
from tensorglass.formats.onnx.editing.folding import fold_constants, hoist_branch
from tensorglass.formats.onnx.editing.graph import OnnxGraph, OnnxNode
from tensorglass.formats.onnx.editing.messages import FREE_INITIALIZERS, as_model, load_graph, to_message
from tensorglass.formats.onnx.writer.opsets import BASE_OPSET
from tensorglass.targets.repair.candidate import Candidate, Change
from tensorglass.targets.repair.opsets import upgrade
from tensorglass.targets.source import OnnxSource
from tensorglass.version import __version__


def first_candidate(source: OnnxSource) -> Candidate:
    """With its constants folded, in an opset that rewrites can be written in."""
    graph = load_graph(source.model, source.input_types(), {})
    graph.opset_imports.setdefault("", BASE_OPSET)
    computing = sum(node.op_type != "Constant" for node in graph)
    fold_constants(graph)
    changes = Counter({Change("folded shape arithmetic and constants"): computing - len(graph)})
    while decided := [node for node in graph.nodes if hoist_branch(node) is not None]:
        for node in decided:
            copies = [
                OnnxNode("Identity", [x], [y.copy()], name=graph.context.names.claim(node.name))
                for x, y in zip(node.inputs, node.writes, strict=True)
            ]
            node.prepend(copies)
            node.replace_with([copy.outputs[0] for copy in copies])
        changes[Change("kept only the branch that an If always takes")] += len(decided)
        fold_constants(graph)
    if source.proto.ir_version >= FREE_INITIALIZERS:
        change = Change("made a constant of an input that has a stored default", "it can no longer be fed")
        changes[change] += len(source.signature.optional_inputs)
    upgrade(graph, BASE_OPSET)
    return Candidate(graph, +changes)


def source_of(graph: OnnxGraph) -> OnnxSource:
    """For `build_view`. No weight is copied."""
    return OnnxSource(_finished(as_model(_declared(graph))))


def model_of(graph: OnnxGraph) -> onnx.ModelProto:
    """With all its weights, and with what the user's model says about itself."""
    model = _finished(OnnxModel(to_message(_declared(graph)))).proto
    model.producer_name, model.producer_version = "tensorglass", __version__
    return model


def _declared(graph: OnnxGraph) -> OnnxGraph:
    for value in graph.values():
        if value.sizes is not None:
            value.declare(n if isinstance(n, int) else None if "?" in str(n) else str(n) for n in value.sizes)
    return graph


def _finished(model: OnnxModel) -> OnnxModel:
    """It imports only the domains that it still uses, and has the oldest version of the format that will do."""
    proto = model.proto
    used = {"", *(node.domain for node in walk_nodes(proto.graph.node))}
    opsets = sorted((opset.domain, opset.version) for opset in proto.opset_import if opset.domain in used)
    del proto.opset_import[:]
    proto.opset_import.extend(helper.make_opsetid(*opset) for opset in opsets)
    proto.ir_version = helper.find_min_ir_version_for(proto.opset_import[:1])
    return model
