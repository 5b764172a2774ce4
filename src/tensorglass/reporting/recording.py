"""Takes a model through every stage, and shows each to the lenses."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from tensorglass.collector import collector_paused
from tensorglass.compare.metrics import Hits
from tensorglass.compare.pairing import map_feeds, pair_outputs
from tensorglass.compare.rows import counted_axes
from tensorglass.compare.traces import InterpretedTrace, NativeTrace, Trace
from tensorglass.engine.graphs import with_fallback
from tensorglass.ir.copying import GraphCopy
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Graph
from tensorglass.passes import pipeline
from tensorglass.passes.driver import Driver
from tensorglass.progress import Progress
from tensorglass.quantize.annotate import annotate
from tensorglass.quantize.calibrate import calibrate
from tensorglass.quantize.quantizer import require_layers
from tensorglass.quantize.schemes import SCHEMES
from tensorglass.reporting import archive
from tensorglass.reporting.drawing import LayerTable, SampleSizes, draw_graph, draw_schedule
from tensorglass.reporting.lens import Lens, Outputs, StageView, examine
from tensorglass.reporting.lenses.accuracy import Accuracy
from tensorglass.reporting.lenses.arena import Arena
from tensorglass.reporting.lenses.layer_errors import ErrorsByName, LayerErrors, measure_other, measure_twin
from tensorglass.reporting.lenses.metadata import Metadata
from tensorglass.reporting.lenses.quantization import CalibratedRanges, Choices
from tensorglass.reporting.lenses.rewrites import Rewrites
from tensorglass.reporting.lenses.timing import Timing
from tensorglass.reporting.rounding import TracedConverter, without_rounding
from tensorglass.runtime.device import Device
from tensorglass.samples.datasets import Feeds, Samples
from tensorglass.samples.evaluation import CachedOutputs, run_sample, run_samples
from tensorglass.schedule.steps import Schedule

_INTERPRETED_FLOPS = 20 * 10**9
"""What NumPy gets through in a second or two. Each stage may use this much, and always gets one sample."""
_FLOPS_PER_NUMPY_CALL = 10**6
_LAYER_SAMPLES = 8
"""The most that layers are compared on. Each tensor has many elements, so its error settles early."""

_DESCRIPTIONS = {
    "imported": "The model as it was read, before any rewrite.",
    "simplified": "Constants are folded, norms and activations are recognised, and scales have moved into weights.",
    "annotated": "The layers and tensors to quantize are chosen. The graph is still the simplified one.",
    "calibrated": "Each chosen tensor has a range. The graph is still the simplified one.",
    "quantized": "Weights are narrow, and rounding is explicit.",
    "fused": "Rules for this processor have run, and scalar functions have joined the kernels beside them.",
    "scheduled": "The kernels in the order in which they run.",
}


class StageReference(NamedTuple):
    name: str
    outputs: Iterable[Outputs]
    measure_layers: Callable[[NativeTrace], ErrorsByName]


class StageRecorder:
    """Each `record_` method records all the stages. The methods differ in the reference that they compare with."""

    def __init__(
        self, imported: Graph, samples: Samples, lenses: Sequence[Lens], device: Device, progress: Progress
    ) -> None:
        self._imported, self._samples, self._lenses = imported, samples, lenses
        self._device, self._progress = device, progress
        self._first = samples[0]
        self._sizes = SampleSizes(imported, self._first.feeds)
        cost = sum(self._sizes.flops(node) + _FLOPS_PER_NUMPY_CALL for node in imported.walk())
        self._affordable_runs = _INTERPRETED_FLOPS // max(cost, 1)
        self._few = samples[: max(self._affordable_runs, 1)]
        self._compared: Sequence[int] = range(len(imported.outputs))
        """The outputs that the reference has too."""
        interpreted = InterpretedTrace(imported)
        self._original = self._results(interpreted, self._few)
        self.reference = StageReference(
            "the imported graph, in NumPy",
            self._original,
            lambda subject: measure_twin(interpreted, subject, self._few[:2], progress),
        )
        self.table = LayerTable(imported, self._sizes)
        self.stages: list[archive.Stage] = []

    def record_plain(self) -> None:
        self._record_all(self._compile(self._imported))

    def record_rounded(self) -> None:
        """For a model that is quantized already."""
        subject, unrounded = self._compile(self._imported), self._compile(without_rounding(self._imported))
        self.reference = self._twin("the same model with float activations", unrounded)
        self._record_all(subject)

    def record_against(self, graph: Graph, name: str) -> None:
        feeds = self._first.feeds
        mapped = map_feeds(feeds, graph)
        subject, other = self._compile(self._imported), NativeTrace(graph, self._device, self._progress)
        ours, theirs = self._imported.output_names, graph.output_names
        pairs = pair_outputs(
            dict(zip(ours, subject.outputs(feeds), strict=True)), dict(zip(theirs, other.outputs(mapped), strict=True))
        )
        self._compared = [ours.index(output) for output in pairs]

        def expected(feeds: Feeds) -> list[Array]:
            outputs = other.outputs(map_feeds(feeds, graph))
            return [outputs[theirs.index(output)] for output in pairs.values()]

        self.reference = StageReference(
            name,
            CachedOutputs(functools.partial(run_sample, expected), self._samples, self._progress),
            lambda subject: measure_other(*self._for_layers(other, subject), self._progress),
        )
        self._record_all(subject)

    def record_quantization(self, known: Samples, scheme: str, method: str, correct_biases: bool) -> None:
        simplified, rewrites = self._simplify()
        annotation = require_layers(annotate(simplified, SCHEMES[scheme]))
        unrounded = self._compile(simplified)
        self._record_portable(simplified, rewrites)
        twin = self._twin("the float model", unrounded)
        self._record("annotated", simplified, twin.outputs, unrounded.method, Choices(annotation, self.table))
        settings = annotation, known, method, correct_biases, self._device, self._progress
        calibration = with_fallback(lambda: calibrate(*settings, unrounded), unrounded.compiled)
        ranges = CalibratedRanges(annotation, calibration, len(known), self.table)
        self._record("calibrated", simplified, twin.outputs, unrounded.method, ranges)

        self.reference = twin
        quantized = TracedConverter(annotation, calibration, annotation.layers).build()
        self._record(
            "quantized", quantized, self._results(InterpretedTrace(quantized), self._few), InterpretedTrace.method
        )
        self._record_compiled(self._compile(quantized), passes_seen=0)

    def _record_all(self, subject: NativeTrace) -> None:
        self._record_portable(*self._simplify())
        self._record_compiled(subject, passes_seen=len(pipeline.SIMPLIFY))

    def _record_portable(self, simplified: Graph, rewrites: Rewrites) -> None:
        self._record("imported", self._imported, self._original, InterpretedTrace.method)
        outputs = self._results(InterpretedTrace(simplified), self._few)
        self._record("simplified", simplified, outputs, InterpretedTrace.method, rewrites)

    def _record_compiled(self, subject: NativeTrace, passes_seen: int) -> None:
        # These are taken first, since a sample with a NaN makes the subject compile anew.
        compiled = subject.compiled
        fused, plan, log = compiled.fused, compiled.plan, compiled.log[passes_seen:]
        timing = Timing(compiled, self._first.feeds, self.table)
        outputs = self._results(subject, self._samples)
        errors = LayerErrors(functools.partial(self.reference.measure_layers, subject), self._imported, self.table)
        self._record("fused", fused, outputs, subject.method, errors, Rewrites(log, self.table))
        self._record("scheduled", plan, outputs, subject.method, timing, Arena(plan, self._sizes, self.table))

    def _record(
        self, name: str, graph: Graph | Schedule, outputs: Iterable[Outputs], method: str, *lenses: Lens
    ) -> None:
        nodes = draw_graph(graph, self.table) if isinstance(graph, Graph) else draw_schedule(graph, self.table)
        stage = StageView(name, self.table.layers, nodes, _DESCRIPTIONS[name], graph, self._samples, outputs)
        stage.method, counted = method, counted_axes(self._imported)
        stage.counted_axes = [counted[place] for place in self._compared]
        if outputs is not self.reference.outputs:
            stage.expected, stage.reference = self.reference.outputs, self.reference.name
        self.stages.append(examine(stage, [Metadata(), Accuracy(), *lenses, *self._lenses]))

    def _simplify(self) -> tuple[Graph, Rewrites]:
        with collector_paused():
            graph, driver = GraphCopy(self._imported).whole(), Driver()
            driver.run(graph, pipeline.SIMPLIFY)
        return graph, Rewrites(driver.log, self.table)

    def _compile(self, graph: Graph) -> NativeTrace:
        """Samples or labels that don't fit the model are the user's error, and not one lens's failure."""
        compiled = NativeTrace(graph, self._device, self._progress)
        ((_, outputs),) = run_samples(compiled.outputs, self._samples[:1], "measuring", self._progress)
        if self._first.label is not None and outputs:
            Hits().include(outputs[0], self._first.label)
        return compiled

    def _twin(self, name: str, twin: NativeTrace) -> StageReference:
        outputs = self._results(twin, self._samples)
        return StageReference(
            name, outputs, lambda subject: measure_twin(*self._for_layers(twin, subject), self._progress)
        )

    def _for_layers(self, reference: Trace, subject: Trace) -> tuple[Trace, Trace, Samples]:
        """NumPy shows every tensor, while kernels may fuse away both operands of a residual sum."""
        affordable = self._affordable_runs // 3  # a comparison runs its reference twice
        if not affordable:
            return reference, subject, self._samples[:_LAYER_SAMPLES]
        samples = self._samples[: min(affordable, _LAYER_SAMPLES)]
        return InterpretedTrace(reference.source), InterpretedTrace(subject.source), samples

    def _results(self, trace: Trace, samples: Samples) -> CachedOutputs:
        def run(feeds: Feeds) -> list[Array]:
            outputs = trace.outputs(feeds)
            return [outputs[place] for place in self._compared]

        return CachedOutputs(functools.partial(run_sample, run), samples, self._progress)
