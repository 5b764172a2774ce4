"""From a model's source and the user's options to an archive."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from tensorglass.collector import collector_paused
from tensorglass.compare.tolerances import QUANTIZATION_LOSS, ErrorBounds, report_bounds
from tensorglass.errors import InputError
from tensorglass.ir import ops
from tensorglass.ir.graph import Graph
from tensorglass.ir.signature import Signature
from tensorglass.progress import Progress, silent
from tensorglass.quantize.running import split
from tensorglass.quantize.workflow import check_choices
from tensorglass.reporting.archive import Archive, Fact
from tensorglass.reporting.lens import Lens, require_lenses
from tensorglass.reporting.recording import Recorder
from tensorglass.reporting.rounding import rounds_activations
from tensorglass.reporting.summary import summarise
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.device import Device
from tensorglass.samples.datasets import Samples, one_sample, open_samples, refuse_sample_options
from tensorglass.samples.datasets import Source as Data
from tensorglass.samples.fitting import list_names
from tensorglass.samples.images import ImageOptions
from tensorglass.sources.model_source import ModelSource, Source
from tensorglass.sources.pins import pin
from tensorglass.sources.required_sizes import required_sizes
from tensorglass.version import __version__


class Pins(NamedTuple):
    shapes: Mapping[str, Sequence[int]] | None
    dims: Mapping[str, int] | None
    values: Mapping[str, Any] | None

    def known_to(self, signature: Signature) -> Pins:
        inputs = (*signature.inputs, *signature.optional_inputs)
        names = {spec.name for spec in inputs} | {size for spec in signature.inputs for size in spec.shape or ()}
        return Pins._make({name: v for name, v in (each or {}).items() if name in names} for each in self)


class Study:
    def __init__(
        self,
        source: Source,
        pins: Pins,
        device: Device,
        progress: Progress | None,
        lenses: Iterable[Lens],
    ) -> None:
        self._pins, self._device, self._progress = pins, device, progress or silent
        self._lenses = require_lenses(lenses)
        self._source = ModelSource(source, Cache(enabled=False))
        self._variant = pin(self._source.signature(), *pins)
        self._notes: list[str] = []

    def use_samples(
        self, data: Data | None, inputs: Mapping[str, Any] | None, images: ImageOptions | None, labels: bool
    ) -> None:
        specs = self._variant.inputs
        self._has_data = data is not None
        if data is not None:
            if inputs:
                raise InputError("give either samples with --data, or one set of inputs, but not both")
            self._samples = open_samples(data, specs, images, labels)
            for _ in self._samples:  # a damaged one is refused now, and not in the middle of a lens
                pass
            self._data = os.fspath(data) if isinstance(data, str | os.PathLike) else "given samples"
            return
        refuse_sample_options(images, labels)
        inputs = {name: value for name, value in (inputs or {}).items() if name not in self._variant.values}
        sizes = {**required_sizes(self._source, self._variant, inputs), **(self._pins.dims or {})}
        self._samples = one_sample(inputs, specs, self._pins.shapes, sizes)
        seeded = [spec.name for spec in specs if spec.name not in inputs]
        self._data = "seeded inputs" if seeded else "given inputs"
        if seeded:
            self._notes.append(f"Seeded values stand in for {list_names(seeded)}. Give real samples with --data.")

    def alone(self) -> Archive:
        graph = self._read()
        recorder = self._recorder(graph, self._samples)
        if not rounds_activations(graph):
            recorder.record_plain()
            return self._archive(recorder, graph, report_bounds(graph), "the compiled model", "the imported graph")
        recorder.record_rounded()
        self._notes.append(
            "The reference has the same quantized weights, so their error is not seen. "
            "Give the float model with --against to see it."
        )
        return self._archive(recorder, graph, QUANTIZATION_LOSS, "the quantized model", recorder.reference_name)

    def against(self, source: Source) -> Archive:
        model_source = ModelSource(source, Cache(enabled=False))
        signature = model_source.signature()
        with collector_paused():
            other = model_source.read(pin(signature, *self._pins.known_to(signature)))
        graph = self._read()
        name = (
            model_source.label
            if _title(model_source) == _title(self._source)
            else model_source.label and _title(model_source)
        )
        recorder = self._recorder(graph, self._samples)
        recorder.record_against(other, name or "the other model")
        return self._archive(recorder, graph, report_bounds(graph, other), "this model", recorder.reference_name)

    def quantized(self, scheme: str, method: str) -> Archive:
        check_choices(scheme, method, "cpu", None, has_data=True)
        known, held_out = split(self._samples)
        graph = self._read()
        recorder = self._recorder(graph, self._samples.pick(held_out.positions))
        with self._source.naming_errors():
            recorder.record_quantization(known, scheme, method, correct_biases=self._has_data)
        self._notes.append(
            f"Samples: {len(known.positions)} calibrated on, and {len(held_out.positions)} held out to measure on."
            if len(self._samples) > 1
            else "There is only one sample, so the error is measured on what was calibrated on."
        )
        archive = self._archive(recorder, graph, QUANTIZATION_LOSS, "the quantized model", recorder.reference_name)
        archive.about.append(Fact("quantization", f"{scheme}, {method}"))
        return archive

    def _read(self) -> Graph:
        if any(spec.shape is None for spec in self._variant.inputs):
            feeds = self._samples[0].feeds
            ranked = (s._replace(shape=feeds[s.name].shape) if s.shape is None else s for s in self._variant.inputs)
            self._variant = self._variant._replace(inputs=tuple(ranked))
        with collector_paused():
            graph = self._source.read(self._variant)
        self._source.release()
        return graph

    def _recorder(self, graph: Graph, samples: Samples) -> Recorder:
        return Recorder(graph, samples, self._lenses, self._device, self._progress)

    def _archive(self, recorder: Recorder, graph: Graph, bounds: ErrorBounds, subject: str, reference: str) -> Archive:
        archive = Archive(_title(self._source), recorder.table.layers, recorder.stages)
        archive.summary = summarise(archive, bounds, subject, reference)
        if any(isinstance(node.op, ops.Tick) and not node.op.repeatable for node in graph.walk()):
            archive.summary.status = "unknown"
            self._notes.append("The model draws random numbers, so no two runs of it agree.")
        if self._device.name == "emulated-gpu":
            self._notes.append("The emulated GPU's times say nothing of a real one's.")
        archive.summary.notes[:0] = self._notes
        archive.about = [
            Fact("model", self._source.label or "in memory"),
            Fact("inputs", ", ".join(f"{name} {list(x.shape)}" for name, x in self._samples[0].feeds.items())),
            Fact("data", self._data),
            Fact("samples", len(self._samples)),
            Fact("processor", self._device.description),
            Fact("threads", self._device.platform.threads),
            *[Fact("math", self._device.platform.math)] * (self._device.platform.math != "default"),
            Fact("tensorglass", __version__),
        ]
        return archive


def _title(source: ModelSource) -> str:
    return PurePath(source.label).name if source.label else "model"
