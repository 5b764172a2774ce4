"""Writes the nodes of a graph in order, each by the first idiom that fits it, or else by its op's plain spelling."""

from __future__ import annotations

from collections.abc import Sequence

from tensorglass.formats.onnx.editing.graph import OnnxValue
from tensorglass.formats.onnx.writer.builder import OnnxBuilder
from tensorglass.formats.onnx.writer.sizes import OnnxSizes
from tensorglass.formats.writing import Phrasebook
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim, Shape
from tensorglass.ir.graph import Graph, Provenance, Value

_PHRASES = Phrasebook[OnnxValue]()
spelling, idiom = _PHRASES.spelling, _PHRASES.idiom


class OnnxWriter(OnnxBuilder):
    """A builder that knows which ONNX value holds each value of the IR. A subgraph has a writer of its own."""

    def __init__(self, outer: OnnxWriter | None = None, keeps_checks: bool = False) -> None:
        super().__init__(outer)
        self.keeps_checks: bool = outer.keeps_checks if outer else keeps_checks
        self.sizes: OnnxSizes = OnnxSizes(self, outer.sizes if outer else None)
        self._tensors: dict[Value, OnnxValue] = outer._tensors if outer else {}
        self._reshaped_from: dict[OnnxValue, OnnxValue] = outer._reshaped_from if outer else {}
        self.checked: set[Dim] = set(outer.checked) if outer else set()
        """The conditions on sizes that hold from here on, in any valid call."""

    def __getitem__(self, value: Value) -> OnnxValue:
        if value not in self._tensors:
            name = next(iter(value.names), "")
            self._tensors[value] = OnnxValue.constant(value.data, name) if name else self.constant(value.data)
        return self._tensors[value]

    def __setitem__(self, value: Value, tensor: OnnxValue) -> None:
        assert tensor.element is value.dtype, f"{value.producer} gave {tensor.element} for {value}"
        self._tensors[value] = tensor
        tensor.sizes = value.shape
        tensor.name = tensor.name or next(iter(value.names), "")
        self.sizes.learn_from(tensor, value.shape)

    def write_graph(self, graph: Graph, inputs: Sequence[OnnxValue]) -> None:
        for value, tensor in zip(graph.inputs, inputs, strict=True):
            self[value] = tensor
        for node in graph.nodes:
            self.provenance = node.provenance
            for value, tensor in zip(node.outputs, _PHRASES.write(self, node), strict=True):
                self[value] = tensor
        self.finish([self[value] for value in graph.outputs])

    def absorb(self, value: Value) -> None:
        """Adds the producer of `value` to the provenance of the next nodes, for an idiom that covers it."""
        assert value.producer
        self.provenance = Provenance(value.producer.provenance, self.provenance)

    def reshape(self, x: OnnxValue, shape: Shape) -> OnnxValue:
        """Constants and chains of reshapes fold, so an idiom can ask for an operand in the shape that it needs."""
        source = self._reshaped_from.get(x, x)
        if shape in (x.sizes, source.sizes):
            return x if x.sizes == shape else source
        if source.data is not None and dims.is_static(shape):
            data = source.data.reshape(dims.static(shape))
            return OnnxValue.constant(data, source.name) if source.name else self.constant(data)
        result = self._reshape(source, shape)
        result.sizes, self._reshaped_from[result] = shape, source
        return result

    def _reshape(self, x: OnnxValue, shape: Shape) -> OnnxValue:
        old = x.sizes or ()
        copied = [0 if not isinstance(n, int) and old[axis : axis + 1] == (n,) else n for axis, n in enumerate(shape)]
        if 0 not in shape and dims.is_static(copied):
            return self.compute("Reshape", x, self.sizes.vector(copied))
        # Beside a size that may be zero, -1 would be ambiguous.
        if 0 not in shape and sum(not isinstance(n, int) for n in shape) == 1:
            return self.compute("Reshape", x, self.integers([n if isinstance(n, int) else -1 for n in shape]))
        for op_type, short, long in (("Unsqueeze", old, shape), ("Squeeze", shape, old)):
            if x.sizes is not None and (axes := _added_ones(short, long)):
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
