"""The matrices of Winograd's minimal filtering F(m, r): m outputs of r taps from m + r - 1 products."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorglass.backends.cpu.llvm.values import Val
from tensorglass.ir.dtypes import Array

_MAGNITUDES = {
    1: (),
    4: (1.0,),
    5: (0.375, 1.25),
    6: (0.625, 1.5),
    7: (0.25, 0.875, 1.75),
    8: (0.5, 1.0, 2.0),
    9: (0.25, 0.625, 1.125, 2.5),
}
"""By the number of products. The points are these with both signs, infinity, and zero if one more is needed.
They gave the least rounding error in a search over short binary fractions."""


_WHOLE_MAGNITUDES = {1: (), 4: (1.0,), 6: (1.0, 2.0)}
"""With these, transformed 8-bit inputs still fit in 16 bits."""


class Transform(NamedTuple):
    """`outputs @ ((weights @ taps) * (inputs @ window))` is the correlation of a window with the taps."""

    inputs: Array
    weights: Array
    outputs: Array
    gain: int = 1
    """Matrices of integers give the correlation times this."""

    @property
    def size(self) -> int:
        return len(self.inputs)

    @property
    def tile(self) -> int:
        return len(self.outputs)

    @property
    def taps(self) -> int:
        return self.size - self.tile + 1


def tile_sizes(taps: int, most_products: int, whole: bool) -> list[int]:
    sizes = _WHOLE_MAGNITUDES if whole else _MAGNITUDES
    return [1] if taps == 1 else [n - taps + 1 for n in sizes if taps < n <= most_products]


@functools.cache
def transform(tile: int, taps: int, whole: bool) -> Transform:
    """With `whole`, the matrices are of integers."""
    size = tile + taps - 1
    magnitudes = (_WHOLE_MAGNITUDES if whole else _MAGNITUDES)[size]
    points = [sign * magnitude for magnitude in magnitudes for sign in (1, -1)] + [0.0] * (1 - size % 2)

    def evaluation(count: int) -> Array:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1:]])

    others = [points[:i] + points[i + 1 :] for i in range(len(points))]
    polynomials = [np.atleast_1d(np.poly(roots))[::-1] for roots in (*others, points)]
    scales = [np.prod([point - other for other in rest]) for point, rest in zip(points, others, strict=True)] + [1]
    inputs = np.array([np.pad(polynomial, (0, size - len(polynomial))) for polynomial in polynomials])
    if not whole:
        return Transform(inputs, evaluation(taps) / np.array(scales)[:, None], evaluation(tile).T)
    gain = math.lcm(*map(int, scales))
    outputs = evaluation(tile).T * gain / np.array(scales)
    return Transform(inputs.astype(np.int64), evaluation(taps).astype(np.int64), outputs.astype(np.int64), gain)


def transform_inputs(matrix: Array, window: Sequence[Val]) -> list[Val]:
    """The rows for a point and its negative share their even terms and their odd terms."""
    results: list[Val] = []
    for row in matrix[0 : _paired(len(matrix)) : 2]:
        same = (np.arange(len(row)) - len(row)) % 2 == 0
        shared, opposed = _combine(row * same, window), _combine(row * ~same, window)
        results += [shared + opposed, shared - opposed]
    return results + [_combine(row, window) for row in matrix[len(results) :]]


def transform_outputs(matrix: Array, products: Sequence[Val]) -> list[Val]:
    """Even outputs need only the sums of each pair of products, and odd ones the differences."""
    count = _paired(len(products))
    pairs = list(zip(products[0:count:2], products[1:count:2], strict=True))
    parts = [a + b for a, b in pairs], [a - b for a, b in pairs]
    return [
        _combine([*row[0:count:2], *row[count:]], [*parts[i % 2], *products[count:]]) for i, row in enumerate(matrix)
    ]


def _paired(size: int) -> int:
    return 2 * len(_MAGNITUDES[size])


def _combine(coefficients: Sequence[float] | Array, values: Sequence[Val]) -> Val:
    terms = [(c, value) for c, value in zip(np.asarray(coefficients).tolist(), values, strict=True) if c]
    (scale, first), *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = first if scale == 1 else first * scale
    for coefficient, value in rest:
        total = value.fma(coefficient, total)
    return total
