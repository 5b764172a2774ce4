"""The builder, which decides where new nodes go and remembers what has been checked there."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import Token
from typing import Self

from tensorglass.errors import ShapeError, UnsupportedError
from tensorglass.ir import dims, ops, partial
from tensorglass.ir.build import arithmetic
from tensorglass.ir.dims import Dim
from tensorglass.ir.graph import Graph, Node, Provenance, Value, active_builder

MAX_RANK = 32


class Builder:
    """Inside `with Builder(graph):`, the functions of this package and the operators of `Value` add to `graph`."""

    apply = staticmethod(arithmetic.apply)
    """What the operators of `Value` call."""

    def __init__(self, graph: Graph, parent: Builder | None = None, nodes: list[Node] | None = None) -> None:
        self.graph, self.parent = graph, parent
        self.nodes = graph.nodes if nodes is None else nodes
        self.provenance: Provenance = parent.provenance if parent else Provenance()
        """Given to each new node."""
        self.captures: dict[Value, Value] = {}
        """Each value of the parent that this graph reads, and the input that stands for it."""
        self.checked: set[Dim] = set(parent.checked) if parent else set()
        self.bound: dict[Value, list[Dim]] = dict(parent.bound) if parent else {}
        self.named: dict[Dim, Dim] = dict(parent.named) if parent else {}
        """The symbols that stand for whole expressions."""
        self._tokens: list[Token[Builder]] = []

    def __enter__(self) -> Self:
        self._tokens.append(active_builder.set(self))
        return self

    def __exit__(self, *exception: object) -> None:
        active_builder.reset(self._tokens.pop())

    def nested(self) -> Builder:
        return Builder(Graph(self.graph), self)

    def local(self, value: Value) -> Value:
        """`value` as this graph sees it: one from an enclosing graph becomes an input."""
        if value.graph is self.graph or value.is_constant:
            return value
        assert self.parent, f"{value} belongs to another graph"
        if partial.is_numeric(value.known):
            return self.graph.constant(value.data)
        outer = self.parent.local(value)
        if outer not in self.captures:
            self.captures[outer] = self.graph.add_input(outer.type)
            self.captures[outer].known = outer.known
        return self.captures[outer]

    def add(self, op: ops.Op, inputs: Sequence[Value]) -> Node:
        node = Node(op, [self.local(value) for value in inputs], self.graph, self.provenance)
        self.nodes.append(node)
        for value in node.outputs:
            _check_limits(value)
        if len(node.outputs) == 1:
            node.output.known = partial.known_result(node)
        return node


def _check_limits(value: Value) -> None:
    if value.rank > MAX_RANK:
        raise UnsupportedError(f"a tensor of rank {value.rank} is past the limit of {MAX_RANK} axes")
    least = value.dtype.itemsize
    for size in value.shape:
        if isinstance(size, int):
            if size < 0:
                raise ShapeError(f"the shape {dims.format_shape(value.shape)} has a negative size")
            least *= max(size, 1)
    if least > dims.MAX_SIZE:
        raise UnsupportedError(f"a tensor of type {value.type} is past the size limit of 2**48 bytes")
