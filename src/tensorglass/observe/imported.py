"""Snapshots of the models that tensorglass reads itself, such as ONNX. They run in the NumPy interpreter."""

from __future__ import annotations

from collections.abc import Iterator

from tensorglass.compare.pinned_model import PinnedModel
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Value
from tensorglass.ir.interpreter import Interpreter
from tensorglass.observe.snapshot import GraphSnapshot, Inputs, Role, SnapshotStep
from tensorglass.sources.model_source import Source

_ENCODINGS = ("quantize", "dequantize")


class ImportedSnapshot(GraphSnapshot):
    engine = "the NumPy interpreter"

    def __init__(self, source: Source) -> None:
        model = PinnedModel(source)
        self._graph = graph = model.source.read(model.pinned)
        self._steps: dict[Value, SnapshotStep] = {}
        for name, value in zip(graph.input_names, graph.inputs, strict=True):
            self._steps[value] = SnapshotStep(name, "input", "input", str(value.type))
        for node in graph.nodes:
            inputs, layer = list(map(self._step, node.inputs)), next(iter(node.provenance), None)
            role: Role = "encoding" if node.op.name in _ENCODINGS else "op"
            for value in node.outputs:
                name = next(iter(value.names), layer.name if layer else "")
                self._steps[value] = SnapshotStep(name, node.op.name, role, str(value.type), inputs, layer=layer)
        self.inputs, self.outputs = list(model.pinned.inputs), list(map(self._step, graph.outputs))
        self.steps = list(self._steps.values())

    def _step(self, value: Value) -> SnapshotStep:
        if value not in self._steps:
            self._steps[value] = SnapshotStep(next(iter(value.names), ""), "constant", "constant", str(value.type))
        return self._steps[value]

    def trace(self, inputs: Inputs) -> Iterator[tuple[SnapshotStep, Array]]:
        results = Interpreter().trace(self._graph, self._feeds(inputs))
        return ((self._steps[value], array) for value, array in results)

    def run(self, inputs: Inputs) -> list[Array]:
        outputs = Interpreter().run(self._graph, self._feeds(inputs))
        return [outputs[name] for name in self._graph.output_names]

    def _feeds(self, inputs: Inputs) -> dict[str, Array]:
        return dict(zip(self._graph.input_names, inputs, strict=True))
