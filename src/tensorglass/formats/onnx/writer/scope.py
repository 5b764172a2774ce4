"""Raises the nodes of a graph in order, each by the first idiom that fits it, or else by its op's plain spelling."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from tensorglass.errors import UnsupportedError
from tensorglass.formats.onnx.writer.draft import Draft, Tensor
from tensorglass.formats.onnx.writer.sizes import Sizes
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Shape
from tensorglass.ir.graph import Graph, Origins, Value

Raiser: TypeAlias = Callable[..., "Tensor | list[Tensor] | None"]
RaiserT = TypeVar("RaiserT", bound=Raiser)

_SPELLINGS: dict[type[ops.Op], Raiser] = {}
_IDIOMS: dict[str, list[Raiser]] = defaultdict(list)


def spelling(kind: type[ops.Op]) -> Callable[[RaiserT], RaiserT]:
    """Registers `function(scope, op, *inputs)`, which writes any node of this kind."""

    def register(function: RaiserT) -> RaiserT:
        _SPELLINGS[kind] = function
        return function

    return register


def idiom(*op_names: str) -> Callable[[RaiserT], RaiserT]:
    """Registers `function(scope, result, *inputs)`, which writes a node and some before it as one, or gives None."""

    def register(function: RaiserT) -> RaiserT:
        for name in op_names:
            _IDIOMS[name].append(function)
        return function

    return register


def operands_of(value: Value, op_name: str) -> list[Value] | None:
    node = value.producer
    return node.inputs if node and node.op.name == op_name else None


class Scope(Draft):
    """A draft that knows which tensor holds each value of the IR."""

    def __init__(self, outer: Scope | None = None) -> None:
        super().__init__(small_constants=outer.small_constants if outer else {})
        self.sizes: Sizes = Sizes(self, outer.sizes if outer else None)
        self._tensors: dict[Value, Tensor] = outer._tensors if outer else {}

    def __getitem__(self, value: Value) -> Tensor:
        if value not in self._tensors:
            name = next(iter(value.names), None)
            self._tensors[value] = (
                Tensor(value.dtype, value.shape, value.data, name) if name else self.constant(value.data)
            )
        return self._tensors[value]

    def __setitem__(self, value: Value, tensor: Tensor) -> None:
        assert tensor.dtype is value.dtype, f"{value.producer} gave {tensor.dtype} for {value}"
        self._tensors[value] = tensor
        tensor.shape = value.shape
        tensor.name = tensor.name or next(iter(value.names), None)
        self.sizes.learn_from(tensor, value.shape)

    def raise_graph(self, graph: Graph, inputs: Sequence[Tensor]) -> None:
        for value, tensor in zip(graph.inputs, inputs, strict=True):
            self[value] = tensor
        for node in graph.nodes:
            if type(node.op) not in _SPELLINGS or getattr(node.op, "widens", False):
                raise UnsupportedError(f"{node.op} has no spelling in ONNX; write the graph before it is fused")
            self.origins = node.origins
            attempts = (attempt(self, node.output, *node.inputs) for attempt in _IDIOMS.get(node.op.name, ()))
            results = next(filter(None, attempts), None) or _SPELLINGS[type(node.op)](self, node.op, *node.inputs)
            assert results is not None
            for value, tensor in zip(node.outputs, results if isinstance(results, list) else [results], strict=True):
                self[value] = tensor
        self.finish([self[value] for value in graph.outputs])

    def absorb(self, value: Value) -> None:
        """The calls that follow also stand for the producer of `value`, and take its layer's name."""
        assert value.producer
        self.origins = Origins(value.producer.origins, self.origins)

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        """Constants and chains of reshapes fold, so an idiom can ask for an operand in the shape that it needs."""
        source = x.reshaped_from or x
        if shape in (x.shape, source.shape):
            return x if x.shape == shape else source
        if source.data is not None and dims.is_static(shape):
            data = source.data.reshape(dims.static(shape))
            return Tensor(x.dtype, shape, data, source.name) if source.name else self.constant(data)
        result = self._reshape(source, shape)
        result.shape, result.reshaped_from = shape, source
        return result

    def _reshape(self, x: Tensor, shape: Shape) -> Tensor:
        old = x.shape or ()
        copied = [0 if not isinstance(n, int) and old[axis : axis + 1] == (n,) else n for axis, n in enumerate(shape)]
        if 0 not in shape and dims.is_static(copied):
            return self.compute("Reshape", x, self.sizes.vector(copied))
        # Beside a size that may be zero, -1 would be ambiguous.
        if 0 not in shape and sum(not isinstance(n, int) for n in shape) == 1:
            return self.compute("Reshape", x, self.integers([n if isinstance(n, int) else -1 for n in shape]))
        for op_type, short, long in (("Unsqueeze", old, shape), ("Squeeze", shape, old)):
            if x.shape is not None and (axes := _added_ones(short, long)):
                return self.compute(op_type, x, self.integers(axes))
        return self.compute("Reshape", x, self.sizes.vector(shape), allowzero=1)


def _added_ones(short: Shape, long: Shape) -> list[int] | None:
    """The axes of size 1 whose insertion turns one shape into the other."""
    axes: list[int] = []
    for axis, size in enumerate(long):
        position = axis - len(axes)
        if short[position : position + 1] != (size,):
            if size != 1:
                return None
            axes.append(axis)
    return axes if len(short) + len(axes) == len(long) else None
