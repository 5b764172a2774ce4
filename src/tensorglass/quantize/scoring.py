"""What quantization costs in a task's own terms, and how surely the samples show it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tensorglass.compare.rows import line_up
from tensorglass.errors import Error, InputError
from tensorglass.ir.dtypes import Array
from tensorglass.progress import Progress
from tensorglass.quantize import intervals
from tensorglass.quantize.measures import FloatModel, OutputError
from tensorglass.quantize.results import Score
from tensorglass.quantize.schemes import METRICS
from tensorglass.samples.datasets import Feeds, Sample, Samples
from tensorglass.samples.evaluation import CachedOutputs, run_samples

Run: TypeAlias = Callable[[Feeds], Sequence[Array]]
UserMetric: TypeAlias = Callable[[Mapping[str, Array], Mapping[str, Array], Feeds], float]
"""Takes one sample's outputs, the float model's, and its inputs. A higher result is better."""

_CAUTION = 1.25
"""Times a 95% interval's reach. Other samples scatter too, so a search that stopped at its end would often miss."""


class Metric:
    """The relative L2 error. Each other metric is a subclass."""

    name, power = "error", 0.5
    """The drop grows about as the squared distance from the float model does, to this power."""

    def __init__(self, original: FloatModel) -> None:
        self.original = original

    def keep(self, outputs: Sequence[Array], sample: Sample) -> Sequence[Array]:
        """What it needs of one sample's outputs."""
        return outputs

    def compare(self, got: Sequence[Array], expected: Sequence[Array], sample: Sample) -> Any:
        return None

    def score(self, rows: Sequence[Any], error: OutputError) -> tuple[Score, float]:
        """From what `compare` gave for each sample. Also gives a drop that other such samples should stay within."""
        reach = intervals.student(len(rows))
        interval = (error.value(-reach), error.value(reach)) if len(rows) > 1 else (0.0, math.inf)
        score = Score(self.name, error.value(), None, error.value(), interval, len(rows))
        return score, error.value(_CAUTION * reach if len(rows) > 1 else 0)


class _Mean(Metric):
    """`compare` gives a count, and the float model's sum and the other's over so many items."""

    power = 1.0

    def score(self, rows: Sequence[Any], error: OutputError) -> tuple[Score, float]:
        counts, before, after = np.array([row[:3] for row in rows], np.float64).T
        if not counts.sum():
            raise InputError(f"the samples have nothing to measure {self.name} on")
        drop, reach = intervals.ratio(before - after, counts)
        score = Score(
            self.name,
            after.sum() / counts.sum(),
            before.sum() / counts.sum(),
            drop,
            (drop - reach, drop + reach),
            len(rows),
        )
        return score, drop + _CAUTION * reach if len(rows) > 1 else drop


class _Cosine(_Mean):
    name = "cosine"

    def keep(self, outputs: Sequence[Array], sample: Sample) -> Sequence[Array]:
        return outputs[:1]

    def compare(self, got: Sequence[Array], expected: Sequence[Array], sample: Sample) -> Any:
        a, b = map(_rows, line_up(got[0], expected[0], self.original.counted_axes[0]))
        sizes = np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1)
        return len(a), len(a), np.where((a == b).all(1), 1, (a * b).sum(1) / np.maximum(sizes, 1e-300)).sum()


class _Perplexity(_Mean):
    name = "perplexity"

    def keep(self, outputs: Sequence[Array], sample: Sample) -> Sequence[Array]:
        """The log probability of each token after the first."""
        tokens, logits = sample.feeds.get("input_ids"), outputs[0]
        if tokens is None or logits.shape[:-1] != tokens.shape or tokens.max(initial=0) >= logits.shape[-1]:
            raise InputError("perplexity needs input_ids, and a first output with the logits for each of them")
        shifted = logits[..., :-1, :] - logits[..., :-1, :].max(-1, keepdims=True)
        own = np.take_along_axis(shifted, tokens[..., 1:, None].astype(np.intp), -1)[..., 0]
        mask = sample.feeds.get("attention_mask", np.ones_like(tokens))[..., -tokens.shape[-1] :] != 0
        return [(own - np.log(np.exp(shifted, out=shifted).sum(-1)))[mask[..., 1:] & mask[..., :-1]]]

    def compare(self, got: Sequence[Array], expected: Sequence[Array], sample: Sample) -> Any:
        return got[0].size, expected[0].sum(dtype=np.float64), got[0].sum(dtype=np.float64)

    def score(self, rows: Sequence[Any], error: OutputError) -> tuple[Score, float]:
        logs, cautious = super().score(rows, error)
        value, baseline = np.exp([-logs.value, -(logs.baseline or 0)]).tolist()
        drop, low, high, cautious = np.expm1([logs.drop, *logs.interval, cautious]).tolist()
        return Score(self.name, value, baseline, drop, (low, high), len(rows)), cautious


class _Agreement(_Mean):
    """Few samples rarely show a flip at all, so the search also counts how near each row came to one."""

    name, power = "agreement", 0.5
    _HARMFUL_FLIPS = 1.0

    def keep(self, outputs: Sequence[Array], sample: Sample) -> Sequence[Array]:
        scores = outputs[0]
        while scores.ndim > 2 and scores.shape[-1] == 1:  # a classifier that ends in a convolution
            scores = scores[..., 0]
        if scores.ndim == 0 or scores.shape[-1] < 2 or self.original.counted_axes[0]:
            raise InputError(f"{self.name} needs a first output whose last axis has a score for each class")
        return [scores]

    def _labels(self, scores: Array, sample: Sample) -> Array:
        return np.asarray(scores.argmax(1))

    def compare(self, got: Sequence[Array], expected: Sequence[Array], sample: Sample) -> Any:
        a, b = (x[0].reshape(-1, x[0].shape[-1]) for x in (got, expected))
        labels = self._labels(b, sample)
        a, b, labels = a[labels >= 0], b[labels >= 0], labels[labels >= 0]
        was_right, is_right = b.argmax(1) == labels, (a.argmax(1) == labels) & np.isfinite(a.max(1))
        best_two = np.argpartition(b, -2)[:, -2:]
        old, new = (np.diff(np.take_along_axis(x, best_two, 1).astype(np.float64))[:, 0] for x in (b, a))
        return len(b), was_right.sum(), is_right.sum(), (was_right & ~is_right).sum(), old, new - old

    def score(self, rows: Sequence[Any], error: OutputError) -> tuple[Score, float]:
        score, _ = super().score(rows, error)
        counts, before, after, lost = np.array([row[:4] for row in rows], np.float64).T
        total, gained = counts.sum(), (after - before + lost).sum()
        low, high = intervals.difference(lost.sum(), None if self.name == "agreement" else gained, total)
        if counts.max() > 1:  # the rows of one sample may fail together
            low, high = min(low, max(score.interval[0], -gained / total)), max(high, min(score.interval[1], 1))
        typical = np.concatenate([row[5] for row in rows]) ** 2
        chances = [
            intervals.normal_tail(old / np.sqrt(change**2 + typical.mean() + 1e-300)).sum() for *_, old, change in rows
        ]
        flips, reach = intervals.ratio(np.array(chances) * self._HARMFUL_FLIPS, counts)
        cautious = float(np.max([score.drop, flips + (reach if len(rows) > 1 else 0)]))
        return score._replace(interval=(low, high)), cautious


class _Top1(_Agreement):
    name = "top-1"
    _HARMFUL_FLIPS = 0.5

    def _labels(self, scores: Array, sample: Sample) -> Array:
        labels = np.asarray(sample.label).reshape(-1)
        if sample.label is None or len(labels) != len(scores) or labels.max(initial=0) >= scores.shape[1]:
            raise InputError(
                f"{sample.name}: top-1 needs a label from 0 to {scores.shape[1] - 1} for each of its {len(scores)} rows"
            )
        return labels


class _Users(_Mean):
    def __init__(self, original: FloatModel, function: UserMetric) -> None:
        super().__init__(original)
        self._function, self.name = function, getattr(function, "__name__", "metric")

    def compare(self, got: Sequence[Array], expected: Sequence[Array], sample: Sample) -> Any:
        names = [spec.name for spec in self.original.model.outputs]
        reference, outputs = (dict(zip(names, side, strict=True)) for side in (expected, got))
        try:
            return 1, *(float(self._function(side, reference, sample.feeds)) for side in (reference, outputs))
        except Error:
            raise
        except Exception as error:
            raise InputError(f"{sample.name}: the metric {self.name} failed: {error!r}") from error


_BY_NAME = {kind.name: kind for kind in (Metric, _Agreement, _Top1, _Perplexity, _Cosine)}


def chosen_budget(metric: str | UserMetric | None, max_error: float | None, max_drop: float | None) -> float | None:
    """Checks the three options, before any work."""
    if not (metric is None or callable(metric) or metric in METRICS):
        raise InputError(f"there is no metric {metric!r}; choose from {', '.join(METRICS)}, or give a function")
    if max_error is not None and (max_drop is not None or metric not in (None, "error")):
        raise InputError("--max-error is the budget of the metric error; for another metric, give only --max-drop")
    if max_drop is not None and metric is None:
        raise InputError("--max-drop needs a --metric")
    budget = max_drop if max_error is None else max_error
    if budget is not None and not (isinstance(budget, int | float) and 0 <= budget < math.inf):
        raise InputError(f"the error budget must be a number from 0 up, such as 0.05, not {budget!r}")
    return budget


def metric_for(metric: str | UserMetric | None, original: FloatModel) -> Metric:
    return _Users(original, metric) if callable(metric) else _BY_NAME[metric or "error"](original)


class Judge:
    """Measures models against the float one, on one set of samples."""

    def __init__(self, metric: Metric, samples: Samples, progress: Progress, phase: str = "measuring") -> None:
        self._metric, self.samples, self._progress, self._phase = metric, samples, progress, phase
        self._expected = CachedOutputs(lambda sample: metric.keep(metric.original.run(sample.feeds), sample), samples)

    def __call__(self, run: Run) -> tuple[Score, float, float]:
        """The score, the cautious drop, and the relative error of what the metric reads."""
        metric, rows = self._metric, []
        error = OutputError(metric.original)
        with np.errstate(all="ignore"):
            results = run_samples(run, self.samples, self._phase, self._progress)
            for (sample, outputs), expected in zip(results, self._expected, strict=True):
                error.include(got := metric.keep(outputs, sample), expected)
                rows.append(metric.compare(got, expected, sample))
            score, cautious = metric.score(rows, error)
        if math.isnan(cautious) or math.isnan(score.drop):
            return score._replace(drop=math.inf), math.inf, math.inf
        return score, cautious, error.value()


def _rows(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1] if x.ndim and x.shape[-1] > 1 else max(math.prod(x.shape[1:]), 1)).astype(
        np.float64
    )
