"""Sizes that only a run can tell, such as a detector's number of boxes: what decides them, and how large they get."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tensorglass.ir import dims, ops, partial
from tensorglass.ir.build import Builder
from tensorglass.ir.dependencies import dependencies
from tensorglass.ir.dims import Atom, Dim
from tensorglass.ir.graph import Graph, Node, Value

MOST_PADDED_ROWS = 2000
"""Detectors keep up to this many proposals. A higher bound is the size of what they choose from, and seldom met."""
HEAVY_OPERATORS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul", "MatMulNBits", "Einsum"})
"""Those whose work is worth the padding."""
_MOST_PINNED_ELEMENTS = 8


class DataSizes:
    """It answers by the names of the user's tensors, and knows nothing of one that the graph does not hold."""

    def __init__(self, graph: Graph | None = None, needed: Sequence[str] = ()) -> None:
        """`needed` are the inputs for lack of whose values there is no graph."""
        self._graph, self._needed = graph or Graph(), () if graph else tuple(needed)
        self.values = self._graph.named_values()
        self._given = dims.symbols(*(size for x in self._graph.inputs for size in x.shape))
        self._deciders: dict[Value | Atom, tuple[str, ...]] = {}

    def of(self, name: str) -> set[Atom]:
        """The symbols in a tensor's shape that depend on data."""
        return dims.symbols(*self.values[name].shape) - self._given if name in self.values else set()

    def rows(self, name: str) -> tuple[int, Dim] | None:
        """The axis and the size that depend on data, if all of the tensor's other sizes are numbers."""
        shape = self.values[name].shape if self.of(name) else ()
        varying = [(axis, size) for axis, size in enumerate(shape) if not isinstance(size, int)]
        return varying[0] if len(varying) == 1 else None

    def most(self, size: Dim) -> int:
        """A number that it never exceeds."""
        return dims.bounds(dims.substitute(size, self.bounded))[1]

    @functools.cached_property
    def bounded(self) -> dict[Atom, Dim]:
        """For each symbol of which more is known than its own bounds say, one that has those tighter bounds."""
        found: dict[Atom, Dim] = {}

        def visit(graph: Graph) -> None:
            for node in graph.nodes:
                for body in node.op.bodies:
                    visit(body)
                for size, limit in _limits(node):
                    high = dims.bounds(dims.substitute(limit, found))[1]
                    if (symbol := dims.as_symbol(size)) and symbol.low <= high < symbol.high:
                        found[symbol] = dims.symbol(symbol.name, symbol.low, high)

        visit(self._graph)
        return found

    def inputs_behind_shape(self, name: str) -> tuple[str, ...]:
        """The inputs to pin for a tensor's sizes to stop depending on data. Empty if no pin would do."""
        if name not in self.values:
            return self._needed
        each = [self._inputs_behind(symbol) for symbol in sorted(self.of(name))]
        return tuple(dict.fromkeys(name for names in each for name in names)) if all(each) else ()

    def inputs_behind_contents(self, name: str) -> tuple[str, ...]:
        """The inputs to pin for a tensor to become a constant. Empty if no pin would do."""
        return self._inputs_behind(self.values[name]) if name in self.values else self._needed

    def _inputs_behind(self, root: Value | Atom) -> tuple[str, ...]:
        """Only a few numbers can be a setting, and a model needs an input that is left."""
        if root not in self._deciders:
            with Builder(self._graph):
                found = dependencies(root.dim if isinstance(root, Atom) else root)
            are_few = all(dims.bounds(x.size)[1] <= _MOST_PINNED_ELEMENTS for x in found.contents.values())
            can_pin = found.is_foldable and are_few and len(found.contents) < len(self._graph.inputs)
            self._deciders[root] = tuple(sorted(found.contents)) if can_pin else ()
        return self._deciders[root]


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
