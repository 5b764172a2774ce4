"""What quantization costs in accuracy and gains in time."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Sequence

import numpy as np

from tensorglass.compare.metrics import Deviation, Hits
from tensorglass.engine.compiler import Progress
from tensorglass.engine.model import Model
from tensorglass.ir.dtypes import Array
from tensorglass.quantize.running import Feeds, Subset

_ROUNDS, _ROUND_SECONDS = 5, 0.02


class OutputError:
    """The relative L2 error of the worst output, each taken over all samples together."""

    def __init__(self) -> None:
        self._squares: list[list[tuple[float, float]]] = []

    def include(self, got: Sequence[Array], reference: Sequence[Array]) -> None:
        self._squares.append([_squares(a, b) for a, b in zip(got, reference, strict=True)])

    def value(self, deviations: float = 0) -> float:
        """With `deviations`, that many standard errors higher: what other samples of the kind are likely to keep to."""
        errors, norms = np.array(self._squares).T
        count = errors.shape[1]
        with np.errstate(all="ignore"):
            ratios = errors.sum(1) / norms.sum(1)
            if deviations and count > 1:
                spread = (errors - ratios[:, None] * norms).std(1, ddof=1) / norms.mean(1)
                ratios += deviations * spread / math.sqrt(count)
        ratios = np.where(errors.any(1), np.where(np.isnan(ratios), math.inf, ratios), 0)
        return math.sqrt(ratios.max())


def _squares(got: Array, reference: Array) -> tuple[float, float]:
    deviation = Deviation()
    deviation.include(got, reference)
    return deviation.squares


def outputs_of(model: Model, feeds: Feeds) -> list[Array]:
    return list(model.run(feeds).values())


def judge(before: Model, after: Model, samples: Subset, progress: Progress) -> tuple[float, Sequence[float | None]]:
    """The error of `after`, and each model's top-1 accuracy if there are labels."""
    error, hits = OutputError(), (Hits(), Hits())
    both = samples.run(lambda feeds: (outputs_of(before, feeds), outputs_of(after, feeds)), "measuring", progress)
    for sample, (expected, got) in both:
        error.include(got, expected)
        if sample.label is not None and expected[0].size and got[0].size:
            for side, outputs in zip(hits, (expected, got), strict=True):
                side.include(outputs[0], sample.label)
    return error.value(), [side.top1 for side in hits]


def race(*calls: Callable[[], object]) -> list[float]:
    """The seconds that each takes. They take turns, so that a busy moment slows them all."""
    rounds = [[_best_time(call) for call in calls] for _ in range(_ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def _best_time(call: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < 2 or sum(times) < _ROUND_SECONDS:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return min(times)
