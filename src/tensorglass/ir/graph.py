"""Values, nodes and graphs, with use lists and provenance."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from tensorglass.ir import dims
from tensorglass.ir.dims import Dim, Expr, Shape
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.folding_budget import FoldingBudget
from tensorglass.ir.ops.base import Op, OpT, Return
from tensorglass.ir.types import TensorType

if TYPE_CHECKING:
    from tensorglass.ir.build import Builder

Operand: TypeAlias = "Value | Dim | float"
"""A number or a dimension takes the element type of the value that it meets."""
active_builder: ContextVar[Builder] = ContextVar("builder")
"""The builder whose `with` block is open. It gives the operators of `Value` their meaning."""


class Layer(NamedTuple):
    """A node of the user's model."""

    name: str
    op_type: str
    source: str = ""
    """The line of the user's program that made it, where the format keeps that."""
    module: str = ""
    """The path of the user's module that made it, such as `layer3.0.conv1`, where the format keeps that."""


class Provenance:
    """The layers that a node came from. A union is a link, so merging along a chain stays linear."""

    __slots__ = ("_parts",)

    def __init__(self, *parts: Layer | Provenance) -> None:
        self._parts = parts

    def __iter__(self) -> Iterator[Layer]:
        seen: set[Layer | Provenance] = set()
        pending: list[Layer | Provenance] = [self]
        while pending:
            part = pending.pop()
            if part not in seen:
                seen.add(part)
                if isinstance(part, Layer):
                    yield part
                else:
                    pending.extend(reversed(part._parts))


def _operator(function: str, swap: bool = False) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        return active_builder.get().apply(function, *((other, self) if swap else (self, other)))

    return method


class Value:
    """A tensor: a graph's input, a node's result, or a constant. Operators add nodes to the current builder."""

    __slots__ = ("graph", "known", "names", "producer", "type", "uses")
    __array_ufunc__ = None

    def __init__(self, type: TensorType, graph: Graph | None, producer: Node | None = None) -> None:
        self.type = type
        self.graph = graph
        """None for a constant, which any graph may use."""
        self.producer = producer
        self.uses: dict[Node, None] = {}
        """An ordered set. Not kept for constants."""
        self.names: list[str] = []
        """The user's names for what this value holds."""
        self.known: Array | None = None
        """The contents, if known at compile time. In an array of objects, each is a dimension or None."""

    @staticmethod
    def constant(data: Array) -> Value:
        value = Value(TensorType(DType.of(data.dtype), data.shape), None)
        value.known = data
        return value

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def size(self) -> Dim:
        return self.type.size

    @property
    def is_constant(self) -> bool:
        return self.graph is None

    @property
    def data(self) -> Array:
        """The contents of a constant."""
        assert self.known is not None and self.known.dtype != object
        return self.known

    @property
    def scalar(self) -> float | None:
        """The number, if this is a constant of one element."""
        if not self.is_constant or self.data.size != 1:
            return None
        number: float = self.data.astype(self.dtype.wide.numpy).item()
        return number

    @property
    def sole_use(self) -> Node | None:
        return next(iter(self.uses)) if len(self.uses) == 1 else None

    def made_by(self, kind: type[OpT]) -> tuple[OpT, list[Value]] | None:
        """The producer's op and inputs, if it is of this kind."""
        node = self.producer
        return (node.op, node.inputs) if node and isinstance(node.op, kind) else None

    def replace_with(self, other: Value) -> None:
        for node in list(self.uses):
            node.set_inputs([other if value is self else value for value in node.inputs])
        # The shorter list is the one to copy, or a chain of identities would take quadratic time.
        shorter, other.names = sorted((self.names, other.names), key=len)
        other.names += shorter
        self.names = []

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swap=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swap=True)
    __mod__ = _operator("mod")
    __lt__, __gt__ = _operator("less"), _operator("less", swap=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swap=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right")

    def __neg__(self) -> Value:
        return active_builder.get().apply("neg", self)

    def __invert__(self) -> Value:
        return active_builder.get().apply("not", self)

    def __repr__(self) -> str:
        return f"<{self.names[0] if self.names else 'value'}: {self.type}>"


class Node:
    __slots__ = ("alive", "inputs", "op", "outputs", "provenance")

    def __init__(self, op: Op, inputs: Sequence[Value], graph: Graph, provenance: Provenance) -> None:
        self.op, self.provenance, self.alive = op, provenance, True
        self.outputs = tuple(Value(type, graph, self) for type in op.result_types([v.type for v in inputs]))
        self.inputs: list[Value] = []
        self.set_inputs(inputs)

    @property
    def output(self) -> Value:
        (value,) = self.outputs
        return value

    def set_inputs(self, inputs: Iterable[Value]) -> None:
        previous, self.inputs = self.inputs, list(inputs)
        for value in previous:
            value.uses.pop(self, None)
        for value in self.inputs:
            if not value.is_constant:
                value.uses[self] = None

    def __repr__(self) -> str:
        return f"<{self.op}>"


class Graph:
    """Nodes in an order in which they can run. A nested graph sees outer symbols, but values only as inputs."""

    def __init__(self, parent: Graph | None = None, speculative: bool = False) -> None:
        self.speculative: bool = parent.speculative if parent else speculative
        """Whether it may be built for the usual case alone, with a fallback for any other. See `build.assume`."""
        self.inputs: list[Value] = []
        self.nodes: list[Node] = []
        self.input_names: list[str] = []
        self.output_names: list[str] = []
        self.exit = Node(Return(), [], self, Provenance())
        """Uses the outputs, so that being an output is a use like any other."""
        self._symbol_numbers: Iterator[int] = parent._symbol_numbers if parent else itertools.count(1)
        self._small_constants: dict[tuple[object, ...], Value] = parent._small_constants if parent else {}
        self.folding: FoldingBudget = parent.folding if parent else FoldingBudget()

    @property
    def outputs(self) -> list[Value]:
        return self.exit.inputs

    def blank(self) -> Graph:
        """An empty graph with constants of its own, whose fresh symbols differ from all of this one's."""
        graph = Graph()
        graph._symbol_numbers = self._symbol_numbers
        return graph

    def add_input(self, type: TensorType) -> Value:
        self.inputs.append(Value(type, self))
        return self.inputs[-1]

    def fresh_symbol(self, low: int = 0, high: int = dims.MAX_SIZE) -> Expr:
        return dims.symbol(f"?{next(self._symbol_numbers)}", low, high)

    def constant(self, data: Array) -> Value:
        """Equal small constants are one value, so that nodes which use them are found to be equal."""
        if data.size > 64:
            return Value.constant(data)
        key = (data.dtype, data.shape, data.tobytes())
        if key not in self._small_constants:
            self._small_constants[key] = Value.constant(np.array(data))
        return self._small_constants[key]

    def walk(self) -> Iterator[Node]:
        """Every node, those of nested graphs too."""
        for node in self.nodes:
            yield node
            for body in node.op.bodies:
                yield from body.walk()

    def constants(self) -> list[Value]:
        exits = [self.exit, *(body.exit for node in self.walk() for body in node.op.bodies)]
        return list({v: None for node in (*self.walk(), *exits) for v in node.inputs if v.is_constant})

    def named_values(self) -> dict[str, Value]:
        """Where each of the user's values now is. One that is absent was fused away or was never needed."""
        values = [*self.inputs, *(v for node in self.walk() for v in node.outputs), *self.constants()]
        return {name: value for value in values for name in value.names}
