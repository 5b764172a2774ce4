"""Rounds weights so that a layer's outputs change least: GPTQ, in the form that needs no inverse."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensorglass.ir.dtypes import Array

_BLOCK_ROWS = 48
_DAMPING = 0.01
_FLOAT32_NOISE = 1e-5


class Moments(NamedTuple):
    """Of the vectors that a layer multiplies by its weights."""

    products: Array
    """The mean of each vector's outer product with itself."""
    mean: Array
    rows: int

    def hessian(self, has_correction: bool) -> Array:
        """A corrected bias cancels the mean error. The fewer the rows, the less their correlations are trusted."""
        matrix = self.products.astype(np.float64)
        floor = _FLOAT32_NOISE * matrix.diagonal().max() + 1e-30
        matrix -= np.outer(self.mean, self.mean) * has_correction
        variances = matrix.diagonal().clip(0)
        np.fill_diagonal(matrix, variances * (1 + len(matrix) / (4 * self.rows)) + _DAMPING * variances.mean() + floor)
        return matrix


def round_in_turn(weights: Array, hessian: Array, round_row: Callable[[int, Array], Array]) -> None:
    """Each row of [K, N] makes up for the errors of the rows before it. The rows that matter most go first.

    `round_row` gets a row's number and the values that it should have, and gives the nearest that it can store.
    With H = U @ U.T for an upper triangle U, the loss is |U.T @ errors|², so each row can zero its own term.
    """
    order = np.argsort(-hessian.diagonal(), kind="stable")
    backwards = order[::-1]
    lower = np.linalg.cholesky(hessian[np.ix_(backwards, backwards)])
    shares = np.ascontiguousarray((lower / lower.diagonal())[::-1, ::-1].T, np.float32)
    errors = np.empty(weights.shape, np.float32)
    for start in range(0, len(order), _BLOCK_ROWS):
        rows = order[start : start + _BLOCK_ROWS]
        wanted = weights[rows] + shares[start : start + len(rows), :start] @ errors[:start]
        for turn, (row, values) in enumerate(zip(rows.tolist(), wanted, strict=True), start):
            errors[turn] = weights[row] - round_row(row, values + shares[turn, start:turn] @ errors[start:turn])
