"""The IR has no complex numbers, so the reader carries such a tensor as two real ones."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tensorglass.ir import build as tb
from tensorglass.ir.graph import Value


@dataclass(frozen=True)
class Complex:
    """The two parts have one type."""

    real: Value
    imag: Value

    @staticmethod
    def of_pairs(pairs: Value) -> Complex:
        """From a tensor whose last axis holds the two parts, as PyTorch stores them."""
        return Complex(tb.index_axis(pairs, -1, 0), tb.index_axis(pairs, -1, 1))

    def pairs(self) -> Value:
        return tb.stack([self.real, self.imag], -1)

    def map(self, function: Callable[[Value], Value]) -> Complex:
        return Complex(function(self.real), function(self.imag))

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Complex) -> Complex:
        return Complex(self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real)

    def __truediv__(self, other: Complex) -> Complex:
        """Smith's method, which squares nothing and so does not overflow early."""
        is_wide = tb.absolute(other.real) >= tb.absolute(other.imag)
        large, small = tb.where(is_wide, other.real, other.imag), tb.where(is_wide, other.imag, other.real)
        a, b = tb.where(is_wide, self.real, self.imag), tb.where(is_wide, self.imag, self.real)
        is_zero, ratio = tb.equal(large, 0), small / large
        size, imag = large + small * ratio, b - a * ratio
        return Complex(
            tb.where(is_zero, self.real / 0, (a + b * ratio) / size),
            tb.where(is_zero, self.imag / 0, tb.where(is_wide, imag, -imag) / size),
        )
