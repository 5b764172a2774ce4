"""One ONNX node, as an operator's function sees it."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.formats.composite.strings import Strings
from tensorglass.formats.onnx.blocks import Step, text_of
from tensorglass.formats.onnx.scope import Scope, Subgraph
from tensorglass.formats.onnx.tensors import dtype_of
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dependencies import demand
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.graph import Value

if TYPE_CHECKING:
    from tensorglass.formats.onnx.reader import Reader

_Kind = onnx.AttributeProto
_MOST_AXES = 64


class OnnxCall:
    """`node[i]` is a required tensor input. An attribute without a default is required."""

    def __init__(self, step: Step, inputs: Sequence[Any], reader: Reader, scope: Scope) -> None:
        self._step, proto = step, step.proto
        self.proto, self.reader, self.scope = proto, reader, scope
        self.op_type = proto.op_type
        self.opset = scope.opset(proto.domain)
        self.operands = list(inputs)
        """Tensors, sequences, optionals, or None for those left out."""
        self.attributes = scope.resolve_attributes(proto)

    def __getitem__(self, position: int) -> Value:
        value = self.optional(position)
        if value is None:
            raise ModelError(f"input {position} is required")
        return value

    def optional(self, position: int) -> Value | None:
        value = self.operands[position] if position < len(self.operands) else None
        if value is not None and not isinstance(value, Value):
            raise ModelError(f"input {position} must be a tensor of numbers")
        return value

    def nonempty(self, position: int) -> Value | None:
        """As `optional`, for an input that may also be left out by making it empty."""
        value = self.optional(position)
        return None if value is None or value.size == 0 else value

    def elements(self, position: int) -> Value | Strings:
        """A required tensor of numbers or of strings."""
        return self.strings(position) if isinstance(self.operand(position), Strings) else self[position]

    def strings(self, position: int) -> Strings:
        value = self.operand(position)
        if not (isinstance(value, Strings) and isinstance(value.codes, Value)):
            raise ModelError(f"input {position} must be a tensor of strings")
        return value

    def operand(self, position: int) -> Any:
        """A required input that may be a tensor, a sequence or an optional."""
        if position >= len(self.operands) or self.operands[position] is None:
            raise ModelError(f"input {position} is required")
        return self.operands[position]

    @property
    def inputs(self) -> list[Value]:
        return [self[position] for position in range(max(1, len(self.operands)))]

    def with_inputs(self, *inputs: Value | None, op_type: str | None = None) -> OnnxCall:
        """A copy with the same attributes, for handing on to another operator's function."""
        other = copy.copy(self)
        other.operands, other.op_type = list(inputs), op_type or self.op_type
        return other

    def wants(self, position: int) -> bool:
        """Whether the model uses this output."""
        return position < len(self.proto.output) and self.proto.output[position] != ""

    def refuse_inputs(self, **positions: int) -> None:
        for name, position in positions.items():
            if self.optional(position):
                raise UnsupportedError(f"the input {name} is not supported")

    def refuse_flags(self, *names: str) -> None:
        for name in filter(self.flag, names):
            raise UnsupportedError(f"{name}={self.integer(name)} is not supported")

    def has(self, name: str) -> bool:
        return name in self.attributes

    def _attribute(self, name: str, kind: int, default: Any) -> Any:
        attribute = self.attributes.get(name)
        if attribute is None:
            if default is None:
                raise ModelError(f"the attribute {name!r} is required")
            return default
        if attribute.type != kind:
            raise ModelError(f"the attribute {name!r} must be of type {_Kind.AttributeType.Name(kind)}")
        return onnx.helper.get_attribute_value(attribute)

    def integer(self, name: str, default: int | None = None) -> int:
        return int(self._attribute(name, _Kind.INT, default))

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.integer(name, default))

    def real(self, name: str, default: float | None = None) -> float:
        return float(self._attribute(name, _Kind.FLOAT, default))

    def integers(self, name: str, default: Sequence[int] | None = None) -> tuple[int, ...]:
        return tuple(self._attribute(name, _Kind.INTS, default))

    def reals(self, name: str, default: Sequence[float] | None = None) -> tuple[float, ...]:
        return tuple(self._attribute(name, _Kind.FLOATS, default))

    def text(self, name: str, default: str | None = None) -> str:
        return text_of(self._attribute(name, _Kind.STRING, default))

    def texts(self, name: str, default: Sequence[str] | None = None) -> tuple[str, ...]:
        return tuple(map(text_of, self._attribute(name, _Kind.STRINGS, default)))

    def one_of(self, *names: str) -> Array:
        """The first of these lists or tensors that has elements, as a vector of numbers or of `str`."""
        given = [name for name in names if self.has(name)]
        if not given:
            raise ModelError(f"it needs the attribute {' or '.join(map(repr, names))}")
        vectors = [self._vector(name) for name in given]
        return next(filter(len, vectors), vectors[0])

    def _vector(self, name: str) -> Array:
        match self.attributes[name].type:
            case _Kind.STRINGS:
                return np.array(self.texts(name), object)
            case _Kind.FLOATS:
                return np.array(self.reals(name), np.float32)
            case _Kind.TENSOR:
                return self.tensor(name).ravel()
        return np.array(self.integers(name), np.int64)

    def choice(self, name: str, *choices: str) -> str:
        """A text attribute. The first choice is the default."""
        chosen = self.text(name, choices[0])
        if chosen not in choices:
            raise UnsupportedError(f"{name}={chosen!r} is not one of {', '.join(choices)}")
        return chosen

    def dtype(self, name: str, default: DType | None = None) -> DType:
        return default if default and not self.has(name) else dtype_of(self.integer(name))

    def tensor(self, name: str, sparse: bool = False) -> Array:
        return self.reader.tensors.load(self._attribute(name, _Kind.SPARSE_TENSOR if sparse else _Kind.TENSOR, None))

    def graph(self, name: str) -> onnx.GraphProto:
        graph: onnx.GraphProto = self._attribute(name, _Kind.GRAPH, None)
        return graph

    @property
    def subgraphs(self) -> dict[str, Subgraph]:
        return self.scope.resolve_subgraphs(self._step)

    def call(self, name: str, *arguments: Any) -> list[Any]:
        """Reads the graph attribute of this name, with these as its inputs."""
        subgraph = self.subgraphs.get(name)
        if subgraph is None:
            raise ModelError(f"the attribute {name!r} is required, and must be a graph")
        block = subgraph.block
        # Early versions of ONNX list a graph's initializers among its inputs.
        formal = [x for x in block.inputs if len(block.inputs) == len(arguments) or x not in block.stored]
        if len(formal) != len(arguments):
            raise ModelError(f"its {name} takes {len(formal)} inputs, but is given {len(arguments)}")
        return self.reader.read_block(block, dict(zip(formal, arguments, strict=True)), subgraph.scope)

    def constant(self, value: Value, what: str) -> Array:
        """Contents that decide the graph's structure, such as axes. Use it only where a dimension can't serve.

        If they come from the model's inputs, the model is compiled again for each value of those.
        """
        data = tb.try_evaluate(value)
        if data is None:
            raise demand(value, what)
        return data

    def constant_integers(self, position: int, name: str) -> tuple[int, ...] | None:
        """An optional list that is an input in newer opsets, and an attribute of this name in older ones."""
        value = self.optional(position)
        if value is None:
            return self.integers(name) if self.has(name) else None
        if value.size == 0:
            return ()
        if not value.dtype.is_integer or dims.provably_at_most(_MOST_AXES + 1, value.size):
            raise ModelError(f"its {name} must be integers, at most one for each axis, not {value.type}")
        return tuple(self.constant(value, name).astype(np.int64).ravel().tolist())
