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
    places = by_octave(b)
    parts = ([np.concatenate([x[places[octave]] for octave in band]) for x in (a, b)] for band in bands(places))
    return _worst(_difference(*part) for part in parts)


def _difference(a: Array, b: Array) -> Difference:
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
    return _worst(map(difference, got, reference))


def _worst(differences: Iterable[Difference]) -> Difference:
    relative, absolute, cosine = zip(IDENTICAL, *differences, strict=True)
    return Difference(max(relative), max(absolute), min(cosine))


class Squares(NamedTuple):
    """Sums of squares over some elements."""

    error: float = 0.0
    reference: float = 0.0
    got: float = 0.0
    elements: int = 0
    peak: float = 0.0
    """The reference's largest magnitude."""

    @staticmethod
    def total(parts: Iterable[Squares]) -> Squares:
        error, reference, got, elements, peak = zip(Squares(), *parts, strict=True)
        return Squares(sum(error), sum(reference), sum(got), sum(elements), max(peak))

    @property
    def relative_l2(self) -> float:
        if not self.error:
            return 0.0
        return math.sqrt(self.error / self.reference) if self.reference and self.error < math.inf else math.inf

    @property
    def psnr(self) -> float:
        if not self.error:
            return math.inf
        return 20 * math.log10(self.peak) - 10 * math.log10(self.error / self.elements) if self.peak else -math.inf

    @property
    def cosine(self) -> float:
        if not self.error:
            return 1.0
        norms, dot = math.sqrt(self.got) * math.sqrt(self.reference), (self.got + self.reference - self.error) / 2
        return max(-1.0, min(dot / norms, 1.0)) if norms and math.isfinite(dot) else 0.0


class Deviation:
    """Sums from which each metric follows, over any number of samples. NaNs and infinities count as in `difference`."""

    def __init__(self) -> None:
        self.count = 0
        self.max_absolute = 0.0
        self.by_octave: dict[int, Squares] = defaultdict(Squares)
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
                peak = float(np.abs(b[at]).max(initial=0))
                self._add(octave, Squares(_squared(error[at]), _squared(b[at]), _squared(a[at]), b[at].size, peak))
        self.max_absolute = max(self.max_absolute, largest)

    def _include_unrelated(self) -> None:
        self.max_absolute = math.inf
        self._add(0, Squares(error=math.inf, elements=1))

    def _add(self, octave: int, squares: Squares) -> None:
        self.by_octave[octave] = Squares.total([self.by_octave[octave], squares])

    def within(self, band: Iterable[int]) -> Squares:
        return Squares.total(self.by_octave.get(octave, Squares()) for octave in band)

    def _bands(self) -> list[Squares]:
        return [self.within(band) for band in bands(self.by_octave)] or [Squares()]

    @property
    def mse(self) -> float:
        return self.within(self.by_octave).error / max(self.count, 1)

    @property
    def relative_l2(self) -> float:
        return max(band.relative_l2 for band in self._bands())

    @property
    def psnr(self) -> float:
        """In decibels, against the reference's largest magnitude."""
        return min(band.psnr for band in self._bands())

    @property
    def cosine(self) -> float:
        return min(band.cosine for band in self._bands())


def _squared(x: Array) -> float:
    """Not a dot product: the threads of NumPy's BLAS would spin against a model's."""
    return float(np.einsum("i,i", x, x))


def _norm(x: Array) -> float:
    """Scaled first, so that squares neither overflow nor vanish."""
    scale = float(np.abs(x).max())
    return scale * float(np.linalg.norm(x / scale)) if scale else 0.0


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
