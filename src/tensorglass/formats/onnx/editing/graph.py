"""onnx-ir's values, nodes and graphs, with our types on the values, and the edits that all their users need."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import onnx
import onnx_ir
from onnx import helper

from tensorglass.formats.onnx.blocks import text_of
from tensorglass.formats.onnx.checks import CHECK_KEY
from tensorglass.formats.onnx.tensors import TensorLoader, code_of
from tensorglass.formats.writing import Names
from tensorglass.ir.dims import Shape
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.graph import Graph
from tensorglass.ir.types import TensorType

_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")
_MOST_COMPARED_ELEMENTS = 8
"""Equal constants of up to this size count as one when nodes are compared."""


class OnnxValue(onnx_ir.Value):
    """A constant has no producer, and belongs to no graph unless it is a subgraph's own initializer."""

    def __init__(
        self,
        element: DType | None = None,
        sizes: Shape | None = None,
        name: str = "",
        const_value: onnx_ir.TensorProtocol | None = None,
    ) -> None:
        super().__init__(name=name, const_value=const_value)
        self._element, self.sizes = element, sizes
        self.declared: onnx.TypeProto | None = None
        """The type that the written model states for it."""

    if TYPE_CHECKING:
        name: str

        def producer(self) -> OnnxNode | None: ...

    @staticmethod
    def constant(data: Array, name: str = "") -> OnnxValue:
        return OnnxValue(DType.of(data.dtype), data.shape, name, onnx_ir.Tensor(data))

    @property
    def element(self) -> DType:
        assert self._element
        return self._element

    @property
    def tensor_type(self) -> TensorType | None:
        """None until it is known, and for what is not a tensor of numbers with one rank."""
        return None if self.sizes is None else TensorType(self.element, self.sizes)

    @tensor_type.setter
    def tensor_type(self, type: TensorType | None) -> None:
        self._element, self.sizes = type or (None, None)

    @property
    def is_constant(self) -> bool:
        """An input with a stored default is not, since the caller may override it."""
        return self.const_value is not None and not self.is_graph_input()

    @property
    def data(self) -> Array | None:
        """The contents of a constant, which are read or computed on first use."""
        return None if self.const_value is None or self.is_graph_input() else self.const_value.numpy()

    @property
    def readers(self) -> list[OnnxNode]:
        """The nodes of the main graph that read it, themselves or in a subgraph."""
        return list(dict.fromkeys(_outermost(use.node) for use in self.uses()))

    def has_readers(self, count: int) -> bool:
        """Whether it has exactly this many. Unlike `readers`, it takes no longer for a value that has thousands."""
        found = set()
        for use in self._uses:
            found.add(_outermost(use.node))
            if len(found) > count:
                return False
        return len(found) == count

    def hand_over_to(self, heir: OnnxValue) -> None:
        """`heir` takes its name and its readers, and its place among the graph's outputs."""
        heir.name = self.name
        self.replace_all_uses_with(heir, replace_graph_outputs=True)

    def declare(self, sizes: Iterable[int | str | None]) -> None:
        """States its type in the written model. None stands for a size that has no name."""
        self.declared = helper.make_tensor_type_proto(code_of(self.element), list(sizes))

    def copy(self) -> OnnxValue:
        """With no producer and no readers. A constant's contents are shared."""
        value = OnnxValue(self._element, self.sizes, self.name, self.const_value)
        value.declared = self.declared
        return value


class OnnxNode(onnx_ir.Node):
    """An input that is left out is None, and an output that is left out has an empty name.

    The `value` of an attribute is a subgraph, or else its protobuf message, which is written out unchanged.
    """

    def __init__(
        self,
        op_type: str,
        inputs: Iterable[OnnxValue | None],
        outputs: Sequence[OnnxValue],
        attributes: Mapping[str, Any] | None = None,
        name: str = "",
        domain: str = "",
    ) -> None:
        """An attribute is a plain value, a message or a subgraph. One that is None is left out."""
        stated = [_attribute(key, value) for key, value in (attributes or {}).items() if value is not None]
        super().__init__(domain, op_type, inputs, stated, outputs=outputs, name=name)
        self.bodies: list[OnnxGraph] = [a.value for a in stated if a.type is onnx_ir.AttributeType.GRAPH]
        for body in self.bodies:
            body.owner = self

    if TYPE_CHECKING:
        name: str
        inputs: Sequence[OnnxValue | None]
        outputs: Sequence[OnnxValue]
        graph: OnnxGraph

    @property
    def captures(self) -> list[OnnxValue]:
        """The outer values that its subgraphs read."""
        read = (x for body in self.bodies for node in reversed(body.nodes) for x in node.reads if x.graph is not body)
        return [x for x in dict.fromkeys(read) if x not in self.inputs]

    @property
    def reads(self) -> list[OnnxValue]:
        return [*filter(None, self.inputs), *(self.captures if self.bodies else ())]

    @property
    def writes(self) -> list[OnnxValue]:
        return [y for y in self.outputs if y.name]

    @property
    def is_pure(self) -> bool:
        """Whether equal inputs are sure to give equal outputs, so that it may be folded, merged or repeated."""
        return not self.bodies and not self.op_type.startswith(_RANDOM)

    def plain_attributes(self) -> dict[str, Any]:
        """Numbers, text and lists of them. Tensors and graphs are the messages that they were loaded from."""
        stated = {name: _plain(attribute.value) for name, attribute in self.attributes.items()}
        return {name: value for name, value in stated.items() if value is not None}

    def operator_key(self) -> Hashable:
        """Equal for nodes that do the same to their inputs."""
        attributes = frozenset(self.bodies or (a.value.SerializeToString() for a in self.attributes.values()))
        return self.domain, self.op_type, attributes, tuple(bool(y.name) for y in self.outputs)

    def computation_key(self) -> Hashable:
        """Equal for nodes that do the same to the same inputs."""
        return self.operator_key(), tuple(x and _identity(x) for x in self.inputs)

    def set_inputs(self, inputs: Sequence[OnnxValue | None]) -> None:
        self.resize_inputs(len(inputs))
        for position, value in enumerate(inputs):
            self.replace_input_with(position, value)

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        self.attributes.update((name, _attribute(name, value)) for name, value in attributes.items())

    def become(self, op_type: str, inputs: Sequence[OnnxValue | None]) -> None:
        """Turns it into a node of another operator, with no attributes."""
        self.op_type = op_type
        self.attributes.clear()
        self.set_inputs(inputs)

    def call_before(self, op_type: str, *inputs: OnnxValue | None, **attributes: Any) -> OnnxValue:
        """The result of a new node, which is put just before this one and named after it."""
        name = self.graph.context.names.claim(f"{self.name}/{op_type}")
        result = OnnxValue(name=self.graph.context.names.claim(f"{name}_output_0"))
        self.prepend([OnnxNode(op_type, inputs, [result], attributes, name)])
        return result

    def discard(self) -> None:
        """Removes it from its graph, after which neither it nor its subgraphs count as readers of anything."""
        for inner in self.walk():
            inner.resize_inputs(0)
        self.graph.remove(self)

    def replace_with(self, results: Sequence[OnnxValue]) -> None:
        """Removes it. Whatever read or returned its outputs takes these instead."""
        for old, new in zip(self.writes, results, strict=True):
            old.replace_all_uses_with(new, replace_graph_outputs=True)
        self.discard()

    def splice(self, part: OnnxGraph) -> None:
        """Puts a copy of `part` in its place. `part` refers to this node's inputs by their names."""
        given = {x.name: x for x in self.reads}
        values = {x: given[x.name] for x in part.values() if x.name in given}
        self.prepend([node.copy(values) for node in part.nodes])
        self.replace_with([_copy(y, values) for y in part.outputs])

    def walk(self) -> Iterator[OnnxNode]:
        """Itself, and then the nodes of its subgraphs at any depth."""
        yield self
        for body in self.bodies:
            yield from body.walk()

    def copy(self, values: dict[OnnxValue, OnnxValue]) -> OnnxNode:
        """`values` has the stand-ins for what it reads. A copy of any value that it lacks is added to it."""
        attributes = {
            name: attribute.value.copy(values) if attribute.type is onnx_ir.AttributeType.GRAPH else attribute
            for name, attribute in self.attributes.items()
        }
        inputs, outputs = [x and _copy(x, values) for x in self.inputs], [_copy(y, values) for y in self.outputs]
        node = OnnxNode(self.op_type, inputs, outputs, attributes, self.name, self.domain)
        node.overload, node.doc_string = self.overload, self.doc_string
        node.metadata_props.update(self.metadata_props)
        return node


@dataclass(frozen=True)
class ModelContext:
    """What a graph shares with its subgraphs, its copies and the parts that are cut from it."""

    header: onnx.ModelProto = field(default_factory=onnx.ModelProto)
    """Everything about the model but its graph: its version, functions and descriptions."""
    tensors: TensorLoader = field(default_factory=lambda: TensorLoader(None))
    """Reads the tensors in its messages, whose contents may be in other files."""
    names: Names = field(default_factory=Names)
    symbols: Graph = field(default_factory=Graph)
    """Numbers the sizes that depend on data, so that those of two readings are never taken to be equal."""


class OnnxGraph(onnx_ir.Graph):
    """Its nodes are always in an order in which they can run."""

    def __init__(
        self,
        inputs: Sequence[OnnxValue] = (),
        context: ModelContext | None = None,
        opsets: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__(inputs, (), nodes=(), opset_imports=dict(opsets or {}))
        self.context = context or ModelContext()
        self.owner: OnnxNode | None = None
        """The node that it is a subgraph of."""
        self.loaded_from: onnx.GraphProto | None = None

    if TYPE_CHECKING:
        inputs: list[OnnxValue]  # type: ignore[assignment]
        outputs: list[OnnxValue]  # type: ignore[assignment]

    @property
    def nodes(self) -> list[OnnxNode]:
        return list(self)  # type: ignore[arg-type]

    def walk(self) -> list[OnnxNode]:
        """Every node, those of subgraphs too."""
        return [inner for node in self.nodes for inner in node.walk()]

    def values(self) -> list[OnnxValue]:
        """All that it takes, reads, makes and gives, but not what is local to a subgraph."""
        used = (value for node in self.nodes for value in (*node.reads, *node.outputs))
        return list(dict.fromkeys((*self.inputs, *used, *self.outputs)))

    def remove_dead_code(self) -> None:
        """Removes the nodes that no output needs, except checks. Subgraphs are left as they are."""
        for node in reversed(self.nodes):
            if CHECK_KEY not in node.metadata_props and not any(y.uses() or y.is_graph_output() for y in node.outputs):
                node.discard()

    def extract(self, nodes: Sequence[OnnxNode], outputs: Sequence[OnnxValue]) -> OnnxGraph:
        """A copy of some nodes as a graph of their own."""
        return self._copy_of(inputs_of(nodes), nodes, outputs, {})

    def copy(self, values: dict[OnnxValue, OnnxValue] | None = None) -> OnnxGraph:
        """`values` has the stand-ins for what a subgraph reads from outside."""
        values = {} if values is None else values
        graph = self._copy_of(self.inputs, self.nodes, self.outputs, values)
        for stored in self.initializers.values():
            graph.register_initializer(_copy(stored, values))  # type: ignore[arg-type]
        return graph

    def _copy_of(
        self,
        inputs: Sequence[OnnxValue],
        nodes: Sequence[OnnxNode],
        outputs: Sequence[OnnxValue],
        values: dict[OnnxValue, OnnxValue],
    ) -> OnnxGraph:
        graph = OnnxGraph([_copy(x, values) for x in inputs], self.context, self.opset_imports)
        graph.name = self.name
        graph.extend([node.copy(values) for node in nodes])
        graph.outputs.extend(_copy(y, values) for y in outputs)
        return graph


def inputs_of(nodes: Sequence[OnnxNode]) -> list[OnnxValue]:
    """What these nodes read from outside, but for constants."""
    made = {y for node in nodes for y in node.outputs}
    return [x for x in dict.fromkeys(x for node in nodes for x in node.reads) if x not in made and not x.is_constant]


def ancestors(values: Iterable[OnnxValue], follows: Callable[[OnnxValue], object]) -> set[OnnxNode]:
    """The nodes that these values are computed by, going back only through values that `follows` accepts."""
    found, pending = set(), list(values)
    while pending:
        node = (value := pending.pop()).producer()
        if node and node not in found and follows(value):
            found.add(node)
            pending += node.reads
    return found


def lazy_tensor(load: Callable[[], Array], code: int, shape: Sequence[int]) -> onnx_ir.LazyTensor:
    """For a constant that is costly to read or compute, and whose contents may never be needed."""
    return onnx_ir.LazyTensor(lambda: onnx_ir.Tensor(load()), onnx_ir.DataType(code), onnx_ir.Shape(shape), cache=True)


def _copy(value: OnnxValue, values: dict[OnnxValue, OnnxValue]) -> OnnxValue:
    if value not in values:
        values[value] = value.copy()
    return values[value]


def _outermost(node: Any) -> OnnxNode:
    outer: OnnxNode = node
    while outer.graph.owner:
        outer = outer.graph.owner
    return outer


def _attribute(name: str, value: Any) -> onnx_ir.Attr:
    if isinstance(value, onnx_ir.Attr):
        return value
    if isinstance(value, OnnxGraph):
        return onnx_ir.AttrGraph(name, value)
    message = value if isinstance(value, onnx.AttributeProto) else helper.make_attribute(name, value)
    return onnx_ir.Attr(name, onnx_ir.AttributeType.UNDEFINED, message)


def _plain(stated: onnx.AttributeProto | OnnxGraph) -> Any:
    if isinstance(stated, OnnxGraph):
        return stated.loaded_from
    value = None if stated.ref_attr_name else helper.get_attribute_value(stated)
    if stated.type == onnx.AttributeProto.STRINGS:
        return list(map(text_of, stated.strings))
    return text_of(value) if isinstance(value, bytes) else value


def _identity(value: OnnxValue) -> Hashable:
    stored = value.const_value
    is_small = stored is not None and stored.size <= _MOST_COMPARED_ELEMENTS and not stored.dtype.is_string()
    data = value.data if is_small else None
    return value if data is None else (data.dtype, data.shape, data.tobytes())
