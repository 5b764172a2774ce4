"""Builds a report's archive from a model and the user's options."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from tensorglass.collector import collector_paused
from tensorglass.compare.pinned_model import PinnedModel
from tensorglass.compare.tolerances import QUANTIZED, ErrorBounds, report_bounds
from tensorglass.engine.graph_cache import digest_of
from tensorglass.errors import InputError
from tensorglass.ir import ops
from tensorglass.ir.signature import Signature
from tensorglass.progress import Progress, silent
from tensorglass.quantize.quantizer import check_choices
from tensorglass.reporting.archive import Archive, Fact
from tensorglass.reporting.lens import Lens
from tensorglass.reporting.recording import StageRecorder
from tensorglass.reporting.rounding import rounds_activations
from tensorglass.reporting.summary import summarise
from tensorglass.runtime.device import Device
from tensorglass.samples.datasets import Samples
from tensorglass.samples.datasets import Source as Data
from tensorglass.samples.fitting import list_names
from tensorglass.samples.images import ImageOptions
from tensorglass.sources.model_source import Source
from tensorglass.sources.pins import Variant, pin
from tensorglass.version import __version__


class ReportBuilder:
    def __init__(self, model: PinnedModel, device: Device, progress: Progress | None, lenses: Sequence[Lens]) -> None:
        self._model, self._device, self._progress, self._lenses = model, device, progress or silent, lenses
        self._notes: list[str] = []

    def use_samples(
        self, data: Data | None, inputs: Mapping[str, Any], images: ImageOptions | None, labels: bool
    ) -> None:
        if data is not None and inputs:
            raise InputError("give either samples with --data, or one set of inputs, but not both")
        self._samples, self._has_data = self._model.samples(data, inputs, images, labels), data is not None
        if data is not None:
            for _ in self._samples:  # a damaged one is refused now, and not in the middle of a lens
                pass
            self._data = os.fspath(data) if isinstance(data, str | os.PathLike) else "given samples"
            return
        seeded = [spec.name for spec in self._model.pinned.inputs if spec.name not in inputs]
        self._data = "seeded inputs" if seeded else "given inputs"
        if seeded:
            self._notes.append(f"Seeded values stand in for {list_names(seeded)}. Give real samples with --data.")

    def alone(self) -> Archive:
        recorder = self._recorder(self._samples)
        if not rounds_activations(recorder.imported):
            recorder.record_plain()
            return self._archive(recorder, report_bounds(recorder.imported), "the compiled model", "the imported graph")
        recorder.record_rounded()
        self._notes.append(
            "The reference has the same quantized weights, so their error is not seen. "
            "Give the float model with --against to see it."
        )
        archive = self._archive(recorder, QUANTIZED, "the quantized model", recorder.reference.name)
        archive.reference += " with float activations"
        return archive

    def against(self, source: Source) -> Archive:
        other_model = PinnedModel(source)
        with collector_paused():
            other = other_model.source.read(self._same_pins(other_model.signature))
        recorder, label = self._recorder(self._samples), other_model.source.label
        name = _title(other_model) if label and _title(other_model) != _title(self._model) else label
        recorder.record_against(other, name or "the other model")
        archive = self._archive(
            recorder, report_bounds(recorder.imported, other), "this model", recorder.reference.name
        )
        archive.reference = digest_of(other)
        return archive

    def quantized(self, scheme: str, method: str) -> Archive:
        check_choices(scheme, method, "cpu", None, has_data=True)
        known, held_out = self._samples.split()
        recorder = self._recorder(held_out)
        with self._model.source.naming_errors():
            recorder.record_quantization(known, scheme, method, self._has_data)
        self._notes.append(
            f"Samples: {len(known)} calibrated on, and {len(held_out)} held out to measure on."
            if len(self._samples) > 1
            else "There is only one sample, so the error is measured on what was calibrated on."
        )
        archive = self._archive(recorder, QUANTIZED, "the quantized model", recorder.reference.name)
        archive.about.append(Fact("quantization", f"{scheme}, {method}"))
        return archive

    def _same_pins(self, signature: Signature) -> Variant:
        """Applies this model's pins to another, as far as that one has their names."""
        inputs = (*signature.inputs, *signature.optional_inputs)
        names = {spec.name for spec in inputs} | {size for spec in signature.inputs for size in spec.shape or ()}
        pins: tuple[dict[str, Any], ...] = self._model.shapes, self._model.dims, self._model.values
        return pin(signature, *({name: v for name, v in each.items() if name in names} for each in pins))

    def _recorder(self, samples: Samples) -> StageRecorder:
        """Reads the model. An input of unknown rank takes its shape from the first sample."""
        variant = self._model.pinned
        if any(spec.shape is None for spec in variant.inputs):
            feeds = self._samples[0].feeds
            ranked = (s._replace(shape=feeds[s.name].shape) if s.shape is None else s for s in variant.inputs)
            variant = variant._replace(inputs=tuple(ranked))
        with collector_paused():
            graph = self._model.source.read(variant)
        self._model.source.release()
        return StageRecorder(graph, samples, self._lenses, self._device, self._progress)

    def _archive(self, recorder: StageRecorder, bounds: ErrorBounds, subject: str, reference: str) -> Archive:
        archive = Archive(_title(self._model), recorder.table.layers, recorder.stages)
        archive.reference = digest_of(recorder.imported)
        archive.summary = summarise(archive, bounds, subject, reference)
        if any(isinstance(node.op, ops.Tick) and not node.op.repeatable for node in recorder.imported.walk()):
            archive.summary.status = "unknown"
            self._notes.append("The model draws random numbers, so no two runs of it agree.")
        if self._device.name == "emulated-gpu":
            self._notes.append("The emulated GPU's times say nothing of a real one's.")
        archive.summary.notes[:0] = self._notes
        archive.about = [
            Fact("model", self._model.source.label or "in memory"),
            Fact("inputs", ", ".join(f"{name} {list(x.shape)}" for name, x in self._samples[0].feeds.items())),
            Fact("data", self._data),
            Fact("samples", len(self._samples)),
            Fact("processor", self._device.description),
            Fact("threads", self._device.platform.threads),
            *[Fact("math", self._device.platform.math)] * (self._device.platform.math != "default"),
            Fact("tensorglass", __version__),
        ]
        return archive


def _title(model: PinnedModel) -> str:
    return PurePath(model.source.label or "model").name
