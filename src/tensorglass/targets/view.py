"""An ONNX graph as an execution provider sees it: after ONNX Runtime's first rewrites, with the shapes that it knows.

These classes are the public, read-only face of an editable graph, for the rules of a target. `preprocessing.build_view`
makes one.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

from tensorglass.formats.onnx.editing.graph import OnnxNode, OnnxValue
from tensorglass.formats.onnx.tensors import dtype_name
from tensorglass.ir.dims import format_shape
from tensorglass.ir.dtypes import Array, DType
from tensorglass.targets.data_sizes import DataSizes

if TYPE_CHECKING:
    from tensorglass.targets.source import OnnxSource

Size: TypeAlias = int | str
"""A number, the name of a symbolic size, or "?" for one that has no name."""


@dataclass(eq=False, repr=False)
class ViewTensor:
    onnx: OnnxValue
    dtype: str = "unknown"
    """As NumPy names it ("float32", "int64", "bool", "int4"), or "string", "sequence", "optional", "unknown"."""
    shape: tuple[Size, ...] | None = None
    """None if even the rank is unknown."""
    symbols: tuple[str, ...] = ()
    """The inputs' sizes on which the shape depends, by the names that --dim takes. Empty if it is static, and also if
    it depends on data, or if ONNX Runtime merely fails to infer it."""
    computed_from: tuple[str, ...] = ()
    """For shape arithmetic, the inputs' sizes that would make it a constant if they were pinned."""
    true_shape: tuple[int, ...] | None = None
    """For estimates alone: the shape at run time, which ONNX Runtime may not know, with nominal symbolic sizes."""
    is_external: bool = False
    """An initializer that the user's model keeps in another file."""
    consumers: list[Node] = field(default_factory=list, init=False)
    """In the order of the view's nodes. It is empty until the `View` is made, after the last rewrite."""

    def __post_init__(self) -> None:
        self.onnx.meta["view"] = self

    @staticmethod
    def of(value: OnnxValue) -> ViewTensor:
        """A stored or folded constant gets its `ViewTensor` when it is first asked for."""
        if "view" not in value.meta and (stored := value.const_value) is not None:
            return ViewTensor(value, dtype_name(stored.dtype), tuple(stored.shape.numpy()))
        return value.meta["view"]  # type: ignore[no-any-return]

    @property
    def name(self) -> str:
        return self.onnx.name

    @property
    def producer(self) -> Node | None:
        node = self.onnx.producer()
        return Node.of(node) if node else None

    @property
    def sole_consumer(self) -> Node | None:
        """The one node that needs it, if the model does not return it too."""
        return Node.of(self.onnx.readers[0]) if self.onnx.has_readers(1) and not self.is_output else None

    @property
    def is_input(self) -> bool:
        return self.onnx.is_graph_input()

    @property
    def is_output(self) -> bool:
        return self.onnx.is_graph_output()

    @property
    def is_constant(self) -> bool:
        return self.onnx.is_constant

    @property
    def value(self) -> Array | None:
        """The contents of a constant, read on first use. Ask a large weight only for its `shape`."""
        return self.onnx.data

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        """The shape, if every size is a number."""
        sizes = tuple(size for size in self.shape or () if isinstance(size, int))
        return sizes if sizes == self.shape else None

    @property
    def is_static(self) -> bool:
        return self.static_shape is not None

    @property
    def estimated_shape(self) -> tuple[int, ...]:
        if self.true_shape is not None:
            return self.true_shape
        return tuple(size if isinstance(size, int) else 1 for size in self.shape or ())

    @property
    def size(self) -> int:
        """The number of elements; an estimate unless the shape is static."""
        return math.prod(self.estimated_shape)

    @property
    def nbytes(self) -> int:
        try:
            bits = 8 if self.dtype == "bool" else DType.named(self.dtype).bits
        except KeyError:
            bits = 32
        return -(-self.size * bits // 8)

    def __repr__(self) -> str:
        return f"{self.name!r} {self.dtype}{'[...]' if self.shape is None else format_shape(self.shape)}"


@dataclass(eq=False, repr=False)
class Node:
    onnx: OnnxNode
    name: str = field(init=False)
    """Unique in the view. It is that of the user's layer, unless ONNX Runtime would have made the node."""
    op_type: str = field(init=False)
    domain: str = field(init=False)
    """Empty for the standard operators."""
    inputs: list[ViewTensor | None] = field(init=False)
    """None for an optional one that is left out."""
    outputs: list[ViewTensor | None] = field(init=False)
    captures: list[ViewTensor] = field(init=False)
    """The outer tensors that its subgraphs read."""
    opset: int = 1
    """The version of its domain that the model imports."""
    since_version: int = 1
    """The version of the operator's definition at that opset."""
    layers: tuple[str, ...] = ()
    """The names of the user's nodes that it stands for."""
    flops: int = 0
    """With nominal symbolic sizes, and with each subgraph counted once."""
    unit: Unit | None = None
    """The unit that it belongs to. It is set before any rule is asked."""

    def __post_init__(self) -> None:
        self.onnx.meta["view"] = self
        self.refresh()

    def refresh(self) -> None:
        """Copies what rules read most from the editable node. It must follow each edit of that node."""
        node = self.onnx
        self.name, self.op_type, self.domain = node.name, node.op_type, node.domain
        self.inputs = [ViewTensor.of(x) if x else None for x in node.inputs]
        self.captures = list(map(ViewTensor.of, node.captures))
        self.outputs = [ViewTensor.of(y) if y.name else None for y in node.outputs]

    @staticmethod
    def of(node: OnnxNode) -> Node:
        return node.meta["view"]  # type: ignore[no-any-return]

    @functools.cached_property
    def attributes(self) -> dict[str, Any]:
        """Those that the model states, without defaults."""
        return self.onnx.plain_attributes()

    def input(self, position: int) -> ViewTensor | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def output(self, position: int = 0) -> ViewTensor | None:
        return self.outputs[position] if position < len(self.outputs) else None

    def constant(self, position: int) -> Array | None:
        """The value of an input, if it is given and constant."""
        tensor = self.input(position)
        return tensor.value if tensor else None

    @property
    def reads(self) -> list[ViewTensor]:
        """The inputs that are given, and the captures."""
        return [*filter(None, self.inputs), *self.captures]

    @property
    def writes(self) -> list[ViewTensor]:
        return list(filter(None, self.outputs))

    def __repr__(self) -> str:
        return f"<{self.op_type} {self.name!r}>"


@dataclass(eq=False)
class Unit:
    """Nodes that a provider takes or leaves together, such as DequantizeLinear, Conv and QuantizeLinear."""

    main: Node
    """The node that the rules are asked about."""
    nodes: tuple[Node, ...]
    """All of them, `main` too. No path may leave them and come back."""
    kind: str = "single"
    """The target's own word for the pattern, such as "qdq" or "gelu"."""


@dataclass(eq=False)
class View:
    """The main graph. A node with subgraphs is one node here."""

    source: OnnxSource
    nodes: list[Node]
    """In an order in which they can run."""
    inputs: list[ViewTensor]
    outputs: list[ViewTensor]
    layers: Mapping[str, str]
    """The op type of each of the user's nodes, by name. One that no node stands for was folded or removed."""
    nominal_sizes: Mapping[str, int] = field(default_factory=dict)
    """What the estimates take each symbolic size to be."""
    notes: list[str] = field(default_factory=list)
    data_sizes: DataSizes = field(default_factory=DataSizes)

    def __post_init__(self) -> None:
        for node in self.nodes:
            for tensor in dict.fromkeys(node.reads):
                tensor.consumers.append(node)

    def depends_on_data(self, node: Node) -> bool:
        """Whether it reads or writes a tensor whose shape only a run can tell."""
        return any(not x.is_static and self.data_sizes.of(x.name) for x in (*node.reads, *node.writes))

    def tensors(self) -> Iterator[ViewTensor]:
        used = (tensor for node in self.nodes for tensor in (*node.reads, *node.writes))
        return iter(dict.fromkeys((*self.inputs, *used, *self.outputs)))
