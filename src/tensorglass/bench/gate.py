"""The regression gate: today's rates against those that an earlier `bench --json` wrote."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from tensorglass.bench.results import ModelResult
from tensorglass.compare.metrics import worst_difference
from tensorglass.errors import InputError
from tensorglass.ir.dtypes import Array

FORMAT, VERSION = "tensorglass-bench", 1
_LEAST_MARGIN = 0.05


@dataclass(frozen=True)
class Verdict:
    model: str
    outcome: Literal["same", "faster", "slower", "drifted", "failed", "new", "not comparable"]
    reason: str | None = None
    old_rate: float | None = None
    change: float | None = None
    """The change in the rate, relative to the old one."""
    margin: float | None = None
    """The largest change that is put down to noise."""
    drift: float | None = None
    """The relative L2 distance of a sample of the outputs from the baseline's."""

    @property
    def passed(self) -> bool:
        return self.outcome not in ("slower", "drifted", "failed")


class _Record(NamedTuple):
    rate: float
    noise: float
    setting: dict[str, Any]
    digest: Sequence[Array]


class Baseline:
    """Models are matched by their sources, as they were given."""

    def __init__(self, document: Any, name: str = "the baseline") -> None:
        malformed = InputError(f"{name} was not written by tensorglass bench --json; record it again")
        if not isinstance(document, Mapping) or document.get("format") != FORMAT:
            raise malformed
        if document.get("version") != VERSION:
            raise InputError(f"{name} has version {document.get('version')!r}, not {VERSION}; record it again")
        try:
            self._records = {os.path.normpath(m["model"]): _record(m) for m in document["models"] if not m["error"]}
        except (LookupError, TypeError, ValueError, OverflowError):
            raise malformed from None

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Baseline:
        try:
            return cls(json.loads(Path(path).read_bytes()), str(path))
        except OSError as error:
            raise InputError(f"{path} can't be read: {error.strerror}") from None
        except (ValueError, RecursionError):
            raise InputError(f"{path} is not JSON; write it with tensorglass bench --json") from None

    def judge(self, result: ModelResult, max_error: float | None = None) -> Verdict:
        """With `max_error`, a model whose outputs are further than that from the baseline's fails."""
        old = self._records.get(os.path.normpath(result.model))
        if result.error:
            return Verdict(result.model, "failed", result.error, old.rate if old else None)
        if old is None:
            return Verdict(result.model, "new", "the baseline has no rate for it")
        new = _record(result.to_json())
        has_same_shapes = old.setting["shapes"] == new.setting["shapes"]
        drift = worst_difference(new.digest, old.digest).relative_l2 if has_same_shapes else None
        if changed := [name for name in old.setting if old.setting[name] != new.setting[name]]:
            verdict = Verdict(result.model, "not comparable", f"other {' and '.join(changed)}", old.rate, drift=drift)
        else:
            # The margin bounds a ratio of times, not of rates, so that no amount of noise can excuse every slowdown.
            ratio, margin = new.rate / old.rate, max(_LEAST_MARGIN, old.noise + new.noise)
            verdict = Verdict(
                result.model,
                "slower" if 1 / ratio > 1 + margin else "faster" if ratio > 1 + margin else "same",
                old_rate=old.rate,
                change=ratio - 1,
                margin=margin,
                drift=drift,
            )
        if max_error is not None and drift is not None and not drift <= max_error:
            return replace(verdict, outcome="drifted", reason=f"the outputs moved by more than {max_error:g}")
        return verdict


def _record(model: Mapping[str, Any]) -> _Record:
    rate, noise, engine = float(model["rate"]), float(model["noise"]), model["engines"][0]
    if not (0 < rate < math.inf and 0 <= noise < math.inf):
        raise ValueError
    setting = {"engine": engine["engine"], "threads": engine["threads"], "shapes": model["shapes"]}
    setting |= {"device": engine.get("device", "cpu"), "math": engine.get("math", "default")}
    return _Record(rate, noise, setting, [np.array([float(value) for value in y]) for y in model["digest"]])
