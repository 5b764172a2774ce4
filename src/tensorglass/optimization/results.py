"""What `optimize` returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from tensorglass.json_data import to_json_data
from tensorglass.quantize.results import Figures, Score


class Step(NamedTuple):
    """One candidate. Its score is that on the samples of the search."""

    name: str
    seconds: float
    weight_bytes: int
    score: Score
    within_budget: bool
    """With a margin for other samples."""
    chosen: bool


class LayerForm(NamedTuple):
    name: str
    form: str
    seconds: float | None
    """Its share of the time in that form, with the conversions before it."""
    error: float | None
    """The outputs' relative error when only it and the layers that share its input have that form, if measured."""


@dataclass(frozen=True)
class Optimization:
    files: tuple[str, ...]
    """The model first, then any file of weights, the recipe and any report."""
    target: str
    goal: str
    max_drop: float | None
    budget_met: bool | None
    score: Score
    """Of the written model, on samples that the search never saw."""
    before: Figures
    after: Figures
    is_estimate: bool
    """Whether the times come from the layers' work and sizes, because the target could not be timed."""
    layers: tuple[LayerForm, ...]
    steps: tuple[Step, ...]
    samples: dict[str, int]
    """How many served for calibration, for the search and for the check."""
    stopped_by: str | None
    """"time limit" or "interrupt", if the search did not run to its end."""
    threads: int
    notes: tuple[str, ...]
    warnings: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        return dict(to_json_data(self))
