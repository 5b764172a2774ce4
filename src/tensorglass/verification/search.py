"""Searches that call a costly test as few times as they can."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def first_failing(passing: int, failing: int, fails: Callable[[int], bool]) -> int:
    """A number that fails where the one before it passes."""
    while failing - passing > 1:
        middle = (passing + failing) // 2
        passing, failing = (passing, middle) if fails(middle) else (middle, failing)
    return failing


def least_failing(items: Sequence[T], fails: Callable[[list[T]], bool]) -> list[T]:
    """Drops ever shorter runs from the end backwards, for as long as the rest fails. It keeps at least one item."""
    kept, length = list(items), len(items)
    while length > 1:
        length = (length + 1) // 2
        for start in reversed(range(0, len(kept), length)):
            if (rest := kept[:start] + kept[start + length :]) and fails(rest):
                kept = rest
    return kept
