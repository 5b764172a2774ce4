"""Locks that are free in a forked child.

The parent's other threads don't exist in the child, so they never release a lock that they held. That is safe to undo,
because what these locks guard is published only when it is complete.
"""

from __future__ import annotations

import threading
import weakref
from typing import Any

from tensorglass.systems import system

_locks: weakref.WeakSet[Any] = weakref.WeakSet()


def new_lock() -> threading.Lock:
    _locks.add(lock := threading.Lock())
    return lock


def _free_locks() -> None:
    for lock in _locks:
        lock._at_fork_reinit()


system.after_fork(_free_locks)
