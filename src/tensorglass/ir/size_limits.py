"""How large the sizes that depend on data can get, going by the ops that decide them."""

from __future__ import annotations

from collections.abc import Mapping

from tensorglass.ir import dims, ops, partial
from tensorglass.ir.dims import Atom, Dim
from tensorglass.ir.graph import Graph, Node


class SizeLimits:
    def __init__(self, graph: Graph, given: Mapping[Atom, int] | None = None) -> None:
        """`given` has upper bounds for the inputs' symbols."""
        self._bounded: dict[Atom, Dim] = {}
        for symbol, most in (given or {}).items():
            self._note(symbol.dim, most)
        self._visit(graph)

    def bounded(self, size: Dim) -> Dim:
        """The same expression, over symbols that have the tighter bounds."""
        return dims.substitute(size, self._bounded)

    def most(self, size: Dim) -> int:
        """A number that it never exceeds."""
        return dims.bounds(self.bounded(size))[1]

    def _visit(self, graph: Graph) -> None:
        for node in graph.nodes:
            for body in node.op.bodies:
                self._visit(body)
            for size, limit in _limits(node):
                self._note(size, self.most(limit))

    def _note(self, size: Dim, most: int) -> None:
        if (symbol := dims.as_symbol(size)) and symbol.low <= most < symbol.high:
            self._bounded[symbol] = dims.symbol(symbol.name, symbol.low, most)


def _limits(node: Node) -> list[tuple[Dim, Dim]]:
    """Pairs of a size that the node decides, and one that it does not exceed."""
    match op := node.op:
        case ops.TruePositions():
            return [(op.count, node.inputs[0].size)]
        case ops.Host(function="non_max_suppression"):
            _, scores, limit, *_ = node.inputs
            images, classes, boxes = scores.shape
            each = dims.minimum(boxes, max(int(limit.data), 0)) if partial.is_numeric(limit.known) else boxes
            return [(op.fresh[0], images * classes * each)]
        case ops.Bind():
            pairs = zip(op.targets, partial.elements(node.inputs[0]).flat, strict=True)
            return [(target, size) for target, size in pairs if size is not None]
        case ops.If():
            results = zip(node.outputs, *(body.outputs for body in op.bodies), strict=True)
            axes = (sizes for values in results for sizes in zip(*(y.shape for y in values), strict=True))
            return [(size, dims.maximum(a, b)) for size, a, b in axes if size in op.fresh]
    return []
