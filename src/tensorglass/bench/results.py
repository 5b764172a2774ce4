"""What a benchmark found for one model."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorglass.bench.profile import Profile
from tensorglass.bench.race import Calibration, spread
from tensorglass.compare.metrics import Difference
from tensorglass.compare.tolerances import FLOAT32
from tensorglass.ir.dtypes import Array

_DIGEST_LENGTH = 64


@dataclass(frozen=True)
class EngineResult:
    """An engine's times, or else its `error`."""

    engine: str
    version: str | None = None
    threads: int | None = None
    times: Sequence[float] = ()
    """The median latency of each round, in seconds."""
    difference: Difference | None = None
    """For a peer: how far the outputs of the engine under test are from this one's."""
    error: str | None = None
    device: str = "cpu"
    math: str = "default"

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)

    @property
    def noise(self) -> float:
        return spread(self.times)

    @property
    def agrees(self) -> bool:
        return self.difference is None or self.difference.relative_l2 <= FLOAT32.bad


@dataclass(frozen=True)
class ModelResult:
    """A model's times, or else its `error`."""

    model: str
    engines: Sequence[EngineResult] = ()
    """The engine under test, then its peers."""
    batch: int = 1
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    seeded_inputs: Sequence[str] = ()
    inputs_file: str | None = None
    """The file beside the model that gave the inputs, if one did."""
    calibration: Calibration | None = None
    digest: Sequence[Array] = ()
    """A few values of each output, by which a later run can tell whether the results have changed."""
    profile: Profile | None = None
    error: str | None = None

    @property
    def seconds(self) -> float:
        return self.engines[0].seconds

    @property
    def rate(self) -> float:
        """Samples per second."""
        return self.batch / self.seconds

    @property
    def noise(self) -> float:
        """The relative spread of the rounds, or the gap between the engine and its copy if that is wider."""
        return max(self.engines[0].noise, abs(self.calibration.ratio - 1) if self.calibration else 0.0)

    @property
    def peers(self) -> list[EngineResult]:
        """The peers that ran without an error."""
        return [peer for peer in self.engines[1:] if not peer.error]

    def speedup(self, peer: EngineResult) -> float:
        return peer.seconds / self.seconds

    def to_json(self) -> dict[str, Any]:
        if self.error:
            return {"model": self.model, "error": self.error}
        return {
            "model": self.model,
            "error": None,
            "batch": self.batch,
            "seconds": self.seconds,
            "rate": self.rate,
            "noise": self.noise,
            "self_ratio": self.calibration.ratio if self.calibration else None,
            "shapes": {name: list(shape) for name, shape in self.shapes.items()},
            "seeded_inputs": list(self.seeded_inputs),
            "inputs_file": self.inputs_file,
            "engines": [self._engine_json(engine) for engine in self.engines],
            "profile": self.profile.to_json() if self.profile else None,
            "digest": [[value if np.isfinite(value) else str(value) for value in y.tolist()] for y in self.digest],
        }

    def _engine_json(self, result: EngineResult) -> dict[str, Any]:
        fields: dict[str, Any] = {"engine": result.engine, "error": result.error}
        if not result.error:
            fields |= {name: getattr(result, name) for name in ("version", "device", "math", "threads")}
            fields |= {name: getattr(result, name) for name in ("seconds", "noise", "times")}
            if result.difference:
                fields |= {"speedup": self.speedup(result), "agrees": result.agrees, **result.difference._asdict()}
        return fields


def digest(outputs: Sequence[Array]) -> list[Array]:
    return [y.flat[np.linspace(0, y.size - 1, min(y.size, _DIGEST_LENGTH), dtype=int)].astype(float) for y in outputs]
