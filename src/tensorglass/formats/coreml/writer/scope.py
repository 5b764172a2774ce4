"""Writes the nodes of a graph in order, each by the first idiom that fits it, or else by its op's plain spelling."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tensorglass.formats.coreml.writer.builder import BlockBuilder, InexpressibleError, MilValue, refusal
from tensorglass.formats.coreml.writer.sizes import MilSizes
from tensorglass.formats.writing import Phrasebook
from tensorglass.ir import dims
from tensorglass.ir.dims import Shape
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Graph, Node, Provenance, Value
from tensorglass.ir.size_limits import SizeLimits

_PHRASES = Phrasebook[MilValue]()
spelling, idiom = _PHRASES.spelling, _PHRASES.idiom

_BOUNDED = frozenset(("norm", "sigmoid", "tanh", "erf", "log", "sin", "cos", "sign"))
"""The results of these ops fit float16, whatever their operands are."""


class MilScope(BlockBuilder):
    """A builder that maps each value of the IR to a MIL value, whose element type may differ."""

    def __init__(
        self,
        precision: DType | None,
        limits: SizeLimits,
        outer: MilScope | None = None,
        exact: Collection[str] = (),
        overflowing: Collection[str] = (),
    ) -> None:
        """The last two are as in `Options`."""
        super().__init__(in_half=outer.in_half if outer else False, shared=dict(outer.shared) if outer else {})
        self.precision = precision
        """None to keep the precision that each value has."""
        self.limits = limits
        self._exact, self._overflowing = exact, overflowing
        self.sizes: MilSizes = MilSizes(self, outer.sizes if outer else None)
        self._tensors: dict[Value, MilValue] = outer._tensors if outer else {}

    def nested(self) -> MilScope:
        scope = MilScope(self.precision, self.limits, self, self._exact, self._overflowing)
        scope.provenance = self.provenance
        return scope

    def __getitem__(self, value: Value) -> MilValue:
        if value not in self._tensors:
            self[value] = self.constant(value.data)
        return self._tensors[value]

    def __setitem__(self, value: Value, tensor: MilValue) -> None:
        assert tensor.shape == value.shape, f"{value.producer} gave the shape {tensor.shape} for {value}"
        self._tensors[value] = tensor
        tensor.name = tensor.name or next(iter(value.names), None)
        self.sizes.learn_from(tensor)

    def write_graph(self, graph: Graph, inputs: Sequence[MilValue]) -> list[MilValue]:
        for value, tensor in zip(graph.inputs, inputs, strict=True):
            self[value] = tensor
        provenance = self.provenance
        for node in graph.nodes:
            try:
                self._write_node(node)
            except InexpressibleError as reason:
                raise refusal(node.provenance, reason) from None
        self.provenance = provenance
        return [self[value] for value in graph.outputs]

    def _write_node(self, node: Node) -> None:
        types = {value.dtype for value in (*node.inputs, *node.outputs) if value.dtype.is_float}
        self.in_half = self.precision is DType.F16 if self.precision else types == {DType.F16}
        self.provenance = node.provenance
        layers = {layer.name for layer in node.provenance} if self._exact or self._overflowing else set()
        overflows = not layers.isdisjoint(self._overflowing)
        self.in_half &= not overflows and layers.isdisjoint(self._exact)
        for value, tensor in zip(node.outputs, _PHRASES.write(self, node), strict=True):
            tensor.exceeds_half |= overflows and tensor.dtype is DType.F32
            tensor.exceeds_half &= node.op.name not in _BOUNDED
            self[value] = tensor

    def absorb(self, value: Value) -> None:
        """Adds the producer of `value` to the provenance of the next calls, for an idiom that covers it."""
        assert value.producer
        self.provenance = Provenance(value.producer.provenance, self.provenance)

    def reshape(self, x: MilValue, shape: Shape) -> MilValue:
        """Chains of reshapes fold. So a tensor of too high a rank vanishes if its readers ask for a lower one."""
        source = x.reshaped_from or x
        if shape in (x.shape, source.shape):
            return x if x.shape == shape else source
        if source.data is not None and dims.is_static(shape):
            result = self.constant(source.data.reshape(dims.static(shape)))
            result.name = result.name or source.name
            return result
        result = self._reshape(source, shape)
        result.reshaped_from = source
        return result

    def _reshape(self, x: MilValue, shape: Shape) -> MilValue:
        if not shape:
            return self.call("squeeze", shape, x=x, axes=list(range(len(x.shape))))
        if not x.shape:
            return self.call("expand_dims", shape, x=x, axes=list(range(len(shape))))
        if sum(not isinstance(size, int) for size in shape) == 1:
            return self.call("reshape", shape, x=x, shape=[size if isinstance(size, int) else -1 for size in shape])
        return self.call("reshape", shape, x=x, shape=self.sizes.vector(shape))

    def around(self, x: MilValue, axis: int) -> MilValue:
        """`x` with three axes: all before `axis`, that one, and all after it."""
        return self.reshape(x, (dims.product(x.shape[:axis]), x.shape[axis], dims.product(x.shape[axis + 1 :])))
