"""Walks an ONNX graph and calls each operator's function."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import onnx

import tensorglass.formats.onnx.operators  # noqa: F401  (fills the registry)
from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.formats.onnx.node import OnnxNode
from tensorglass.formats.onnx.registry import OPERATORS
from tensorglass.formats.onnx.tensors import TensorLoader
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Graph, Layer, Origins, Value
from tensorglass.ir.types import TensorType


@dataclass
class Scope:
    values: ChainMap[str, Any]
    opsets: Mapping[str, int]
    arguments: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    """The attributes of the function call that this scope is the body of."""

    def opset(self, domain: str) -> int:
        return self.opsets.get("" if domain == "ai.onnx" else domain, 1)

    def resolve_attributes(self, node: onnx.NodeProto) -> dict[str, onnx.AttributeProto]:
        found = {a.name: self.arguments.get(a.ref_attr_name) if a.ref_attr_name else a for a in node.attribute}
        return {name: attribute for name, attribute in found.items() if attribute is not None}


class Reader:
    def __init__(self, model: onnx.ModelProto, tensors: TensorLoader) -> None:
        self.model, self.tensors = model, tensors
        self._graph = Graph()

    def read_model(self, inputs: Mapping[str, TensorType], values: Mapping[str, Array]) -> Graph:
        graph = self._graph
        opsets = {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in self.model.opset_import}
        with tb.Builder(graph):
            given = {name: graph.add_input(type) for name, type in inputs.items()}
            given |= {name: tb.constant(data) for name, data in values.items()}
            for name, value in given.items():
                value.names.append(name)
            graph.input_names = list(inputs)
            graph.output_names = [output.name for output in self.model.graph.output]
            graph.exit.set_inputs(self.read_graph(self.model.graph, given, Scope(ChainMap(), opsets)))
        return graph

    def read_graph(self, proto: onnx.GraphProto, given: Mapping[str, Any], outer: Scope) -> list[Any]:
        stored = {t.name: tb.constant(self.tensors.load(t)) for t in proto.initializer if t.name not in given}
        scope = replace(outer, values=outer.values.new_child({**stored, **given}))
        for position, node in enumerate(proto.node):
            self._read_node(node, position, scope)
        return [scope.values[output.name] for output in proto.output]

    def _read_node(self, proto: onnx.NodeProto, position: int, scope: Scope) -> None:
        layer = Layer(proto.name or f"{proto.op_type}_{position}", proto.op_type)
        tb.current().origins = Origins(layer)
        operator = OPERATORS.get(("" if proto.domain == "ai.onnx" else proto.domain, proto.op_type))
        if operator is None:
            raise UnsupportedError(f"unknown operator {proto.op_type}")
        results = operator.convert(OnnxNode(proto, [scope.values[n] if n else None for n in proto.input], self, scope))
        results = results if isinstance(results, list | tuple) else [results]
        for index, name in enumerate(proto.output):
            if name:
                if index >= len(results) or results[index] is None:
                    raise ModelError(f"it has no output {index}")
                scope.values[name] = results[index]
                if isinstance(results[index], Value):
                    results[index].names.append(name)

    def inputs_behind(self, value: Value) -> list[str]:
        """The model's inputs that a value is computed from."""
        seen, pending = {value}, [value]
        while pending:
            top = pending.pop()
            outer = tb.enclosing_value(top)
            for operand in top.producer.inputs if top.producer else [outer] if outer else []:
                if operand not in seen:
                    seen.add(operand)
                    pending.append(operand)
        return [name for name, value in zip(self._graph.input_names, self._graph.inputs, strict=True) if value in seen]


def walk_nodes(nodes: Sequence[onnx.NodeProto] | Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from walk_nodes(attribute.g.node)
