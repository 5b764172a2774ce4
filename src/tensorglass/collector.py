"""Pauses Python's garbage collector while graphs are built, and runs it to free large ones."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from tensorglass.systems import system

_WORTH_COLLECTING_BYTES = 16 << 20

_pauses: set[object] = set()


@contextmanager
def collector_paused() -> Iterator[None]:
    """A graph is many long-lived objects, which Python's collector would scan again and again as it grows."""
    if not gc.isenabled():  # whoever disabled it may enable it at any moment, and must have the last word
        yield
        return
    pause = object()
    try:
        _pauses.add(pause)
        gc.disable()
        yield
    finally:
        gc.enable()
        _pauses.discard(pause)


def free_graphs(weight_bytes: int) -> None:
    """A dropped graph holds the unpacked weights, and its reference cycles keep it until the collector runs."""
    if weight_bytes > _WORTH_COLLECTING_BYTES:
        gc.collect()


def _resume_in_child() -> None:
    if _pauses:
        _pauses.clear()
        gc.enable()


system.after_fork(_resume_in_child)
