"""Chooses the layers to keep in float, so that the error stays within a budget."""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Collection, Sequence

from tensorglass.progress import Progress
from tensorglass.quantize.annotate import WeightLayer
from tensorglass.quantize.measures import OutputError
from tensorglass.quantize.scoring import Judge, Metric
from tensorglass.quantize.simulation import Simulation
from tensorglass.samples.datasets import Samples
from tensorglass.samples.evaluation import run_samples

_RANKING_SAMPLES = 16


def errors_alone(
    groups: Sequence[Collection[WeightLayer]],
    simulation: Simulation,
    metric: Metric,
    samples: Samples,
    progress: Progress,
) -> list[float]:
    """The relative error of what the metric reads, when each group of layers alone is quantized."""
    runs, errors = list(map(simulation.with_quantized, groups)), [OutputError(metric.original) for _ in groups]
    for number, (sample, outputs) in enumerate(
        run_samples(metric.original.run, samples, "ranking layers", lambda *_: None)
    ):
        expected = metric.keep(outputs, sample)
        for done, (run, error) in enumerate(zip(runs, errors, strict=True), number * len(groups)):
            progress("ranking layers", done, len(samples) * len(groups))
            error.include(metric.keep(run(sample.feeds), sample), expected)
    return [error.value() for error in errors]


def rank(
    layers: Sequence[WeightLayer], simulation: Simulation, metric: Metric, samples: Samples, progress: Progress
) -> dict[WeightLayer, float]:
    """Each layer's error alone, largest first."""
    few = samples[:: math.ceil(len(samples) / _RANKING_SAMPLES)]
    errors = errors_alone([[layer] for layer in layers], simulation, metric, few, progress)
    return dict(sorted(zip(layers, errors, strict=True), key=lambda pair: -pair[1]))


def choose(ranked: Sequence[WeightLayer], simulation: Simulation, judge: Judge, budget: float) -> list[WeightLayer]:
    """Keeps the fewest top-ranked layers in float that meet the budget, then quantizes each of them that still fits."""

    @functools.cache
    def fits(layers: frozenset[WeightLayer]) -> bool:
        return judge(simulation.with_quantized(layers))[1] <= budget

    if fits(frozenset(ranked)):
        return list(ranked)
    kept = bisect.bisect_left(range(len(ranked)), True, key=lambda count: fits(frozenset(ranked[count:])))
    chosen = list(ranked[kept:])
    for layer in reversed(ranked[:kept]):
        if fits(frozenset([*chosen, layer])):
            chosen.append(layer)
    return chosen
