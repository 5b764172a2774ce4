"""The first stage: which layers can be quantized, and which tensors with them. The graph is unchanged."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from tensorglass.ir import ops
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Graph, Node, Value
from tensorglass.ir.types import with_rank
from tensorglass.quantize.schemes import Scheme

_LEAST_TABLE_ROW = 16
"""In a shorter row, the scale would take back much of what the codes save."""


class TensorRead(NamedTuple):
    """One node's use of a tensor. Others may use the same tensor in float."""

    value: Value
    user: Node


@dataclass(frozen=True, eq=False)
class WeightLayer:
    """The unit that may be kept in float: a matmul or convolution with constant weights, or a look-up in a table."""

    node: Node
    bias_node: Node | None = None
    """The addition of one constant to each output channel."""
    is_nested: bool = False
    """It is in the body of a branch or a loop."""
    twins: tuple[WeightLayer, ...] = ()
    """Nested layers with the same weights, as in a merged decoder. They are quantized whenever this one is."""

    @property
    def name(self) -> str:
        layers = list(self.node.provenance)
        own = (layer for layer in layers if layer.op_type in ("Conv", "MatMul", "Gemm", "Einsum", "Gather"))
        return next((layer.name for layer in (*own, *layers)), self.node.op.name)

    @property
    def is_table(self) -> bool:
        return isinstance(self.node.op, ops.Gather)

    @property
    def input(self) -> Value:
        return self.node.inputs[1 if self.is_table else 0]

    @property
    def weights(self) -> Value:
        return self.node.inputs[0 if self.is_table else 1]

    @property
    def bias(self) -> Value | None:
        return next((value for value in self.bias_node.inputs if value.is_constant), None) if self.bias_node else None

    @property
    def result(self) -> Value:
        return (self.bias_node or self.node).output

    @property
    def channels(self) -> int:
        return int(self.weights.data.shape[0 if isinstance(self.node.op, ops.Conv) else -1])

    @property
    def channel_axis(self) -> int:
        """The axis of the channels, in both the input and the result."""
        return 1 if isinstance(self.node.op, ops.Conv) else self.result.rank - 1


@dataclass(frozen=True)
class Annotation:
    graph: Graph
    scheme: Scheme
    layers: tuple[WeightLayer, ...]
    quantizes_all: bool
    """Every tensor is quantized, for hardware that has no float arithmetic."""
    own_schemes: Mapping[WeightLayer, Scheme] = field(default_factory=dict)
    """For the layers that do not take `scheme`. If any of these has calibrated ranges, then so must that."""

    def scheme_of(self, layer: WeightLayer) -> Scheme:
        """The samples may never reach a body, so nothing in one relies on calibration."""
        scheme = self.own_schemes.get(layer, self.scheme)
        if layer.is_nested and scheme.activations:
            return Scheme(scheme.weights, is_dynamic=scheme.activations == "uint8")
        return scheme

    def reads(self, layers: Collection[WeightLayer]) -> list[TensorRead]:
        """The reads that get a quantized tensor when only `layers` are quantized. Removing a layer never adds one."""
        if not self.scheme.activations:
            return []
        matmuls = [layer for layer in layers if not layer.is_table and self.scheme_of(layer).activations]
        inputs = [TensorRead(layer.input, layer.node) for layer in matmuls]
        return inputs + list(self._all_other_reads() if self.quantizes_all else _reads_between(self.graph, matmuls))

    @functools.cached_property
    def groups(self) -> dict[Value, tuple[Value, ...]]:
        """Each tensor that may be quantized, and all that share its scale so that moving data never rounds it."""
        reads = self.reads(self.layers)
        members = {value: [value] for value, _ in reads}
        for value, user in reads:
            if self.quantizes_all and isinstance(user.op, ops.Concat):
                continue  # the HTP rescales as it joins, and a shared range would leave a clip before it in float
            if _moves_codes(user) and user.output in members and members[value] is not members[user.output]:
                small, large = sorted((members[value], members[user.output]), key=len)
                large += small
                members.update(dict.fromkeys(small, large))
        frozen = {group[0]: tuple(group) for value, group in members.items() if value is group[0]}
        return {value: frozen[group[0]] for value, group in members.items()}

    def _all_other_reads(self) -> Iterator[TensorRead]:
        inside = {node for layer in self.layers for node in (layer.node, layer.bias_node)}
        for node in (*self.graph.nodes, self.graph.exit):
            if node in inside or _is_end_of_range(node):
                continue
            for value in dict.fromkeys(node.inputs[:1] if isinstance(node.op, ops.Pad | ops.Resample) else node.inputs):
                if value.dtype is DType.F32 and (value.is_constant or not _is_inside_norm(value)):
                    yield TensorRead(value, node)


def annotate(graph: Graph, scheme: Scheme, target: str = "cpu") -> Annotation:
    """`graph` is simplified. The HTP runs no control flow, so for it the bodies of loops and branches stay in float."""
    quantizes_all, outermost = target == "qnn", set(graph.nodes)
    alike: dict[object, list[WeightLayer]] = {}
    for node in graph.nodes if quantizes_all else graph.walk():
        if layer := _layer_at(node, scheme, quantizes_all):
            layer = replace(layer, is_nested=node not in outermost)
            alike.setdefault(_fingerprint(layer) if layer.is_nested else node, []).append(layer)
    layers = tuple(replace(first, twins=tuple(others)) for first, *others in alike.values())
    return Annotation(graph, scheme, layers, quantizes_all)


def _layer_at(node: Node, scheme: Scheme, quantizes_all: bool) -> WeightLayer | None:
    if node.op == ops.Gather(0):
        return WeightLayer(node) if not quantizes_all and _is_table(node.inputs[0], scheme) else None
    is_convolution = isinstance(node.op, ops.Conv)
    is_matmul = is_convolution or (isinstance(node.op, ops.MatMul) and node.inputs[1].rank == 2)
    if not is_matmul or not _is_weight(node.inputs[1], scheme):
        return None
    # ONNX's MatMul has no bias, so for the HTP the sum is a tensor of its own.
    return WeightLayer(node, _bias_node(WeightLayer(node)) if is_convolution or not quantizes_all else None)


def _fingerprint(layer: WeightLayer) -> object:
    """Weights are matched by content, since each body has its own copy of one that it transposes or scales."""
    return (
        layer.node.op.name,
        layer.weights.shape,
        hashlib.sha256(np.ascontiguousarray(layer.weights.data).data).digest(),
    )


def is_clamp(node: Node) -> bool:
    """ReLU, or one side of a clip."""
    return isinstance(node.op, ops.Pointwise) and node.op.name in ("max", "min") and node.inputs[1].scalar is not None


def _is_end_of_range(node: Node) -> bool:
    """Every range holds zero, so only a clamp that lets zero through can be left to saturation."""
    return is_clamp(node) and bool(node.inputs[1].data <= 0 if node.op.name == "max" else node.inputs[1].data >= 0)


def _is_weight(value: Value, scheme: Scheme) -> bool:
    if not value.is_constant or value.dtype is not DType.F32 or value.data.size == 0:
        return False
    limit = (DType.F16 if scheme.weights == "float16" else DType.F32).finite_range[1]
    return bool(np.abs(value.data).max() <= limit)


def _is_table(value: Value, scheme: Scheme) -> bool:
    return value.rank == 2 and _is_weight(value, scheme) and value.data.shape[1] >= _LEAST_TABLE_ROW


def _bias_node(layer: WeightLayer) -> Node | None:
    y = layer.result
    node = y.sole_use
    if node is None or node.op.name != "add" or node.output.shape != y.shape:
        return None
    bias = WeightLayer(layer.node, node).bias
    if bias is None or not np.isfinite(bias.data).all():
        return None
    sizes = with_rank(bias.shape, y.rank)
    return node if all(size == 1 or axis == layer.channel_axis for axis, size in enumerate(sizes)) else None


def _is_inside_norm(value: Value) -> bool:
    """A norm, its scale and its shift are one operator in ONNX."""
    user, node = value.sole_use, value.producer
    if user is None or node is None or not any(operand.is_constant for operand in user.inputs):
        return False
    if user.op.name == "add" and node.op.name == "mul":
        return any(_is_inside_norm(operand) and operand.made_by(ops.Norm) for operand in node.inputs)
    return user.op.name == "mul" and isinstance(node.op, ops.Norm)


def _moves_codes(node: Node) -> bool:
    return node.op.moves_data or (isinstance(node.op, ops.Pool) and node.op.kind == "max")


def _carried(node: Node) -> list[Value]:
    """The operands, if this op runs well on quantized ones."""
    op = node.op
    if isinstance(op, ops.Pool | ops.View | ops.Pad) or (isinstance(op, ops.Reduce) and op.kind == "mean"):
        return node.inputs[:1]
    return list(dict.fromkeys(node.inputs)) if isinstance(op, ops.Concat) or op.name == "add" else []


def _reads_between(graph: Graph, matmuls: Collection[WeightLayer]) -> Iterator[TensorRead]:
    """Pooling, concatenation and addition are quantized where they lie on a path between two quantized matmuls."""
    wanted = {layer.input for layer in matmuls}
    narrow = wanted | {layer.result for layer in matmuls}
    between = []
    for node in graph.nodes:
        operands = node.inputs[:1] if is_clamp(node) else _carried(node)
        if operands and narrow.issuperset(operands):
            narrow.add(node.output)
            between.append((node, operands))
    for node, operands in reversed(between):
        if node.output in wanted:
            wanted.update(operands)
            if not is_clamp(node):
                yield from (TensorRead(value, node) for value in operands)
