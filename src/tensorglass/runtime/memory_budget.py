"""How much more memory this process may touch.

The system grants almost any request, and kills the process once the memory is used. So a large request is compared
with what is free now, less the blocks that were granted here and are not yet touched.
"""

from __future__ import annotations

import mmap
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tensorglass.errors import RunError
from tensorglass.ir.dtypes import Array
from tensorglass.runtime import forks, host
from tensorglass.systems import system

LARGE_BYTES = 32 << 20
"""Asking the system is quick beside touching this many bytes. A smaller request is compared with the limit alone."""

reclaimers: list[Callable[[], None]] = []
"""Each lets go of memory that is kept only for speed. They are called before a request is refused."""

_granted: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
_lock = forks.new_lock()


def grant(nbytes: int, make: Callable[[], Array]) -> Array:
    """The block that `make` returns, which counts as used from now on. Any view of it must keep it alive."""
    with room_for(nbytes):
        try:
            block = make()
        except (MemoryError, OSError):
            raise RunError(f"the system refuses {nbytes:,} bytes of memory; use smaller inputs") from None
        if nbytes >= LARGE_BYTES:
            _granted[id(block)] = block
    return block


@contextmanager
def room_for(nbytes: int) -> Iterator[None]:
    """Raises `RunError` unless so many bytes are free. No other large request is judged until the block ends."""
    if nbytes < LARGE_BYTES and nbytes <= host.memory_limit():
        yield
        return
    with _lock:
        if _room(nbytes) < nbytes:
            for reclaim in reclaimers:
                reclaim()
            if (room := _room(nbytes)) < nbytes:
                raise RunError(f"this needs {nbytes:,} bytes of memory, but only {room:,} are free; use smaller inputs")
        yield


def _room(wanted: int) -> int:
    """The free bytes. This is exact only below `wanted`, as finding which pages are touched takes time."""
    free, blocks = host.free_memory(), list(_granted.values())
    room = free - sum(block.nbytes for block in blocks)
    return room if room >= wanted else max(free - sum(map(_untouched_bytes, blocks)), 0)


def _untouched_bytes(block: Array) -> int:
    return system.uncounted_bytes(block.ctypes.data - block.ctypes.data % mmap.PAGESIZE, block.nbytes)
