"""How far one result is from another."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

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


class Deviation:
    """Sums from which each metric follows, over any number of samples. NaNs and infinities count as in `difference`."""

    def __init__(self) -> None:
        self.count = 0
        self.max_absolute = 0.0
        self.peak = 0.0
        """The reference's largest magnitude."""
        self._squared_error = self._squared_reference = self._squared_got = 0.0

    def include(self, got: Array, reference: Array) -> None:
        self.count += reference.size
        if got.shape != reference.shape:
            self._squared_error = self.max_absolute = math.inf
            return
        order = np.argsort(reference.strides)[::-1]  # as they lie in memory
        a, b = (x.transpose(order).reshape(-1) for x in (got, reference))
        for start in range(0, a.size, _CHUNK):
            self._include(a[start : start + _CHUNK].astype(np.float64), b[start : start + _CHUNK].astype(np.float64))

    def _include(self, a: Array, b: Array) -> None:
        with np.errstate(all="ignore"):
            error = a - b
            if not math.isfinite(squared := _squared(error)):
                finite = np.isfinite(a) & np.isfinite(b)
                if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
                    self._squared_error = self.max_absolute = math.inf
                a, b, error = a[finite], b[finite], error[finite]
                squared = _squared(error)
            self._squared_error += squared
            self._squared_got += _squared(a)
            self._squared_reference += _squared(b)
        self.max_absolute = max(self.max_absolute, float(np.abs(error).max(initial=0)))
        self.peak = max(self.peak, float(np.abs(b).max(initial=0)))

    @property
    def squares(self) -> tuple[float, float]:
        """The sums of the squares of the error and of the reference."""
        return self._squared_error, self._squared_reference

    @property
    def mse(self) -> float:
        return self._squared_error / max(self.count, 1)

    @property
    def relative_l2(self) -> float:
        if not self._squared_error:
            return 0.0
        is_measurable = self._squared_reference and self._squared_error < math.inf
        return math.sqrt(self._squared_error / self._squared_reference) if is_measurable else math.inf

    @property
    def psnr(self) -> float:
        """In decibels, against the reference's largest magnitude."""
        if not self.mse:
            return math.inf
        return 20 * math.log10(self.peak) - 10 * math.log10(self.mse) if self.peak else -math.inf

    @property
    def cosine(self) -> float:
        if not self._squared_error:
            return 1.0
        norms = math.sqrt(self._squared_got) * math.sqrt(self._squared_reference)
        dot = (self._squared_got + self._squared_reference - self._squared_error) / 2
        return max(-1.0, min(dot / norms, 1.0)) if norms and math.isfinite(dot) else 0.0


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
