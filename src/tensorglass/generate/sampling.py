"""Chooses the next token from the logits."""

from __future__ import annotations

import math

import numpy as np

from tensorglass.errors import InputError, RunError
from tensorglass.ir.dtypes import Array

_Number = int | float | np.number


class Sampler:
    """Applies the temperature, then top-k, then top-p. A token that ties with the last one kept is kept too."""

    def __init__(self, temperature: float | None, top_k: int | None, top_p: float | None, seed: int | None) -> None:
        if temperature is None:
            temperature = 0 if top_k is None and top_p is None else 1
        if not (isinstance(temperature, _Number) and 0 <= temperature < math.inf):
            raise InputError(f"the temperature must be 0 or more, not {temperature!r}")
        if top_p is not None and not (isinstance(top_p, _Number) and 0 < top_p <= 1):
            raise InputError(f"top-p must be above 0 and at most 1, not {top_p!r}")
        require_count("top-k", top_k, least=1)
        require_count("the seed", seed, least=0)
        self._temperature, self._top_k, self._top_p = temperature, top_k, top_p
        self._random = np.random.default_rng(seed)

    def choose(self, logits: Array) -> int:
        logits = logits.astype(np.float32, copy=False)
        best = int(logits.argmax())  # a NaN, if there is one
        if not math.isfinite(logits[best]):
            raise RunError(
                "the model's logits are not finite; its weights may be damaged, or too narrow for its values"
            )
        if not self._temperature:
            return best
        least = np.partition(logits, -k)[-k] if (k := self._top_k) and k < len(logits) else -np.inf
        tokens = np.flatnonzero(logits >= least)
        with np.errstate(over="ignore", under="ignore"):
            weights = np.exp((logits[tokens].astype(np.float64) - logits[best]) / self._temperature)
        if self._top_p is not None:
            ranked = np.sort(weights)[::-1]
            sums = ranked.cumsum()
            weights[weights < ranked[sums.searchsorted(self._top_p * sums[-1])]] = 0
        sums = weights.cumsum()
        return int(tokens[sums.searchsorted((1 - self._random.random()) * sums[-1])])


def require_count(what: str, value: object, least: int) -> None:
    if value is not None and not (isinstance(value, int | np.integer) and int(value) >= least):
        raise InputError(f"{what} must be a whole number of at least {least}, not {value!r}")
