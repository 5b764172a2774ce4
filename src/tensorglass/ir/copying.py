"""Copies of a graph, for whoever needs it again after passes have rewritten it in place."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence

from tensorglass.ir.build import Builder
from tensorglass.ir.graph import Graph, Node, Value


class GraphCopy:
    """A copy in the making. Between nodes, its owner may build others in `with copy.builder:`.

    It shares only the constants' arrays with its source.
    """

    def __init__(self, source: Graph, parent: GraphCopy | None = None) -> None:
        self.source = source
        self.graph: Graph = Graph(parent.graph) if parent else source.blank()
        self.graph.input_names, self.graph.output_names = list(source.input_names), list(source.output_names)
        self.builder = Builder(self.graph)
        self._values: dict[Value, Value] = parent._values if parent else {}
        for value in source.inputs:
            self[value] = self.graph.add_input(value.type)
            self[value].known = value.known

    def __getitem__(self, value: Value) -> Value:
        """What stands for a value of the source."""
        if value.is_constant and value not in self._values:
            self[value] = self.graph.constant(value.data)
        return self._values[value]

    def __setitem__(self, value: Value, counterpart: Value) -> None:
        self._values[value] = counterpart
        counterpart.names += value.names

    def add(
        self, node: Node, inputs: Sequence[Value] | None = None, fill: Callable[[GraphCopy], Graph] | None = None
    ) -> None:
        """Copy a node, with other inputs if those are given. `fill` completes the copy of each body."""
        fill = fill or GraphCopy.whole
        bodies = {name: fill(GraphCopy(body, self)) for name, body in vars(node.op).items() if isinstance(body, Graph)}
        op = dataclasses.replace(node.op, **bodies) if bodies else node.op
        outer, self.builder.provenance = self.builder.provenance, node.provenance
        twin = self.builder.add(op, [self[value] for value in node.inputs] if inputs is None else inputs)
        self.builder.provenance = outer
        for value, counterpart in zip(node.outputs, twin.outputs, strict=True):
            self[value] = counterpart

    def finish(self, outputs: Iterable[Value]) -> Graph:
        self.graph.exit.set_inputs(outputs)
        return self.graph

    def whole(self) -> Graph:
        """Copy every node as it is."""
        for node in self.source.nodes:
            self.add(node)
        return self.finish(self[value] for value in self.source.outputs)
