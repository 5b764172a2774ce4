"""One compiled graph that computes what any choice of quantized layers would, so that a search compiles once."""

from __future__ import annotations

from collections.abc import Callable, Collection

import numpy as np

from tensorglass.engine.graphs import CompiledGraph
from tensorglass.ir import build as tb
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import TensorType
from tensorglass.progress import Progress
from tensorglass.quantize.annotate import Annotation, TensorRead, WeightLayer
from tensorglass.quantize.calibrate import CalibrationResult
from tensorglass.quantize.convert import Converter
from tensorglass.runtime.device import Device
from tensorglass.samples.datasets import Feeds


class Simulation:
    def __init__(
        self, annotation: Annotation, calibration: CalibrationResult, device: Device, progress: Progress
    ) -> None:
        self._annotation = annotation
        converter = _SwitchingConverter(annotation, calibration)
        self._positions, self._input = converter.positions, converter.copy.graph.input_names[-1]
        self._compiled = CompiledGraph(converter.build(), device, progress)

    def with_quantized(self, layers: Collection[WeightLayer]) -> Callable[[Feeds], list[Array]]:
        switches = np.zeros(len(self._positions), np.bool_)
        switches[[self._positions[part] for part in _parts(self._annotation, layers)]] = True
        return lambda feeds: self._compiled.run({**feeds, self._input: switches})


def _parts(annotation: Annotation, layers: Collection[WeightLayer]) -> list[WeightLayer | TensorRead]:
    return [*layers, *annotation.reads(layers)]


class _SwitchingConverter(Converter):
    """Adds an input with a switch for each layer and each read. Each layer becomes an `If`, so only one form runs."""

    def __init__(self, annotation: Annotation, calibration: CalibrationResult) -> None:
        super().__init__(annotation, calibration, annotation.layers)
        parts = _parts(annotation, annotation.layers)
        self.positions = {part: position for position, part in enumerate(parts)}
        graph = self.copy.graph
        self._switches = graph.add_input(TensorType(DType.BOOL, (len(parts),)))
        graph.input_names.append("".join(graph.input_names) + " switches")  # longer than any other, so unique
        # A body sees the symbols of the graphs around it, but not their values.
        self._conditions: dict[WeightLayer, Dim] = {}
        with self.copy.builder:
            for layer in annotation.layers:
                self._conditions |= dict.fromkeys((layer, *layer.twins), tb.condition_of(self._switch(layer)))

    def _switch(self, part: WeightLayer | TensorRead) -> Value:
        return tb.index_axis(self._switches, 0, self.positions[part])

    def read(self, read: TensorRead) -> Value:
        return tb.where(self._switch(read), self.round_trip(read.value, read.value), self.copy[read.value])

    def layer(self, layer: WeightLayer) -> Value:
        x = self.copy[layer.input]

        def quantized() -> list[Value]:
            rounded = self.round_trip(layer.input, layer.input) if self.is_static(layer) else x
            return [self.quantized_layer(layer, rounded)]

        def in_float() -> list[Value]:
            y = tb.emit(layer.node.op, *(self.copy[value] for value in layer.node.inputs))
            return [y + self.copy[layer.bias] if layer.bias else y]

        return tb.if_(self._conditions[layer], quantized, in_float)[0]
