"""How far one result is from another."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorglass.ir.dtypes import Array


class Difference(NamedTuple):
    relative_l2: float
    """The norm of the error over the norm of the reference."""
    max_absolute: float
    cosine: float


IDENTICAL = Difference(0.0, 0.0, 1.0)
UNRELATED = Difference(math.inf, math.inf, 0.0)


def difference(got: Array, reference: Array) -> Difference:
    """NaNs and infinities count as equal where both sides have the same one. Any other makes the two `UNRELATED`."""
    if got.shape != reference.shape:
        return UNRELATED
    a, b = got.astype(np.float64).ravel(), reference.astype(np.float64).ravel()
    finite = np.isfinite(a) & np.isfinite(b)
    if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
        return UNRELATED
    a, b = a[finite], b[finite]
    if np.array_equal(a, b):
        return IDENTICAL
    with np.errstate(over="ignore"):
        error = a - b
    norm_a, norm_b, largest = _norm(a), _norm(b), float(np.abs(error).max())
    return Difference(
        relative_l2=_norm(error) / norm_b if norm_b and largest < math.inf else math.inf,
        max_absolute=largest,
        cosine=float(np.clip((a / norm_a) @ (b / norm_b), -1, 1)) if norm_a and norm_b else 0.0,
    )


def worst_difference(got: Sequence[Array], reference: Sequence[Array]) -> Difference:
    """Each metric's worst value over a model's outputs."""
    if len(got) != len(reference):
        return UNRELATED
    relative, absolute, cosine = zip(IDENTICAL, *map(difference, got, reference), strict=True)
    return Difference(max(relative), max(absolute), min(cosine))


def _norm(x: Array) -> float:
    """Scaled first, so that squares neither overflow nor vanish."""
    scale = float(np.abs(x).max())
    return scale * float(np.linalg.norm(x / scale)) if scale else 0.0
