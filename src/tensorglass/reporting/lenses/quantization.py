"""What was chosen for quantization, and the ranges that calibration found."""

from __future__ import annotations

from tensorglass.quantize.annotate import Annotation
from tensorglass.quantize.calibrate import CalibrationResult
from tensorglass.reporting.archive import Cell
from tensorglass.reporting.drawing import LayerTable
from tensorglass.reporting.lens import Lens, Notebook, StageView


class Choices(Lens):
    name = "quantization"

    def __init__(self, annotation: Annotation, table: LayerTable) -> None:
        self._annotation, self._table = annotation, table

    def look(self, stage: StageView, found: Notebook) -> None:
        annotation, scheme = self._annotation, self._annotation.scheme
        plans = {place: "float" for node in stage.nodes for place in node.layers}
        for value, user in annotation.reads(annotation.layers):
            for node in filter(None, (value.producer, user)):
                plans |= dict.fromkeys(self._table.places(node.provenance), f"{scheme.activations} activations")
        for layer in (each for first in annotation.layers for each in (first, *first.twins)):
            for node in filter(None, (layer.node, layer.bias_node)):
                plans |= dict.fromkeys(self._table.places(node.provenance), f"{scheme.weights} weights")
        found.fact("quantized layers", len(annotation.layers))
        found.fact("quantized tensors", len(annotation.groups))
        found.column("quantization", plans)


class CalibratedRanges(Lens):
    name = "calibration"

    def __init__(self, annotation: Annotation, calibration: CalibrationResult, samples: int, table: LayerTable) -> None:
        self._graph, self._calibration, self._samples, self._table = annotation.graph, calibration, samples, table

    def look(self, stage: StageView, found: Notebook) -> None:
        inputs = dict(zip(self._graph.inputs, self._graph.input_names, strict=True))
        rows: list[tuple[Cell, ...]] = []
        layers: list[list[int]] = []
        for value in (*inputs, *(value for node in self._graph.nodes for value in node.outputs)):
            if encoding := self._calibration.encodings.get(value):
                low, high = ((code - encoding.zero) * encoding.scale for code in encoding.dtype.finite_range)
                layers.append(self._table.places(value.producer.provenance if value.producer else ()))
                name = inputs.get(value) or next(iter(value.names), self._table.name(layers[-1]))
                rows.append((name, encoding.dtype.label, low, high, encoding.scale, encoding.zero))
        found.fact("calibration samples", self._samples)
        if rows:
            found.table("ranges", ["tensor", "type", "lowest", "highest", "scale", "zero point"], rows, layers)
            found.column("scale", {group[0]: row[4] for group, row in zip(layers, rows, strict=True) if group})
