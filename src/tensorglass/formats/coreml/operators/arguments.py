"""Checks and conversions that the inputs of many operators need."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from tensorglass.ir import build as tb
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect

T = TypeVar("T")


def alike(parameter: Value, x: Value) -> Value:
    """From iOS 17, a parameter's precision need not be that of the data."""
    return tb.cast(parameter, x.dtype)


def expect_rank(x: Value, least: int, most: int | None = None) -> None:
    wanted = f"at least {least}" if most is None else least if most == least else f"{least} to {most}"
    expect(least <= x.rank <= (x.rank if most is None else most), f"expected {wanted} axes, but got {x.type}")


def in_pairs(name: str, amounts: Sequence[T], count: int) -> tuple[tuple[T, ...], tuple[T, ...]]:
    """The amounts before each axis, and those after it."""
    expect(len(amounts) == 2 * count, f"{name} must have {2 * count} elements, not {len(amounts)}")
    return tuple(amounts[::2]), tuple(amounts[1::2])
