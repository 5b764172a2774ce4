"""What `quantize_model` returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from tensorglass.json_data import to_json_data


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

    def to_json(self) -> dict[str, Any]:
        return dict(to_json_data(self))
