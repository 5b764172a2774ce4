"""From the distribution of a tensor's values to its scale and zero point."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tensorglass.ir.dtypes import Array, DType

DROPPED_BITS = 17
BINS = 1 << (32 - DROPPED_BITS)
"""A float32's leading bits are its bin. So bins are about 1% wide at every magnitude, and need no range in advance."""

_TAIL = 1e-5
"""The share of the values that the percentile method clips at each end."""
_SHRINKS = 0.5 ** (np.arange(41) / 10)
_LEAST_SPAN = 1e-4
"""QNN's HTP refuses a narrower range."""


class Encoding(NamedTuple):
    """A code stands for `(code - zero) * scale`."""

    scale: float
    zero: int
    dtype: DType

    @staticmethod
    def covering(low: float, high: float, dtype: DType) -> Encoding:
        """The range is widened to hold zero, which padding needs exactly. `dtype` is unsigned."""
        low, last = min(low, 0.0), dtype.finite_range[1]
        span = max(high, 0.0) - low
        scale = float(np.float32(max(span, _LEAST_SPAN) / last))
        return Encoding(scale, int(min(round(-low / scale), last)), dtype)

    def code(self, x: Array | float) -> Array:
        with np.errstate(over="ignore"):
            steps = np.rint(np.asarray(x, np.float32) / np.float32(self.scale))
        return np.asarray(np.clip(np.nan_to_num(steps) + self.zero, *self.dtype.finite_range), self.dtype.numpy)


@dataclass
class Distribution:
    """A histogram of a tensor's finite values. Its range always includes zero."""

    low: float = 0.0
    high: float = 0.0
    counts: Array = field(default_factory=lambda: np.zeros(BINS, np.int64))

    def include(self, low: float, high: float, counts: Array | int = 0) -> None:
        self.low, self.high = min(self.low, low), max(self.high, high)
        self.counts += counts

    def include_array(self, x: Array) -> None:
        finite = x[np.isfinite(x)]
        counts = np.bincount(finite.view(np.uint32) >> DROPPED_BITS, minlength=BINS)
        self.include(float(finite.min(initial=0)), float(finite.max(initial=0)), counts)

    def encoding(self, method: str, dtype: DType) -> Encoding:
        if method == "min-max" or not self.counts.any():
            return Encoding.covering(self.low, self.high, dtype)
        (filled,) = np.nonzero(self.counts)
        filled = filled[np.argsort(_centres()[filled])]
        values, counts = np.clip(_centres()[filled], self.low, self.high), self.counts[filled]
        if method == "percentile":
            ranks = np.cumsum(counts)
            low, high = values[np.searchsorted(ranks, [_TAIL * ranks[-1], (1 - _TAIL) * ranks[-1]])]
        else:
            low, high = self._least_error(values, counts, dtype.finite_range[1])
        return Encoding.covering(float(low), float(high), dtype)

    def _least_error(self, values: Array, counts: Array, steps: float) -> tuple[float, float]:
        """The pair of candidate ends that makes the sum of the clipping error and the rounding error least."""
        lows, highs = self.low * _SHRINKS, self.high * _SHRINKS
        below = np.maximum(lows[:, None] - values, 0) ** 2 @ counts
        above = np.maximum(values - highs[:, None], 0) ** 2 @ counts
        rounded = counts[np.abs(values) > np.finfo(np.float32).tiny].sum()
        errors = below[:, None] + above + rounded * ((highs - lows[:, None]) / steps) ** 2 / 12
        row, column = np.unravel_index(errors.argmin(), errors.shape)
        return float(lows[row]), float(highs[column])


@functools.cache
def _centres() -> Array:
    bits = np.arange(BINS, dtype=np.uint32) << DROPPED_BITS | 1 << (DROPPED_BITS - 1)
    with np.errstate(invalid="ignore"):
        return bits.view(np.float32).astype(np.float64)
