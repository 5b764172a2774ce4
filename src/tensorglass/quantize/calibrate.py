"""The second stage: what the annotated tensors hold on real samples.

The statistics are computed by nodes added to a copy of the graph, so only small summaries leave native code.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tensorglass.compare.traces import Trace
from tensorglass.engine.graphs import CompiledGraph
from tensorglass.ir import build as tb
from tensorglass.ir import ops
from tensorglass.ir.copying import GraphCopy
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.graph import Graph, Value
from tensorglass.progress import Progress
from tensorglass.quantize.annotate import Annotation, WeightLayer
from tensorglass.quantize.ranges import BINS, DROPPED_BITS, Distribution, Encoding
from tensorglass.quantize.weights import Codes
from tensorglass.runtime.device import Device
from tensorglass.samples.datasets import Feeds, Sample
from tensorglass.samples.evaluation import run_samples


@dataclass(frozen=True)
class CalibrationResult:
    encodings: Mapping[Value, Encoding] = field(default_factory=dict)
    input_means: Mapping[WeightLayer, Array] = field(default_factory=dict)
    """By channel, for the layers whose biases are to be corrected."""
    codes: Mapping[tuple[WeightLayer, object], Codes] = field(default_factory=dict)
    """By layer and `Scheme.codes`. Any other weights are rounded to the nearest code."""


def calibrate(
    annotation: Annotation,
    samples: Sequence[Sample],
    method: str,
    correct_biases: bool,
    device: Device,
    progress: Progress,
    trace: Trace | None = None,
) -> CalibrationResult:
    """One pass over the samples, of which only one is in memory at a time.

    A `trace` of the annotated graph saves a compilation, unless it has fused away a tensor that is needed.
    """
    groups = annotation.groups
    distributions = {value: Distribution() for value, group in groups.items() if value is group[0]}
    watched = [value for value in groups if not value.is_constant and not _repeats_its_operands(value, groups)]
    corrected = [layer for layer in annotation.layers if correct_biases and _takes_correction(layer, annotation)]
    if not groups and not corrected:
        return CalibrationResult()

    wanted = annotation.graph, watched, corrected, method != "min-max"
    probe = (trace and _traced_probe(trace, *wanted)) or CompiledGraph(_probe(*wanted), device, progress).run
    sums = {layer: np.zeros(1) for layer in corrected}
    sizes = dict.fromkeys(corrected, 0)
    for _, outputs in run_samples(probe, samples, "calibrating", progress):
        results = iter(outputs)
        for value in watched:
            low, high = float(next(results)), float(next(results))
            distributions[groups[value][0]].include(low, high, 0 if method == "min-max" else next(results))
        for layer in corrected:
            sums[layer] = sums[layer] + next(results)
            sizes[layer] += int(next(results)) // len(sums[layer])

    for value, group in groups.items():
        if value.is_constant:
            distributions[group[0]].include_array(value.data)
    chosen = {first: _encoding(annotation, groups[first], found, method) for first, found in distributions.items()}
    return CalibrationResult(
        {value: chosen[group[0]] for value, group in groups.items()},
        {layer: sums[layer] / sizes[layer] for layer in corrected if sizes[layer] and np.isfinite(sums[layer]).all()},
    )


def _repeats_its_operands(value: Value, groups: Mapping[Value, tuple[Value, ...]]) -> bool:
    node = value.producer
    if node is None or not isinstance(node.op, ops.View | ops.Concat):
        return False
    return all(groups.get(operand) is groups[value] for operand in node.inputs)


def _takes_correction(layer: WeightLayer, annotation: Annotation) -> bool:
    has_room = isinstance(layer.node.op, ops.Conv) or not annotation.quantizes_all
    return has_room and not (layer.is_table or layer.is_nested) and annotation.scheme.weights != "float16"


def _encoding(annotation: Annotation, group: tuple[Value, ...], found: Distribution, method: str) -> Encoding:
    assert annotation.scheme.activations
    dtype = DType.named(annotation.scheme.activations)
    sources = [value.producer and value.producer.op.name for value in group if not value.made_by(ops.View)]
    if annotation.quantizes_all and dtype is DType.U16:  # the only encodings that the HTP takes for these two
        if sources == ["sigmoid"]:
            return Encoding(2.0**-16, 0, dtype)
        if sources == ["tanh"]:
            return Encoding(2.0**-15, 2**15, dtype)
    return found.encoding("min-max" if any(value.is_constant for value in group) else method, dtype)


def _probe(graph: Graph, watched: Iterable[Value], corrected: Iterable[WeightLayer], with_histograms: bool) -> Graph:
    """Gives the summary of each watched tensor, then the sums and the size of each corrected layer's input."""
    copy = GraphCopy(graph)
    subjects: list[Value | WeightLayer] = [*watched, *corrected]
    summaries: dict[Value | WeightLayer, list[Value]] = {subject: [] for subject in subjects}
    layers = {layer.node: layer for layer in corrected}
    with copy.builder:
        # Each tensor is summed up as soon as it exists: it is still in the cache, and need not be kept.
        for node in (None, *graph.nodes):
            if node in layers:
                x, axis = copy[layers[node].input], layers[node].channel_axis
                total = tb.reduce("sum", x, set(range(x.rank)) - {axis}, keep=False)
                summaries[layers[node]] += total, tb.scalar(x.size, DType.I64)
            if node:
                copy.add(node)
            for value in node.outputs if node else graph.inputs:
                if value in summaries:
                    summaries[value] += _summary(copy[value], with_histograms)
    probe = copy.finish(value for summary in summaries.values() for value in summary)
    probe.output_names = [f"statistic {number}" for number in range(len(probe.outputs))]
    return probe


def _traced_probe(
    trace: Trace, graph: Graph, watched: Sequence[Value], corrected: Sequence[WeightLayer], with_histograms: bool
) -> Callable[[Feeds], list[Array]] | None:
    """Gives what `_probe` would, from NumPy. None if the trace lacks a tensor."""
    subjects: list[Value | WeightLayer] = [*watched, *corrected]
    inputs = dict(zip(graph.inputs, trace.graph.inputs, strict=True))
    readers: dict[Value, list[Value | WeightLayer]] = {}
    for subject in subjects:
        value = subject.input if isinstance(subject, WeightLayer) else subject
        holders = (trace.holders[name] for name in value.names if name in trace.holders)
        held = inputs.get(value) or next((holder.value for holder in holders if holder.scale is None), None)
        if held is None:
            return None
        readers.setdefault(held, []).append(subject)

    def summarise(subject: Value | WeightLayer, x: Array) -> list[Array]:
        if isinstance(subject, WeightLayer):
            return [x.sum(tuple(set(range(x.ndim)) - {subject.channel_axis}), np.float64), np.array(x.size)]
        found = Distribution()
        found.include_array(x.ravel("K"))
        return [np.array(found.low), np.array(found.high), *[found.counts] * with_histograms]

    def run(feeds: Feeds) -> list[Array]:
        given = zip(trace.graph.inputs, map(feeds.__getitem__, graph.input_names), strict=True)
        tensors = itertools.chain(given, trace.run(feeds))
        summaries = {subject: summarise(subject, x) for value, x in tensors for subject in readers.get(value, ())}
        return [part for subject in subjects for part in summaries[subject]]

    return run


def _summary(x: Value, with_histogram: bool) -> Iterator[Value]:
    x = tb.move_axis(x, 1, -1) if x.rank == 4 else x  # the order in which images lie in memory
    flat = tb.reshape(tb.where(tb.absolute(x) < math.inf, x, 0), (x.size,))
    yield tb.reduce("min", flat, keep=False)
    yield tb.reduce("max", flat, keep=False)
    if with_histogram:
        bins = tb.cast(tb.apply("bitcast", flat, to=DType.U32) >> DROPPED_BITS, DType.I64)
        yield tb.scatter(tb.full((BINS,), 0, DType.I32), bins, tb.full(bins.shape, 1, DType.I32), "add")
