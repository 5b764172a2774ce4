"""Chooses the next token from the logits."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorglass.errors import InputError, RunError
from tensorglass.ir.dtypes import Array

_Number = int | float | np.number


class Sampler:
    """Applies the temperature, then top-k, then top-p. A token that ties with the last one kept is kept too."""

    def __init__(
        self, temperature: float | None, top_k: int | None, top_p: float | None, seed: int | None, choice: int = 0
    ) -> None:
        """Each `choice` draws other numbers from the same seed."""
        if temperature is None:
            temperature = 0 if top_k is None and top_p is None else 1
        if not (isinstance(temperature, _Number) and 0 <= temperature < math.inf):
            raise InputError(f"the temperature must be 0 or more, not {temperature!r}")
        if top_p is not None and not (isinstance(top_p, _Number) and 0 < top_p <= 1):
            raise InputError(f"top-p must be above 0 and at most 1, not {top_p!r}")
        require_count("top-k", top_k, least=1)
        require_count("the seed", seed, least=0)
        self._temperature, self._top_k, self._top_p = temperature, top_k, top_p
        self._random = np.random.default_rng([seed, choice] if choice and seed is not None else seed)
        self.is_random = temperature > 0

    def choose(self, logits: Array) -> int:
        logits = logits.astype(np.float32, copy=False)
        best = _best(logits)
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

    def next_settings(self) -> list[float]:
        """The `SAMPLING` input with which a decoder makes the choice that `choose` would make."""
        if not self._temperature:
            return [0]
        cutoffs = [self._top_p or 1, min(self._top_k, 2**31)] if self._top_k else [self._top_p] if self._top_p else []
        return [self._temperature, 1 - self._random.random(), *cutoffs]


def log_softmax(logits: Array) -> Array:
    shifted = logits - logits[_best(logits)]
    scores: Array = shifted - np.log(np.exp(shifted).sum())
    return scores


def largest(scores: Array, count: int) -> list[int]:
    """Their positions, the best first."""
    if not (count := min(count, len(scores))):
        return []
    found = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    return [int(token) for token in found[np.argsort(-scores[found], kind="stable")[:count]]]


def logprobs_of(logits: Array, token: int, count: int, spell: Callable[[int], str]) -> dict[str, Any]:
    """The model's own probabilities, before any temperature or penalty: the token's, and those of the likeliest."""
    scores = log_softmax(logits)
    own, *top = ({"token": x, "text": spell(x), "logprob": float(scores[x])} for x in (token, *largest(scores, count)))
    return own | {"top": top}


def _best(logits: Array) -> int:
    best = int(logits.argmax())  # a NaN, if there is one
    return require_chosen(best if math.isfinite(logits[best]) else -1)


def require_chosen(token: int) -> int:
    if token < 0:
        raise RunError("the model's logits are not finite; its weights may be damaged, or too narrow for its values")
    return token


def require_number(what: str, value: object, low: float, high: float) -> None:
    if value is not None and not (isinstance(value, _Number) and low <= value <= high):
        raise InputError(f"{what} must be a number from {low:g} to {high:g}, not {value!r}")


def require_count(what: str, value: object, least: int, most: float = math.inf) -> None:
    if value is not None and not (isinstance(value, int | np.integer) and int(value) >= least):
        raise InputError(f"{what} must be a whole number of at least {least}, not {value!r}")
    if isinstance(value, int | np.integer) and value > most:
        raise InputError(f"{what} must be at most {most}, not {value}")
