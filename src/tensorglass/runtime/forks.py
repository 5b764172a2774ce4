"""Lets a process fork while its other threads are inside tensorglass.

Those threads don't exist in the child, so whatever they were doing there is never finished. Our own work is published
only when it is complete, and its locks are simply freed in the child. Other work can't be abandoned, so a fork waits.
"""

from __future__ import annotations

import functools
import os
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

_LONGEST_WAIT_SECONDS = 30
_POLL_SECONDS = 0.001

postponed = threading.RLock()
"""No fork happens while this is held. It is for short calls into a library that has locks of its own."""

_locks: weakref.WeakSet[Any] = weakref.WeakSet([postponed])


def new_lock() -> threading.Lock:
    """A lock that is free in a forked child."""
    _locks.add(lock := threading.Lock())
    return lock


def _holds_a_lock_of_python(frame: FrameType) -> bool:
    """Whether our code is importing a module, or computing a cached property, which takes a lock before Python 3.12."""
    is_locked = False
    for caller, _ in traceback.walk_stack(frame):
        module = str(caller.f_globals.get("__name__"))
        if is_locked and module.partition(".")[0] == "tensorglass":
            return True
        is_locked |= module == "importlib._bootstrap"
        is_locked |= sys.version_info < (3, 12) and caller.f_code is functools.cached_property.__get__.__code__
    return False


def _wait_for_other_threads() -> None:
    deadline, forker = time.monotonic() + _LONGEST_WAIT_SECONDS, threading.get_ident()
    postponed.acquire()
    while time.monotonic() < deadline and any(
        _holds_a_lock_of_python(frame) for thread, frame in sys._current_frames().items() if thread != forker
    ):
        postponed.release()
        with _logging_unlocked():
            time.sleep(_POLL_SECONDS)
        postponed.acquire()


@contextmanager
def _logging_unlocked() -> Iterator[None]:
    """The logging module's own hook may have taken its lock for this fork, and many an import needs that lock."""
    try:
        (lock := vars(sys.modules["logging"])["_lock"]).release()
    except (KeyError, RuntimeError):
        lock = None
    try:
        yield
    finally:
        if lock:
            lock.acquire()


def _free_locks() -> None:
    for lock in _locks:
        lock._at_fork_reinit()


os.register_at_fork(before=_wait_for_other_threads, after_in_parent=postponed.release, after_in_child=_free_locks)
