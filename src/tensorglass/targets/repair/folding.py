"""Reads a draft into the IR, which knows the type of each tensor and the contents of those that no input decides."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tensorglass.errors import RunError
from tensorglass.formats.onnx import OnnxModel
from tensorglass.formats.onnx.program import Program
from tensorglass.formats.onnx.reader import Reader
from tensorglass.formats.onnx.scope import Scope
from tensorglass.formats.onnx.tensors import TensorLoader
from tensorglass.ir import build as tb
from tensorglass.ir import dims, partial
from tensorglass.ir.folding_budget import FoldingBudget
from tensorglass.ir.graph import Graph, Node, Value
from tensorglass.ir.types import TensorType
from tensorglass.passes.folding import widened_weight
from tensorglass.targets.repair.draft import Draft

_MAX_NEW_ELEMENTS = 2**22
QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")


def read(draft: Draft, types: Mapping[str, TensorType] | None = None) -> Graph:
    """`types` are those of the inputs, if not the draft's own."""
    inputs = types or {name: draft.types[name] for name in draft.inputs}
    return OnnxModel(draft.proto(most_inline=-1)).read(inputs, draft.constants)


def folded(draft: Draft) -> Draft:
    """With a type for every tensor, and constants for the nodes whose results are known. Quantizers stay."""
    values = _values(draft)
    types = {name: value.type for name, value in values.items() if isinstance(value, Value)}
    constants, nodes = dict(draft.constants), []
    quantized: set[str] = set()
    for node in draft.nodes:
        results = {name: values.get(name) for name in node.output if name}
        known = {name: v.data for name, v in results.items() if isinstance(v, Value) and partial.is_numeric(v.known)}
        is_sizes = node.op_type in ("Shape", "Size")
        if node.op_type in QUANTIZERS or (not is_sizes and quantized.intersection(node.input)):
            quantized.update(known)
            nodes.append(node)
        elif len(known) == len(results):
            constants.update(known)
        else:
            nodes.append(node)
    return replace(draft, nodes=nodes, constants=constants, types=types | dict(draft.types)).pruned()


def _values(draft: Draft) -> dict[str, Any]:
    model = replace(draft, outputs=[]).proto(most_inline=-1)
    program, graph = Program(model), draft.context.symbols.blank()
    names = [name for node in draft.nodes for name in node.output if name]
    with tb.Builder(graph):
        given = {name: graph.add_input(draft.types[name]) for name in draft.inputs}
        given |= {name: tb.constant(data) for name, data in draft.constants.items()}
        block = replace(program.main, outputs=names)
        results = Reader(program, TensorLoader(None)).read_block(block, given, Scope(ChainMap(), program.opsets))
    for node in graph.nodes:
        _fold(node, graph.folding)
    return given | dict(zip(names, results, strict=True))


def _fold(node: Node, budget: FoldingBudget) -> None:
    """The reader itself works out only small results."""
    op = node.op
    if not op.is_pure or op.name == "dequantize" or op.symbols() or partial.is_numeric(node.output.known):
        return
    if not all(partial.is_numeric(x.known) for x in node.inputs) or not dims.is_static(node.output.shape):
        return
    largest = max(_MAX_NEW_ELEMENTS, sum(x.data.size for x in node.inputs))
    if math.prod(dims.static(node.output.shape)) <= largest and not widened_weight(node.output):
        try:
            node.output.known = budget.fold(node, [x.data for x in node.inputs])
        except RunError:
            return  # the error belongs to a run
