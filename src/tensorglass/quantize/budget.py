"""Chooses the layers to keep in float, so that the error stays within a budget."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Sequence

from tensorglass.ir.dtypes import Array
from tensorglass.progress import Progress
from tensorglass.quantize.annotate import Layer
from tensorglass.quantize.measures import OutputError, Reference
from tensorglass.quantize.running import Subset
from tensorglass.quantize.simulation import Simulation

_RANKING_SAMPLES = 16
_MARGIN = 2
"""In standard errors. A search that stopped right at the budget would miss it on half of all other samples."""
_REMEMBERED_BYTES = 64 << 20


def rank(
    layers: Sequence[Layer], simulation: Simulation, original: Reference, samples: Subset, progress: Progress
) -> dict[Layer, float]:
    """The outputs' error when each layer alone is quantized, largest first."""
    runs = {layer: simulation.with_quantized([layer]) for layer in layers}
    errors = {layer: OutputError(original) for layer in layers}
    for sample, expected in samples.at_most(_RANKING_SAMPLES).run(original.run, "ranking layers", progress):
        for layer, run in runs.items():
            errors[layer].include(run(sample.feeds), expected)
    return dict(sorted(((layer, error.value()) for layer, error in errors.items()), key=lambda pair: -pair[1]))


def choose(
    ranked: Sequence[Layer],
    simulation: Simulation,
    original: Reference,
    samples: Subset,
    budget: float,
    progress: Progress,
) -> list[Layer]:
    """The layers to quantize: all but the shortest head of the ranking that will do, then what of that head fits."""
    remembered: list[list[Array]] = []

    @functools.cache
    def fits(layers: frozenset[Layer]) -> bool:
        error = OutputError(original)
        trials = samples.run(simulation.with_quantized(layers), "trying the budget", progress)
        for number, (sample, got) in enumerate(trials):
            expected = remembered[number] if number < len(remembered) else original.run(sample.feeds)
            if number == len(remembered) and (number + 1) * sum(x.nbytes for x in expected) < _REMEMBERED_BYTES:
                remembered.append(expected)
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
