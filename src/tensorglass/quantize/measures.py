"""What quantization costs in accuracy."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorglass.compare.masks import bands
from tensorglass.compare.metrics import Deviation, Hits, Norms
from tensorglass.compare.rows import line_up
from tensorglass.engine.model import Model
from tensorglass.ir.dtypes import Array
from tensorglass.progress import Progress
from tensorglass.quantize import intervals
from tensorglass.samples.datasets import Feeds, Samples
from tensorglass.samples.evaluation import run_samples


class FloatModel(NamedTuple):
    """The original model, and the axes of each output whose sizes depend on the data."""

    model: Model
    counted_axes: list[list[int]]

    def run(self, feeds: Feeds) -> list[Array]:
        return outputs_of(self.model, feeds)


class OutputError:
    """The relative L2 error of the worst output, each taken over all samples together."""

    def __init__(self, reference: FloatModel) -> None:
        self._axes = reference.counted_axes
        self._outputs: list[list[Deviation]] = [[] for _ in self._axes]

    def include(self, got: Sequence[Array], expected: Sequence[Array]) -> None:
        """The two may leave out the last outputs."""
        for samples, a, b, axes in zip(self._outputs, got, expected, self._axes, strict=False):
            samples.append(Deviation())
            samples[-1].include(*line_up(a, b, axes))

    def value(self, deviations: float = 0) -> float:
        """`deviations` adds that many standard errors, for a bound that other such samples are likely to meet."""
        errors = (
            _pooled([sample.within(band) for sample in samples], deviations)
            for samples in filter(None, self._outputs)
            for band in bands({octave for sample in samples for octave in sample.by_octave})
        )
        return max(errors, default=0.0)


def _pooled(samples: Sequence[Norms], deviations: float) -> float:
    errors, norms = np.array([(sample.error, sample.reference) for sample in samples]).T
    if not errors.any():
        return 0.0
    with np.errstate(all="ignore"):
        errors, norms = errors**2, norms**2
        ratio = errors.sum() / norms.sum()
        if deviations and len(samples) > 1:
            ratio += deviations * (errors - ratio * norms).std(ddof=1) / norms.mean() / math.sqrt(len(samples))
    return math.inf if math.isnan(ratio) else math.sqrt(max(ratio, 0))


def outputs_of(model: Model, feeds: Feeds) -> list[Array]:
    return list(model.run(feeds).values())


def accuracy(model: Model, samples: Samples, progress: Progress) -> tuple[float | None, tuple[float, float] | None]:
    """The top-1 accuracy and its 95% interval, if there are labels."""
    hits = Hits()
    for sample, (scores, *_) in run_samples(functools.partial(outputs_of, model), samples, "measuring", progress):
        if sample.label is not None and scores.size:
            hits.include(scores, sample.label)
    return hits.top1, None if hits.top1 is None else intervals.share(hits.top1 * hits.count, hits.count)
