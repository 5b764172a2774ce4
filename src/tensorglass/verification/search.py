"""Finds a small subset that still fails a costly test, in few calls of the test."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def least_failing(items: Sequence[T], fails: Callable[[list[T]], bool]) -> list[T]:
    """Tries to drop each half, then each quarter and so on, starting from the end. It keeps at least one item."""
    kept, length = list(items), len(items)
    while length > 1:
        length = (length + 1) // 2
        for start in reversed(range(0, len(kept), length)):
            if (rest := kept[:start] + kept[start + length :]) and fails(rest):
                kept = rest
    return kept
