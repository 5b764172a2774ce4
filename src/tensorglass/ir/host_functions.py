"""The operators that run as NumPy steps. Each takes arrays and plain attributes, and returns a list of arrays."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensorglass.ir import words
from tensorglass.ir.dtypes import Array


def determinant(x: Array) -> list[Array]:
    return [np.asarray(np.linalg.det(x))]


def inverse(x: Array) -> list[Array]:
    """NumPy would raise for the whole batch if one matrix were singular."""
    is_singular = (np.linalg.slogdet(x).sign == 0)[..., None, None]
    return [np.where(is_singular, np.nan, np.linalg.inv(np.where(is_singular, np.eye(x.shape[-1], dtype=x.dtype), x)))]


def unique(x: Array, axis: int, ascending: bool) -> list[Array]:
    """Where each distinct slice first occurs, which of them each slice is, and how often each occurs."""
    along = axis if x.ndim > 1 else None  # only so does NumPy take NaNs to be equal
    _, firsts, inverse, counts = np.unique(x, True, True, True, along)
    order = np.arange(len(firsts)) if ascending else np.argsort(firsts)
    return [result.astype(np.int64) for result in (firsts[order], np.argsort(order)[inverse.ravel()], counts[order])]


def non_max_suppression(
    boxes: Array, scores: Array, limit: Array, overlap: Array, least_score: Array | None = None, *, centred: bool
) -> list[Array]:
    """Rows of (image, class, box): in each class the best boxes, less those that overlap a better one too much."""
    a, b = boxes[..., :2], boxes[..., 2:]
    lows, highs = (a - b / 2, a + b / 2) if centred else (np.minimum(a, b), np.maximum(a, b))
    areas = (highs - lows).prod(-1)
    rows = []
    for image, category in np.ndindex(scores.shape[:2]):
        own, low, high, area = scores[image, category], lows[image], highs[image], areas[image]
        left = np.arange(len(own)) if least_score is None else np.flatnonzero(own > least_score)
        left = left[np.argsort(-own[left], kind="stable")]
        for _ in range(int(limit)):
            if not len(left):
                break
            best, left = left[0], left[1:]
            rows.append((image, category, best))
            sides = np.minimum(high[left], high[best]) - np.maximum(low[left], low[best])
            shared = np.maximum(sides, 0).prod(-1)
            left = left[~(shared / (area[left] + area[best] - shared) > overlap)]
    return [np.array(rows, np.int64).reshape(-1, 3)]


FUNCTIONS: dict[str, Callable[..., list[Array]]] = {
    "determinant": determinant,
    "inverse": inverse,
    "non_max_suppression": non_max_suppression,
    "unique": unique,
    **{function.__name__: function for function in words.FUNCTIONS},
}
