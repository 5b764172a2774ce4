"""How far one result is from another.

Where the reference holds masks, they and its other values are measured apart, and the worse figure counts.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tensorglass.compare.masks import bands, by_octave
from tensorglass.errors import InputError
from tensorglass.ir.dtypes import Array


class Difference(NamedTuple):
    relative_l2: float
    """The norm of the error over the norm of the reference."""
    max_absolute: float
    cosine: float


_CHUNK = 1 << 15
_LEAST_SAFE_SQUARE = 1e-200
IDENTICAL = Difference(0.0, 0.0, 1.0)
UNRELATED = Difference(math.inf, math.inf, 0.0)


def difference(got: Array, reference: Array) -> Difference:
    deviation = Deviation()
    deviation.include(got, reference)
    return Difference(deviation.relative_l2, deviation.max_absolute, deviation.cosine)


def worst_difference(got: Sequence[Array], reference: Sequence[Array]) -> Difference:
    """Each metric's worst value over a model's outputs."""
    if len(got) != len(reference):
        return UNRELATED
    relative, absolute, cosine = zip(IDENTICAL, *map(difference, got, reference), strict=True)
    return Difference(max(relative), max(absolute), min(cosine))


class Norms(NamedTuple):
    """L2 norms over some elements. Unlike sums of squares, they neither overflow nor vanish when they are combined."""

    error: float = 0.0
    reference: float = 0.0
    got: float = 0.0
    cosine: float = 1.0
    elements: int = 0
    peak: float = 0.0
    """The reference's largest magnitude."""

    @staticmethod
    def of(got: Array, reference: Array, error: Array) -> Norms:
        a, b = _norm(got), _norm(reference)
        if _LEAST_SAFE_SQUARE < a * b < 1 / _LEAST_SAFE_SQUARE:
            cosine = _dot(got, reference) / (a * b)
        else:
            cosine = _dot(got / a, reference) / b if _have_directions(a, b) else 0.0
        return Norms(_norm(error), b, a, cosine, reference.size, float(np.abs(reference).max(initial=0)))

    @staticmethod
    def total(parts: Sequence[Norms]) -> Norms:
        errors, references, gots, _, elements, peaks = zip(Norms(), *parts, strict=True)
        error, a, b = math.hypot(*errors), math.hypot(*gots), math.hypot(*references)
        cosine = sum(p.cosine * (p.got / a) * (p.reference / b) for p in parts) if _have_directions(a, b) else 0.0
        return Norms(error, b, a, max(-1.0, min(cosine, 1.0)) if error else 1.0, sum(elements), max(peaks))

    @property
    def relative_l2(self) -> float:
        if not self.error:
            return 0.0
        return self.error / self.reference if self.reference and self.error < math.inf else math.inf

    @property
    def psnr(self) -> float:
        if not self.error:
            return math.inf
        if not self.peak:
            return -math.inf
        return 20 * (math.log10(self.peak) - math.log10(self.error)) + 10 * math.log10(self.elements)


class Deviation:
    """Every metric, over any number of samples.

    NaNs and infinities count as equal where both sides have the same one. Any other makes the error infinite.
    """

    def __init__(self) -> None:
        self.count = 0
        self.max_absolute = 0.0
        self._is_unrelated = False
        self.by_octave: dict[int, Norms] = defaultdict(Norms)
        """Only all the samples together show which octaves hold masks."""

    def include(self, got: Array, reference: Array) -> None:
        self.count += reference.size
        if got.shape != reference.shape:
            self._include_unrelated()
            return
        order = np.argsort(reference.strides)[::-1]  # as they lie in memory
        a, b = (x.transpose(order).reshape(-1) for x in (got, reference))
        for start in range(0, a.size, _CHUNK):
            self._include(a[start : start + _CHUNK].astype(np.float64), b[start : start + _CHUNK].astype(np.float64))

    def _include(self, a: Array, b: Array) -> None:
        with np.errstate(all="ignore"):
            error = a - b
            if not math.isfinite(largest := float(np.abs(error).max())):
                finite = np.isfinite(a) & np.isfinite(b)
                if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
                    self._include_unrelated()
                a, b, error = a[finite], b[finite], error[finite]
                largest = float(np.abs(error).max(initial=0))
            for octave, at in by_octave(b).items():
                self._add(octave, Norms.of(a[at], b[at], error[at]))
        self.max_absolute = max(self.max_absolute, largest)

    def _include_unrelated(self) -> None:
        self.max_absolute, self._is_unrelated = math.inf, True
        self._add(0, Norms(error=math.inf, elements=1))

    def _add(self, octave: int, norms: Norms) -> None:
        self.by_octave[octave] = Norms.total([self.by_octave[octave], norms])

    def within(self, band: Iterable[int]) -> Norms:
        return Norms.total([self.by_octave.get(octave, Norms()) for octave in band])

    def _bands(self) -> list[Norms]:
        return [self.within(band) for band in bands(self.by_octave)] or [Norms()]

    @property
    def mse(self) -> float:
        error = self.within(self.by_octave).error
        return error * error / max(self.count, 1)

    @property
    def relative_l2(self) -> float:
        return max(band.relative_l2 for band in self._bands())

    @property
    def psnr(self) -> float:
        """In decibels, against the reference's largest magnitude."""
        return min(band.psnr for band in self._bands())

    @property
    def cosine(self) -> float:
        return 0.0 if self._is_unrelated else min(band.cosine for band in self._bands())


def _dot(a: Array, b: Array) -> float:
    """This avoids NumPy's BLAS, whose threads would spin against a model's."""
    return float(np.einsum("i,i", a, b))


def _norm(x: Array) -> float:
    """Where squares would overflow or vanish, `x` is scaled first."""
    if _LEAST_SAFE_SQUARE < (squared := _dot(x, x)) < math.inf:
        return math.sqrt(squared)
    scale = float(np.abs(x).max(initial=0))
    return scale * _norm(x / scale) if 0 < scale < math.inf else scale


def _have_directions(*norms: float) -> bool:
    return all(0 < norm < math.inf for norm in norms)


class Hits:
    """How often the label is the class with the highest score, or among the highest five."""

    def __init__(self) -> None:
        self.count = self._first = self._within_five = 0
        self.is_per_token = False

    def include(self, scores: Array, labels: Array | int) -> None:
        """`scores` has the classes last, and a row for each label. A negative label is passed over."""
        wanted = np.asarray(labels).reshape(-1)
        while scores.ndim > 2 and scores.shape[-1] == 1:  # a classifier that ends in a convolution
            scores = scores[..., 0]
        classes = scores.shape[-1] if scores.ndim else 1
        if scores.size != wanted.size * classes:
            raise InputError(
                f"{wanted.size} labels don't fit the first output, of shape {list(scores.shape)}; "
                "give one for each row of scores"
            )
        if wanted.max(initial=-1) >= classes:
            raise InputError(f"there is a label {wanted.max()}, but the first output scores only {classes} classes")
        self.is_per_token |= math.prod(scores.shape[1:-1]) > 1
        rows = scores.reshape(wanted.size, classes)[wanted >= 0].astype(np.float64)
        wanted = wanted[wanted >= 0].astype(np.int64)[:, None]
        own = np.take_along_axis(rows, wanted, 1)
        # A tie goes to the earlier class, as in argmax.
        ahead = ((rows > own) | ((rows == own) & (np.arange(classes) < wanted))).sum(1)
        ahead = ahead[~np.isnan(rows).any(1)]
        self.count += len(rows)
        self._first += int((ahead < 1).sum())
        self._within_five += int((ahead < 5).sum())

    @property
    def top1(self) -> float | None:
        return self._first / self.count if self.count else None

    @property
    def top5(self) -> float | None:
        return self._within_five / self.count if self.count else None
