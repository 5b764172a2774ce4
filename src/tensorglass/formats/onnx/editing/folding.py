"""Reads a graph into the IR, which knows the type of each tensor, and the contents of those that no input decides."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from contextlib import suppress

from tensorglass.errors import ModelError, RunError
from tensorglass.formats.onnx.editing.graph import OnnxGraph, OnnxNode, OnnxValue
from tensorglass.formats.onnx.editing.messages import as_model
from tensorglass.formats.onnx.program import OnnxProgram
from tensorglass.formats.onnx.reader import Reader
from tensorglass.ir import dims, partial
from tensorglass.ir.folding_budget import FoldingBudget
from tensorglass.ir.graph import Graph, Node, Value
from tensorglass.ir.types import TensorType
from tensorglass.passes.folding import widened_weight

_MAX_NEW_ELEMENTS = 2**22
QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")


def input_types(graph: OnnxGraph) -> dict[str, TensorType]:
    return {x.name: type for x in graph.inputs if (type := x.tensor_type)}


def read(graph: OnnxGraph, types: Mapping[str, TensorType] | None = None) -> Graph:
    """`types` are those of the inputs, if not the graph's own."""
    return as_model(graph).read(types or input_types(graph), {})


def fold_constants(graph: OnnxGraph, most_elements: float = math.inf) -> None:
    """Gives every tensor its type, and puts constants in the place of nodes whose results are known.

    Quantizers stay, with what is computed from them, since a provider must see them beside their readers.
    """
    model = as_model(graph)
    reader = Reader(model.program, model.tensors)
    found = _values(reader, graph, most_elements)
    if reader.met_varying_ranks:  # where ranks vary, the reader keeps only the values that an output needs
        names = [y.name for node in graph.nodes for y in node.writes]
        program = OnnxProgram(model.proto, dataclasses.replace(model.block, outputs=names))
        with suppress(ModelError):
            found = _values(Reader(program, model.tensors, any_rank=True), graph, most_elements) | found
    for x, value in found.items():
        x.tensor_type = x.tensor_type or value.type
    quantized: set[OnnxValue | None] = set()
    for node in graph.nodes:
        known = [y for y in node.writes if y in found and partial.is_numeric(found[y].known)]
        is_sizes = node.op_type in ("Shape", "Size")
        if node.op_type in QUANTIZERS or (not is_sizes and quantized.intersection(node.inputs)):
            quantized.update(known)
        elif len(known) == len(node.writes) and all(found[y].data.size <= most_elements for y in known):
            node.replace_with([OnnxValue.constant(found[y].data, y.name) for y in known])
    graph.remove_dead_code()


def _values(reader: Reader, graph: OnnxGraph, most_elements: float) -> dict[OnnxValue, Value]:
    reading = reader.read_model(input_types(graph), {}, graph.context.symbols.blank())
    for node in reading.nodes:
        _fold(node, reading.folding, most_elements)
    return {x: value for x in graph.values() if isinstance(value := reader.main_values.get(x.name), Value)}


def _fold(node: Node, budget: FoldingBudget, most_elements: float) -> None:
    """The reader itself works out only small results."""
    op = node.op
    if not op.is_pure or op.name == "dequantize" or op.symbols() or partial.is_numeric(node.output.known):
        return
    if not all(partial.is_numeric(x.known) for x in node.inputs) or not dims.is_static(node.output.shape):
        return
    largest = min(most_elements, max(_MAX_NEW_ELEMENTS, sum(x.data.size for x in node.inputs)))
    if math.prod(dims.static(node.output.shape)) <= largest and not widened_weight(node.output):
        try:
            node.output.known = budget.fold(node, [x.data for x in node.inputs])
        except RunError:
            return  # the error belongs to a run


def hoist_branch(node: OnnxNode) -> list[OnnxNode] | None:
    """If it is an If with a constant condition, moves the nodes of the branch that it takes to just before it.

    Returns those nodes. The If is left with that branch's results as its inputs, for the caller to replace it with.
    """
    condition = node.inputs[0] if node.op_type == "If" and not node.domain and node.inputs else None
    if not condition or condition.const_value is None or condition.const_value.size != 1 or condition.data is None:
        return None
    taken = node.attributes.get("then_branch" if condition.data.item() else "else_branch")
    body = taken and taken.value
    if not isinstance(body, OnnxGraph) or body.inputs or len(body.outputs) != len(node.outputs):
        return None
    nodes = body.nodes
    node.set_inputs([result for result, y in zip(body.outputs, node.outputs, strict=True) if y.name])
    body.outputs.clear()
    body.initializers.clear()
    body.remove(nodes)
    node.prepend(nodes)
    return nodes
