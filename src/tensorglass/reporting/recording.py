"""Takes a model through every stage, and shows each to the lenses."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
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
from tensorglass.quantize.equalize import equalize
from tensorglass.quantize.preparation import require_layers, with_codes
from tensorglass.quantize.schemes import SCHEMES
from tensorglass.reporting import archive
from tensorglass.reporting.drawing import LayerTable, SampleSizes, add_code, draw_graph, draw_schedule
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
"""NumPy does this much in a second or two. A stage runs on as many samples as fit in it, and on at least one."""
_FLOPS_PER_NUMPY_CALL = 10**6
_LAYER_SAMPLES = 8
"""The most samples that layers are compared on. Each tensor has many elements, so its error settles early."""

_DESCRIPTIONS = {
    "imported": "The model as it was read, before any rewrite.",
    "simplified": "Constants are folded, norms and activations are recognised, and scales have moved into weights.",
    "annotated": "The layers and tensors to quantize are chosen, and uneven channels are equalised.",
    "calibrated": "Each chosen tensor has a range. The graph is still in float.",
    "quantized": "Weights are narrow, and rounding is explicit.",
    "fused": "Rules for this processor have run, and scalar functions have joined the kernels beside them.",
    "scheduled": "The kernels in the order in which they run.",
}


class _Measured(NamedTuple):
    """One form of the model, with its outputs for the samples."""

    trace: Trace
    outputs: CachedOutputs
    name: str
    """What the report calls it, if it serves as a reference."""


class StageRecorder:
    """Each `record_` method records all the stages. The methods differ in the reference that they compare with."""

    def __init__(
        self, imported: Graph, samples: Samples, lenses: Sequence[Lens], device: Device, progress: Progress
    ) -> None:
        self.imported, self._samples, self._lenses = imported, samples, lenses
        self._device, self._progress = device, progress
        self._first = samples[0]
        self._sizes = SampleSizes(imported, self._first.feeds)
        cost = sum(self._sizes.flops(node) + _FLOPS_PER_NUMPY_CALL for node in imported.walk())
        self._affordable_runs = _INTERPRETED_FLOPS // max(cost, 1)
        self._few = samples[: max(self._affordable_runs, 1)]
        self._compared: Sequence[int] = range(len(imported.outputs))
        """The outputs that the reference has too."""
        self._measure_layers = measure_twin
        self.reference = self._original = self._measured(InterpretedTrace(imported), "the imported graph, in NumPy")
        self.table = LayerTable(imported, self._sizes)
        self.stages: list[archive.Stage] = []

    def record_plain(self) -> None:
        self._record_all(self._compile(self.imported))

    def record_rounded(self) -> None:
        """For a model that is quantized already."""
        subject, unrounded = self._compile(self.imported), self._compile(without_rounding(self.imported))
        self.reference = self._measured(unrounded, "the same model with float activations")
        self._record_all(subject)

    def record_against(self, graph: Graph, name: str) -> None:
        feeds = self._first.feeds
        mapped = map_feeds(feeds, graph)
        subject, other = self._compile(self.imported), NativeTrace(graph, self._device, self._progress)
        ours, theirs = self.imported.output_names, graph.output_names
        pairs = pair_outputs(
            dict(zip(ours, subject.outputs(feeds), strict=True)), dict(zip(theirs, other.outputs(mapped), strict=True))
        )
        self._compared = [ours.index(output) for output in pairs]

        def expected(feeds: Feeds) -> list[Array]:
            outputs = other.outputs(map_feeds(feeds, graph))
            return [outputs[theirs.index(output)] for output in pairs.values()]

        self.reference = _Measured(other, self._cached(expected, self._samples), name)
        self._measure_layers = measure_other
        self._record_all(subject)

    def record_quantization(self, known: Samples, scheme: str, method: str, has_data: bool) -> None:
        simplified, rewrites = self._simplify()
        require_layers(annotate(simplified, SCHEMES[scheme]))
        self._record_portable(simplified, rewrites)
        if has_data:
            simplified = GraphCopy(simplified).whole()
            equalize(annotate(simplified, SCHEMES[scheme]), known, self._device, self._progress)
        annotation, unrounded = annotate(simplified, SCHEMES[scheme]), self._compile(simplified)
        twin = self._measured(unrounded, "the float model")
        self._record("annotated", simplified, twin, Choices(annotation, self.table))
        settings = annotation, known, method, has_data, self._device, self._progress
        calibration = with_fallback(lambda: calibrate(*settings, unrounded), unrounded.compiled)
        ranges = CalibratedRanges(annotation, calibration, len(known), self.table)
        self._record("calibrated", simplified, twin, ranges)

        self.reference, compensated = twin, [annotation.scheme] if has_data else []
        calibration = with_codes(annotation, calibration, compensated, known, self._device, self._progress)
        quantized = TracedConverter(annotation, calibration, annotation.layers).build()
        self._record("quantized", quantized, self._measured(InterpretedTrace(quantized)))
        self._record_compiled(self._compile(quantized), passes_seen=0)

    def _record_all(self, subject: NativeTrace) -> None:
        self._record_portable(*self._simplify())
        self._record_compiled(subject, passes_seen=len(pipeline.SIMPLIFY))

    def _record_portable(self, simplified: Graph, rewrites: Rewrites) -> None:
        self._record("imported", self.imported, self._original)
        self._record("simplified", simplified, self._measured(InterpretedTrace(simplified)), rewrites)

    def _record_compiled(self, subject: NativeTrace, passes_seen: int) -> None:
        # These are taken first, since a sample with a NaN makes the subject compile anew.
        compiled = subject.compiled
        fused, plan, log = compiled.fused, compiled.plan, compiled.log[passes_seen:]
        self.table.find_main_layers(fused)
        timing = Timing(compiled, self._first.feeds, self.table)
        measured = self._measured(subject)
        errors = LayerErrors(functools.partial(self._layer_errors, subject), self.imported, self.table)
        self._record("fused", fused, measured, errors, Rewrites(log, self.table))
        self._record("scheduled", plan, measured, timing, Arena(plan, self._sizes, self.table))
        add_code(self.stages[-1], plan, timing.by_node)

    def _record(self, name: str, graph: Graph | Schedule, measured: _Measured, *lenses: Lens) -> None:
        nodes = draw_graph(graph, self.table) if isinstance(graph, Graph) else draw_schedule(graph, self.table)
        stage = StageView(name, self.table.layers, nodes, _DESCRIPTIONS[name], graph, self._samples, measured.outputs)
        stage.method, counted = measured.trace.method, counted_axes(self.imported)
        stage.counted_axes = [counted[place] for place in self._compared]
        if measured is not self.reference:
            stage.expected, stage.reference = self.reference.outputs, self.reference.name
        self.stages.append(examine(stage, [Metadata(), Accuracy(), *lenses, *self._lenses]))

    def _simplify(self) -> tuple[Graph, Rewrites]:
        with collector_paused():
            graph, driver = GraphCopy(self.imported).whole(), Driver()
            driver.run(graph, pipeline.SIMPLIFY)
        return graph, Rewrites(driver.log, self.table)

    def _compile(self, graph: Graph) -> NativeTrace:
        """Also tries the first sample, so that inputs or labels that don't fit raise here, and not inside a lens."""
        compiled = NativeTrace(graph, self._device, self._progress)
        ((_, outputs),) = run_samples(compiled.outputs, self._samples[:1], "measuring", self._progress)
        if self._first.label is not None and outputs:
            Hits().include(outputs[0], self._first.label)
        return compiled

    def _layer_errors(self, subject: Trace) -> ErrorsByName:
        reference, samples = self.reference.trace, self._samples[:_LAYER_SAMPLES]
        if self.reference is self._original:
            samples = self._few[:2]
        elif affordable := self._affordable_runs // 3:  # a comparison runs its reference twice
            # NumPy shows every tensor, while kernels may fuse away both operands of a residual sum.
            reference, subject = InterpretedTrace(reference.source), InterpretedTrace(subject.source)
            samples = samples[:affordable]
        compare = functools.partial(self._measure_layers, reference, subject, samples, self._progress)
        return with_fallback(compare, reference.compiled, subject.compiled)

    def _measured(self, trace: Trace, name: str = "") -> _Measured:
        def run(feeds: Feeds) -> list[Array]:
            outputs = trace.outputs(feeds)
            return [outputs[place] for place in self._compared]

        samples = self._few if isinstance(trace, InterpretedTrace) else self._samples
        return _Measured(trace, self._cached(run, samples), name)

    def _cached(self, run: Callable[[Feeds], Outputs], samples: Samples) -> CachedOutputs:
        return CachedOutputs(functools.partial(run_sample, run), samples, self._progress)
