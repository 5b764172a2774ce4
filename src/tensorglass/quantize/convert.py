"""The third stage: a new graph in which quantization is explicit."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from tensorglass.formats.composite.quantization import quantize_dynamically
from tensorglass.ir import build as tb
from tensorglass.ir import ops
from tensorglass.ir.copying import GraphCopy
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.graph import Graph, Node, Provenance, Value
from tensorglass.passes.driver import remove_dead_code
from tensorglass.quantize.annotate import Annotation, TensorRead, WeightLayer, is_clamp
from tensorglass.quantize.calibrate import CalibrationResult
from tensorglass.quantize.schemes import BLOCK
from tensorglass.quantize.weights import Codes, mean_error, round_weights

T = TypeVar("T")

_LEAST_SPAN = 1e-30


def convert(annotation: Annotation, calibration: CalibrationResult, layers: Collection[WeightLayer]) -> Graph:
    """The layers that are not among `layers` stay in float."""
    return Converter(annotation, calibration, layers).build()


class Converter:
    def __init__(self, annotation: Annotation, calibration: CalibrationResult, layers: Collection[WeightLayer]) -> None:
        self.copy = GraphCopy(annotation.graph)
        """The copy of the graph or the body that is being converted."""
        self._annotation, self._calibration = annotation, calibration
        self._layers = {each.node: each for layer in layers for each in (layer, *layer.twins)}
        self._absorbed = {layer.bias_node for layer in self._layers.values()}
        self._reads = set(annotation.reads(layers))
        self._rounded: dict[Value, Value] = {}
        self._schemes = {each: annotation.scheme_of(layer) for layer in layers for each in (layer, *layer.twins)}
        self._shared: dict[object, Any] = {}

    def build(self) -> Graph:
        graph = self._convert(self.copy)
        remove_dead_code(graph)
        return graph

    def _convert(self, copy: GraphCopy) -> Graph:
        outer, self.copy = self.copy, copy
        with copy.builder:
            for node in copy.source.nodes:
                if node in self._layers:
                    copy[self._layers[node].result] = self.layer(self._layers[node])
                elif node not in self._absorbed:
                    copy.add(node, self._operands(node), self._convert)
            graph = copy.finish(self._operands(copy.source.exit))
        self.copy = outer
        return graph

    def _operands(self, node: Node) -> list[Value]:
        reads = [TensorRead(value, node) for value in node.inputs]
        return [self.read(read) if read in self._reads else self.copy[read.value] for read in reads]

    def read(self, read: TensorRead) -> Value:
        value = read.value
        if value not in self._rounded:
            self._rounded[value] = self.round_trip(value, self._unclamped(value))
        return self._rounded[value]

    def round_trip(self, value: Value, source: Value) -> Value:
        """`source`, rounded to the encoding of `value`."""
        encoding = self._calibration.encodings[value]
        scale, zero = tb.constant(encoding.scale, DType.F32), tb.constant(encoding.zero, encoding.dtype)
        if value.is_constant:
            return tb.apply("dequantize", tb.constant(encoding.code(value.data)), scale, zero)
        return tb.apply("dequantize", tb.apply("quantize", self.copy[source], scale, zero), scale, zero)

    def _unclamped(self, value: Value) -> Value:
        """Quantizing saturates, so it does the work of a ReLU or a clip whose bound is at the end of the range."""
        if value.is_constant or not all(TensorRead(value, user) in self._reads for user in value.uses):
            return value
        encoding = self._calibration.encodings[value]
        while (node := value.producer) and is_clamp(node):
            operand, bound = node.inputs
            end = encoding.dtype.finite_range[node.op.name == "min"]
            if operand.shape != value.shape or encoding.code(bound.data) != end:
                break
            value = operand
        return value

    def layer(self, layer: WeightLayer) -> Value:
        x = self.read(TensorRead(layer.input, layer.node)) if self.is_static(layer) else self.copy[layer.input]
        return self.quantized_layer(layer, x)

    def is_static(self, layer: WeightLayer) -> bool:
        return TensorRead(layer.input, layer.node) in self._reads

    def quantized_layer(self, layer: WeightLayer, x: Value) -> Value:
        """`x` is the layer's input, already rounded if its range is static."""
        builder = tb.current()
        builder.provenance = layer.node.provenance
        result = self._look_up(layer, x) if layer.is_table else self._multiply(layer, x)
        builder.provenance = Provenance()
        return result

    def _look_up(self, layer: WeightLayer, indices: Value) -> Value:
        """Only the rows that are picked get widened."""
        if self._schemes[layer].weights == "float16":
            return tb.cast(tb.gather(tb.constant(layer.weights.data, DType.F16), indices, 0), DType.F32)

        def picked(table: Array) -> Value:
            return tb.cast(tb.gather(tb.constant(table), indices, 0), DType.F32)

        codes, scale, zero = self._codes(layer, None)
        if zero is None:
            return picked(codes) * picked(scale)
        # Gather takes no 4-bit type, so each byte holds a code from each half of a block.
        low, high = np.split(codes.astype(np.uint8), 2, axis=-1)
        pairs = picked(low | high << 4)
        upper = tb.apply("floor", pairs * (1 / 16))
        blocks = (tb.concat([pairs - upper * 16, upper], -1) - picked(zero.astype(np.uint8))) * picked(scale)
        return tb.reshape(blocks, layer.result.shape)

    def _codes(self, layer: WeightLayer, input_scale: float | None) -> Codes:
        own = replace(self._annotation, scheme=self._schemes[layer], own_schemes={})
        return self._calibration.codes.get((layer, own.scheme.codes)) or round_weights(layer, own, input_scale)

    def _once(self, make: Callable[[Value], T], x: Value) -> T:
        """Layers that read one tensor share its rounding."""
        if (key := (make, x, tb.current().graph)) not in self._shared:
            self._shared[key] = make(x)
        shared: T = self._shared[key]
        return shared

    def _multiply(self, layer: WeightLayer, x: Value) -> Value:
        scheme, op = self._schemes[layer], layer.node.op
        if scheme.weights == "float16":
            operands = x, tb.constant(layer.weights.data, DType.F16)
            computed = DType.F16 if scheme.rounds else DType.F32
            y = tb.cast(tb.emit(op, *(tb.cast(operand, computed) for operand in operands)), DType.F32)
            return y + tb.constant(layer.bias.data) if layer.bias else y

        input_scale = self._calibration.encodings[layer.input].scale if self.is_static(layer) else None
        rounded = self._codes(layer, input_scale)
        codes, is_matmul = tb.constant(rounded.codes), isinstance(op, ops.MatMul)
        if scheme.rounds == "tokens" and is_matmul:
            steps, step, low = self._once(_rounded_rows, x)
            total = tb.cast(tb.emit(op, tb.cast(steps, DType.I32), tb.cast(codes, DType.I32)), DType.F32)
            sums = tb.constant(rounded.codes.sum(0, np.int32), DType.F32)
            y = (total * step + low * sums) * _by_channel(layer, rounded.scale)
        elif scheme.is_dynamic:
            steps, scale, zero = quantize_dynamically(x)
            total = tb.emit(op, tb.cast(steps, DType.I32) - tb.cast(zero, DType.I32), tb.cast(codes, DType.I32))
            y = tb.cast(total, DType.F32) * (scale * _by_channel(layer, rounded.scale))
        else:
            scale = tb.constant(rounded.scale if rounded.scale.size > 1 else rounded.scale.reshape(()))
            zero = tb.scalar(0, codes.dtype) if rounded.zero is None else tb.constant(rounded.zero)
            weights = tb.apply("dequantize", codes, tb.cast(scale, DType.F32), zero)
            if scheme.rounds == "blocks" and is_matmul and rounded.zero is not None:
                x = self._once(_rounded_blocks, x)
            y = tb.emit(op, x, tb.reshape(weights, layer.weights.shape))
        return self._add_bias(layer, y, rounded, input_scale)

    def _add_bias(self, layer: WeightLayer, y: Value, rounded: Codes, input_scale: float | None) -> Value:
        means = self._calibration.input_means.get(layer)
        if layer.bias is None and means is None:
            return y
        bias = np.zeros(layer.channels) + (layer.bias.data.ravel() if layer.bias else 0)
        if means is not None:
            bias -= mean_error(layer, rounded, means)
        tb.current().provenance = (layer.bias_node or layer.node).provenance
        is_operand = isinstance(layer.node.op, ops.Conv) or y.rank == 2
        if input_scale is None or not is_operand:
            return y + _by_channel(layer, bias.astype(np.float32))
        # Integer engines add the bias of a Conv or a Gemm to the sum itself, so it must have the sum's scale.
        scale = np.float32(input_scale) * rounded.scale.ravel()
        codes = np.clip(np.rint(bias / scale), *DType.I32.finite_range).astype(np.int32)
        zero = tb.scalar(0, DType.I32)
        return y + tb.apply("dequantize", _by_channel(layer, codes), _by_channel(layer, scale), zero)


def _rounded_rows(x: Value) -> tuple[Value, Value, Value]:
    """Bytes that stand for `low + step * code`, with a step and a low for each row."""
    low, high = (tb.reduce(kind, x, [-1]) for kind in ("min", "max"))
    step = tb.maximum(high - low, _LEAST_SPAN) * (1 / 255)
    return tb.cast(tb.apply("round", (x - low) * (1 / step)), DType.U8), step, low


def _rounded_blocks(x: Value) -> Value:
    """To int8, in the blocks of the weights. Engines then multiply each block in integers."""
    blocks = tb.reshape(x, (*x.shape[:-1], x.shape[-1] // BLOCK, BLOCK))
    scale = tb.maximum(tb.reduce("max", tb.absolute(blocks), [-1]), _LEAST_SPAN) * (1 / 127)
    zero = tb.scalar(0, DType.I8)
    return tb.reshape(tb.apply("dequantize", tb.apply("quantize", blocks, scale, zero), scale, zero), x.shape)


def _by_channel(layer: WeightLayer, values: Array) -> Value:
    return tb.constant(values.reshape(-1, *[1] * (layer.result.rank - 1 - layer.channel_axis)))
