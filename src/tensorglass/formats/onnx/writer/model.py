"""From a graph to a ModelProto."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import onnx
from onnx import helper

from tensorglass.formats.onnx.editing.graph import OnnxGraph, OnnxValue
from tensorglass.formats.onnx.editing.messages import to_message

# Importing these registers their spellings and idioms.
from tensorglass.formats.onnx.writer import activations, control, matmul, movement, reductions, resize, scalars  # noqa: F401
from tensorglass.formats.onnx.writer.naming import name_nodes, name_values
from tensorglass.formats.onnx.writer.opsets import least_opset
from tensorglass.formats.onnx.writer.scope import OnnxWriter
from tensorglass.formats.onnx.writer.weights import share_body_weights, unshare_signed_bytes
from tensorglass.ir.dims import Dim
from tensorglass.ir.graph import Graph
from tensorglass.ir.signature import Signature
from tensorglass.passes.forests import expand_forests
from tensorglass.version import __version__


def write_model(graph: Graph, signature: Signature | None = None) -> onnx.ModelProto:
    """A graph that is not yet fused, in standard operators. The source's `signature` gives names and metadata."""
    model = to_message(write_graph(graph))
    model.ir_version = helper.find_min_ir_version_for(model.opset_import)
    _describe(model, signature.metadata if signature else {})
    if signature:
        _name_output_sizes(model, signature)
    return model


def write_graph(graph: Graph, keep_checks: bool = False) -> OnnxGraph:
    """With `keep_checks`, the graph's checks are written as `formats/onnx/checks.py` describes."""
    expand_forests(graph)
    writer = OnnxWriter(keeps_checks=keep_checks)
    written = writer.graph
    written.inputs.extend(OnnxValue(value.dtype) for value in graph.inputs)
    writer.write_graph(graph, written.inputs)
    # A name that is listed twice, or as an input and an output, is one value.
    ends = dict(zip(graph.input_names, written.inputs, strict=True))
    for position, name in enumerate(graph.output_names):
        written.outputs[position] = ends.setdefault(name, written.outputs[position])
    for name, value in ends.items():
        value.name = name
    written.remove_dead_code()
    share_body_weights(written)
    unshare_signed_bytes(written)
    nodes = written.walk()
    written.opset_imports[""] = least_opset(nodes)
    name_nodes(nodes)
    name_values(nodes, set(ends.values()))
    _declare_types(written, _named_sizes(graph))
    return written


def _declare_types(graph: OnnxGraph, named_sizes: set[Dim]) -> None:
    for value in graph.values():
        if value.sizes is not None and value.graph is graph:
            value.declare(n if isinstance(n, int) else str(n) if n in named_sizes else None for n in value.sizes)
    for node in graph.nodes:
        for name, attribute in node.attributes.items():
            if isinstance(body := attribute.value, OnnxGraph):
                body.name = f"{node.name}_{name}"
                _declare_types(body, named_sizes)


def _name_output_sizes(model: onnx.ModelProto, signature: Signature) -> None:
    """Gives unnamed output sizes their names from the source, but never an input's, which would declare them equal."""
    declared = {spec.name: spec.shape or () for spec in signature.outputs}
    of_inputs = {size for spec in signature.inputs for size in spec.shape or ()}
    for output in model.graph.output:
        sizes, names = output.type.tensor_type.shape.dim, declared.get(output.name, ())
        for axis, (size, name) in enumerate(zip(sizes, names, strict=True) if len(sizes) == len(names) else ()):
            is_own = name not in of_inputs and name != f"{output.name}.{axis}"
            if isinstance(name, str) and is_own and size.WhichOneof("value") is None:
                size.dim_param = name


def _describe(model: onnx.ModelProto, metadata: Mapping[str, Any]) -> None:
    model.producer_name, model.producer_version = "tensorglass", __version__
    model.domain, model.doc_string = metadata.get("domain", ""), metadata.get("description", "")
    model.model_version = metadata.get("version", 0)
    model.graph.name = metadata.get("graph_name") or "main"
    model.graph.doc_string = metadata.get("graph_description", "")
    for key, value in metadata.get("custom_metadata_map", {}).items():
        model.metadata_props.add(key=key, value=value)


def _named_sizes(graph: Graph) -> set[Dim]:
    """The inputs' symbols, less those that the reader made up for sizes with no name."""
    return {
        size
        for name, value in zip(graph.input_names, graph.inputs, strict=True)
        for axis, size in enumerate(value.shape)
        if str(size) != f"{name}.{axis}"
    }
