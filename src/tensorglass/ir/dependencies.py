"""What a value of a graph that is being built depends on."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from tensorglass.errors import Error, UnsupportedError
from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Atom, Dim
from tensorglass.ir.graph import Graph, Node, Value
from tensorglass.ir.signature import NeedsInputShapesError, NeedsInputValuesError

_MAX_PINNED_FLOATS = 1024


@dataclass
class Dependencies:
    contents: dict[str, Value] = field(default_factory=dict)
    """The model's inputs whose elements matter."""
    shapes: dict[str, Value] = field(default_factory=dict)
    """Those of which a symbolic size matters."""
    is_foldable: bool = True
    """False if a loop, a NumPy step or a random number lies on the way: no pinning makes those constant."""

    @property
    def names(self) -> list[str]:
        return sorted(self.contents | self.shapes)


def dependencies(root: Value | Dim) -> Dependencies:
    return _DependencySearch().run(root)


def demand(root: Value | Dim, what: str) -> Error:
    """The error for something that must be constant and is not: it asks for inputs to be pinned where that helps."""
    found = dependencies(root)
    if not found.is_foldable or not found.names or any(map(_is_bulk_data, found.contents.values())):
        return UnsupportedError(f"{what} must be known before the model runs")
    lists = [name for name, value in found.shapes.items() if value.rank == 1 and not value.dtype.is_float]
    if found.contents or len(lists) == len(found.shapes):
        return NeedsInputValuesError(found.contents or lists, what)
    return NeedsInputShapesError(f"{what} depends on the shape of {', '.join(map(repr, found.names))}")


def _is_bulk_data(value: Value) -> bool:
    """Such data differs in every run, so pinning it would mean compiling for every run."""
    return value.dtype.is_float and dims.estimate(value.size) > _MAX_PINNED_FLOATS


class _DependencySearch:
    def __init__(self) -> None:
        builders = [tb.current()]
        while builders[-1].parent:
            builders.append(builders[-1].parent)
        model = builders[-1].graph
        self._inputs = dict(zip(model.inputs, model.input_names, strict=True))
        self._outer = {inner: outer for builder in builders for outer, inner in builder.captures.items()}
        self._definers: dict[Atom, Node] = {}
        for builder in builders:
            self._index(builder.graph)
        self._found = Dependencies()

    def _index(self, graph: Graph) -> None:
        for node in graph.walk():
            self._definers |= dict.fromkeys(dims.symbols(*node.op.defines), node)
            if isinstance(node.op, ops.If):
                for body in node.op.bodies:
                    self._outer.update(zip(body.inputs, node.inputs, strict=True))

    def run(self, root: Value | Dim) -> Dependencies:
        pending: list[Value | Atom] = [root] if isinstance(root, Value) else [*dims.symbols(root)]
        seen = set(pending)
        while pending:
            top = pending.pop()
            sources = set(self._of_value(top) if isinstance(top, Value) else self._of_symbol(top)) - seen
            seen |= sources
            pending += sources
        return self._found

    def _of_value(self, value: Value) -> Iterable[Value | Atom]:
        if value.known is not None and value.known.dtype != object:
            return ()
        if value.known is not None and all(item is not None for item in value.known.flat):
            return dims.symbols(*value.known.flat)
        if value in self._inputs:
            self._found.contents[self._inputs[value]] = value
            return ()
        if value in self._outer:
            return [self._outer[value]]
        node = value.producer
        if node is None:
            self._found.is_foldable = False
            return ()
        if isinstance(node.op, ops.If):
            position = node.outputs.index(value)
            return [*dims.symbols(node.op.condition), *(body.outputs[position] for body in node.op.bodies)]
        return self._of_node(node)

    def _of_symbol(self, symbol: Atom) -> Iterable[Value | Atom]:
        node = self._definers.get(symbol)
        if node is None:
            owner = next((value for value in self._inputs if symbol in dims.symbols(*value.shape)), None)
            if owner is None:
                self._found.is_foldable = False
            else:
                self._found.shapes[self._inputs[owner]] = owner
            return ()
        if isinstance(node.op, ops.If):
            results = zip(node.outputs, *(body.outputs for body in node.op.bodies), strict=True)
            axes = (sizes for values in results for sizes in zip(*(v.shape for v in values), strict=True))
            return dims.symbols(node.op.condition, *next(sizes[1:] for sizes in axes if sizes[0] == symbol.dim))
        return node.inputs if isinstance(node.op, ops.Bind) else self._of_node(node)

    def _of_node(self, node: Node) -> Iterable[Value | Atom]:
        self._found.is_foldable &= node.op.is_pure
        return [*node.inputs, *node.op.symbols()]
