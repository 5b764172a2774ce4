"""The operators that run as NumPy steps. Each takes arrays and plain attributes, and returns a list of arrays."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensorglass.ir.dtypes import Array


def determinant(x: Array) -> list[Array]:
    return [np.asarray(np.linalg.det(x))]


FUNCTIONS: dict[str, Callable[..., list[Array]]] = {
    "determinant": determinant,
}
