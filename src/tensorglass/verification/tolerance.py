"""When an output counts as right."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from tensorglass.compare.metrics import UNRELATED, difference
from tensorglass.compare.tolerances import rounding_bounds
from tensorglass.ir.dtypes import Array, DType
from tensorglass.verification.results import OutputCheck


@dataclass(frozen=True)
class Tolerance:
    rtol: float
    atol: float
    argmax: bool = False
    exact_integers: bool = True

    @staticmethod
    def choose(types: Iterable[DType], rtol: float | None, atol: float | None, argmax: bool) -> Tolerance:
        """The default for `rtol` and `atol` depends on the narrowest type in which the models compute."""
        default = rounding_bounds(types).good
        if rtol is None and atol is None:
            return Tolerance(default, default, argmax)
        return Tolerance(default if rtol is None else rtol, default if atol is None else atol, argmax, False)

    def check_all(self, got: Mapping[str, Array], expected: Mapping[str, Array]) -> list[OutputCheck]:
        return [self.check(name, got.get(name), array) for name, array in expected.items()]

    def check(self, name: str, got: Array | None, expected: Array) -> OutputCheck:
        if got is None or got.shape != expected.shape:
            problem = "it is missing" if got is None else f"its shape is {list(got.shape)}, not {list(expected.shape)}"
            relative, largest, cosine = UNRELATED
            return OutputCheck(name, False, expected.size, expected.size, largest, relative, cosine, problem)
        agrees = self._agrees(got, expected)
        wrong = agrees.size - int(np.count_nonzero(agrees))
        relative, largest, cosine = difference(got, expected)
        return OutputCheck(name, not wrong, wrong, agrees.size, largest, relative, cosine)

    def _agrees(self, got: Array, expected: Array) -> Array:
        is_float = DType.of(expected.dtype).is_float
        if not is_float and self.exact_integers:
            return np.asarray(got == expected)
        a, b = got.astype(np.float64), expected.astype(np.float64)
        if self.argmax and is_float and b.size and b.ndim and b.shape[-1] > 1:
            # If the reference has several equal maxima, any of them is right.
            chosen = np.take_along_axis(b, a.argmax(-1, keepdims=True), -1)[..., 0]
            return np.asarray(
                np.where(np.isnan(b).any(-1) | np.isnan(a).any(-1), _same_nans(a, b), chosen == b.max(-1))
            )
        with np.errstate(all="ignore"):
            return np.asarray(np.isclose(a, b, self.rtol, self.atol, equal_nan=True))


def _same_nans(a: Array, b: Array) -> Array:
    return np.asarray((np.isnan(a) == np.isnan(b)).all(-1))


def worst(checks: Iterable[OutputCheck]) -> tuple[OutputCheck, ...]:
    """The worst check of each output."""
    kept: dict[str, OutputCheck] = {}
    for check in checks:
        kept[check.name] = max(kept.get(check.name, check), check, key=lambda c: (not c.passed, c.relative_l2))
    return tuple(kept.values())


def is_amount(number: object) -> bool:
    return isinstance(number, int | float | np.floating) and bool(0 <= number < math.inf)
