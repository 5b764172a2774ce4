"""Chooses the layers to keep in float, so that the error stays within a budget."""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Sequence

from tensorglass.progress import Progress
from tensorglass.quantize.annotate import WeightLayer
from tensorglass.quantize.measures import FloatModel, OutputError
from tensorglass.quantize.simulation import Simulation
from tensorglass.samples.datasets import Samples
from tensorglass.samples.evaluation import CachedOutputs, run_samples

_RANKING_SAMPLES = 16
_MARGIN = 2
"""In standard errors. A search that stopped right at the budget would miss it on half of all other samples."""


def rank(
    layers: Sequence[WeightLayer], simulation: Simulation, original: FloatModel, samples: Samples, progress: Progress
) -> dict[WeightLayer, float]:
    """The outputs' error when each layer alone is quantized, largest first."""
    runs = {layer: simulation.with_quantized([layer]) for layer in layers}
    errors = {layer: OutputError(original) for layer in layers}
    few = samples[:: math.ceil(len(samples) / _RANKING_SAMPLES)]
    for sample, expected in run_samples(original.run, few, "ranking layers", progress):
        for layer, run in runs.items():
            errors[layer].include(run(sample.feeds), expected)
    return dict(sorted(((layer, error.value()) for layer, error in errors.items()), key=lambda pair: -pair[1]))


def choose(
    ranked: Sequence[WeightLayer],
    simulation: Simulation,
    original: FloatModel,
    samples: Samples,
    budget: float,
    progress: Progress,
) -> list[WeightLayer]:
    """Keeps the fewest top-ranked layers in float that meet the budget, then quantizes each of them that still fits."""
    wanted = CachedOutputs(lambda sample: original.run(sample.feeds), samples)

    @functools.cache
    def fits(layers: frozenset[WeightLayer]) -> bool:
        error = OutputError(original)
        trials = run_samples(simulation.with_quantized(layers), samples, "trying the budget", progress)
        for (_, got), expected in zip(trials, wanted, strict=True):
            error.include(got, expected)
        return error.value(_MARGIN) <= budget

    if fits(frozenset(ranked)):
        return list(ranked)
    kept = bisect.bisect_left(range(len(ranked)), True, key=lambda count: fits(frozenset(ranked[count:])))
    chosen = list(ranked[kept:])
    for layer in reversed(ranked[:kept]):
        if fits(frozenset([*chosen, layer])):
            chosen.append(layer)
    return chosen
