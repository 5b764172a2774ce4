"""The third stage: a new graph in which quantization is explicit."""

from __future__ import annotations

from collections.abc import Collection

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
from tensorglass.quantize.weights import Codes, mean_error, round_weights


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
        if self._annotation.scheme.weights == "float16":
            return tb.cast(tb.gather(tb.constant(layer.weights.data, DType.F16), indices, 0), DType.F32)
        codes, scale = (tb.gather(tb.constant(x), indices, 0) for x in round_weights(layer, self._annotation, None))
        return tb.cast(codes, DType.F32) * scale

    def _multiply(self, layer: WeightLayer, x: Value) -> Value:
        scheme, op = self._annotation.scheme_of(layer), layer.node.op
        if scheme.weights == "float16":
            y = tb.emit(op, x, tb.cast(tb.constant(layer.weights.data, DType.F16), DType.F32))
            return y + tb.constant(layer.bias.data) if layer.bias else y

        input_scale = self._calibration.encodings[layer.input].scale if self.is_static(layer) else None
        rounded = round_weights(layer, self._annotation, input_scale)
        codes = tb.constant(rounded.codes)
        if scheme.is_dynamic:
            steps, scale, zero = quantize_dynamically(x)
            total = tb.emit(op, tb.cast(steps, DType.I32) - tb.cast(zero, DType.I32), tb.cast(codes, DType.I32))
            y = tb.cast(total, DType.F32) * (scale * _by_channel(layer, rounded.scale))
        else:
            scale = tb.constant(rounded.scale if rounded.scale.size > 1 else rounded.scale.reshape(()))
            weights = tb.apply("dequantize", codes, scale, tb.scalar(0, codes.dtype))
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


def _by_channel(layer: WeightLayer, values: Array) -> Value:
    return tb.constant(values.reshape(-1, *[1] * (layer.result.rank - 1 - layer.channel_axis)))
