"""What `quantize_model` returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from tensorglass.json_data import to_json_data
from tensorglass.quantize.schemes import METRICS

_LARGE_DROPS = {"cosine": 0.01, "top-1": 0.05, "perplexity": 0.15}


@dataclass(frozen=True)
class LayerChoice:
    name: str
    quantized: bool
    error: float | None
    """The outputs' error when this layer alone is quantized. It is measured only under a budget."""


class TensorRange(NamedTuple):
    name: str
    dtype: str
    scale: float
    zero_point: int


@dataclass(frozen=True)
class Figures:
    file_bytes: int | None
    """None for a model that was not written."""
    seconds: float
    """The latency for one held-out sample."""
    top1: float | None
    """The share of the labelled held-out samples whose first output is largest at their label."""
    top1_interval: tuple[float, float] | None = None


class Score(NamedTuple):
    metric: str
    value: float
    baseline: float | None
    """The float model's value. None for the error."""
    drop: float
    """How much worse the value is. For perplexity, that is a share of the baseline."""
    interval: tuple[float, float]
    """Of the drop, with 95% confidence."""
    samples: int


def doubts(score: Score, budget: float | None) -> list[str]:
    """Warnings about a large loss, and about a budget that the samples are too few to confirm."""
    warnings, is_plain = [], score.metric in METRICS
    if is_plain and not score.drop <= _LARGE_DROPS.get(score.metric, 0.1):
        what = "the error" if score.metric == "error" else f"the drop in {score.metric}"
        warnings.append(f"{what} is large, at {score.drop:.3g}; check the model on your own task")
    if budget is not None and score.drop <= budget < score.interval[1]:
        reach = f"as much as {score.interval[1]:.3g}"
        warnings.append(
            f"{score.samples} samples are too few to show that the budget holds, as the loss may be {reach}"
        )
    return warnings


@dataclass(frozen=True)
class Quantization:
    output: str | None
    """None if the budget could not be met, and so nothing was written."""
    scheme: str
    error: float
    """The relative L2 error of the worst output on the held-out samples."""
    max_error: float | None
    budget_met: bool | None
    layers: tuple[LayerChoice, ...]
    """Under a budget, by falling error; otherwise in the model's order."""
    tensors: tuple[TensorRange, ...]
    """The activations that were given a range."""
    before: Figures
    after: Figures
    calibration_samples: int
    held_out_samples: int
    threads: int
    warnings: tuple[str, ...]
    scores: tuple[Score, ...] = ()
    """The error with its interval, and then any other metric that was asked for."""

    def to_json(self) -> dict[str, Any]:
        return dict(to_json_data(self))
