"""Tells a tensor's masks from its other values, so that an error is not measured against the size of a mask.

A mask is a huge number that stands for "never": the lowest float, -1e9 or -10000, perhaps scaled or added to a score.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from tensorglass.ir.dtypes import Array

_LEAST_MASK = 2.0**13
_GAP = 5
"""The least number of octaves between a mask and the values below it."""
_OF_ZERO = -1075
"""The octave given to zero, which is below that of any other float."""


def by_octave(x: Array) -> dict[int, Any]:
    """Indexes a vector of finite floats by binary exponent. Elements too small to be masks form one group."""
    magnitudes = np.abs(x)
    if (peak := magnitudes.max(initial=0)) < _LEAST_MASK:
        return {_octave(peak): slice(None)}
    is_small = magnitudes < _LEAST_MASK
    octaves = np.where(is_small, _octave(magnitudes.max(initial=0, where=is_small)), np.frexp(magnitudes)[1])
    return {int(octave): octaves == octave for octave in np.unique(octaves)}


def bands(octaves: Iterable[int]) -> list[list[int]]:
    """Groups octaves into one band for each mask and one for the rest. A wide gap below a mask ends its band."""
    found: list[list[int]] = []
    for octave in sorted(octaves, reverse=True):
        if not found or _ends_mask(found[-1], octave):
            found.append([])
        found[-1].append(octave)
    return found


def _ends_mask(band: list[int], following: int) -> bool:
    top, bottom = band[0], band[-1]
    return bottom >= _octave(_LEAST_MASK) and following != _OF_ZERO and bottom - following >= _GAP + top - bottom


def _octave(magnitude: float) -> int:
    return int(np.frexp(magnitude)[1]) if magnitude else _OF_ZERO
