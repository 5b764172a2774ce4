"""95% confidence intervals."""

from __future__ import annotations

import math

import numpy as np

from tensorglass.ir.dtypes import Array

_Z = 1.96
_STUDENT_FOR_FEW = {2: 12.71, 3: 4.30, 4: 3.18}


def student(samples: int) -> float:
    """How many standard errors an interval reaches to each side, by Fisher's series for Student's t."""
    if samples < 2:
        return math.inf
    freedom = samples - 1
    series = _Z + (_Z**3 + _Z) / (4 * freedom) + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * freedom**2)
    return _STUDENT_FOR_FEW.get(samples, series)


def ratio(sums: Array, counts: Array) -> tuple[float, float]:
    """The mean over all items and its interval's reach, where each sample has a sum over a count of related items."""
    mean = float(sums.sum() / counts.sum())
    if len(sums) < 2:
        return mean, math.inf
    return mean, student(len(sums)) * float((sums - mean * counts).std(ddof=1) / counts.mean()) / math.sqrt(len(sums))


def share(hits: float, total: float) -> tuple[float, float]:
    """Wilson's interval, which is not empty even if all or none are hits."""
    centre, reach = hits + _Z**2 / 2, _Z * math.sqrt(hits * (total - hits) / total + _Z**2 / 4)
    return max((centre - reach) / (total + _Z**2), 0.0), min((centre + reach) / (total + _Z**2), 1.0)


def difference(lost: float, gained: float | None, total: float) -> tuple[float, float]:
    """Of the share that was lost less the share that was gained, by Newcombe's method. None means none can gain."""
    low, high = share(lost, total)
    if gained is None:
        return low, high
    (least, most), a, b = share(gained, total), lost / total, gained / total
    return a - b - math.hypot(a - low, most - b), a - b + math.hypot(high - a, b - least)


def normal_tail(deviations: Array) -> Array:
    return np.array([math.erfc(x / math.sqrt(2)) / 2 for x in deviations.tolist()])
