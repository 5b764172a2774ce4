"""How much more memory this process may touch.

The system grants almost any request, and kills the process once the memory is used. So a large request is held
against what is free now, less the blocks that were granted here and are not yet touched.
"""

from __future__ import annotations

import ctypes
import functools
import mmap
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensorglass.errors import RunError
from tensorglass.ir.dtypes import Array
from tensorglass.runtime import forks, host

LARGE_BYTES = 32 << 20
"""Asking the system is quick beside touching this many bytes. A smaller request is held against the limit alone."""

_ROOT = Path("/")


class _Controller(NamedTuple):
    """The files of one version of Linux's control groups."""

    mount: str
    limit: str
    usage: str
    prefix: str


_CONTROLLERS = {
    "": _Controller("sys/fs/cgroup", "memory.max", "memory.current", ""),
    "memory": _Controller("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}

reclaimers: list[Callable[[], None]] = []
"""Each lets go of memory that is kept only for speed. They are called before a request is refused."""

_granted: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
_lock = forks.new_lock()


def require(nbytes: int) -> None:
    """For memory that the caller will touch at once."""
    with _room_for(nbytes):
        pass


def grant(nbytes: int, make: Callable[[], Array]) -> Array:
    """The block that `make` returns, which counts as used from now on. Any view of it must keep it alive."""
    with _room_for(nbytes):
        try:
            block = make()
        except (MemoryError, OSError):
            raise RunError(f"the system refuses {nbytes:,} bytes of memory; use smaller inputs") from None
        if nbytes >= LARGE_BYTES:
            _granted[id(block)] = block
    return block


@contextmanager
def _room_for(nbytes: int) -> Iterator[None]:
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
    """Exact only if it is less than `wanted`, as finding which pages are touched takes time."""
    free, blocks = free_bytes(), list(_granted.values())
    room = free - sum(block.nbytes for block in blocks)
    return room if room >= wanted else max(free - sum(map(_untouched_bytes, blocks)), 0)


def _untouched_bytes(block: Array) -> int:
    start = block.ctypes.data - block.ctypes.data % mmap.PAGESIZE
    pages = np.zeros(block.nbytes // mmap.PAGESIZE, np.uint8)
    length = ctypes.c_size_t(len(pages) * mmap.PAGESIZE)
    ctypes.CDLL(None).mincore(ctypes.c_void_p(start), length, ctypes.c_void_p(pages.ctypes.data))
    return int(len(pages) - np.count_nonzero(pages & 1)) * mmap.PAGESIZE


def free_bytes() -> int:
    """Cached files count as free. Where the system does not say what is in use, this is all that there is."""
    amounts = [host.memory_limit()]
    if "MemAvailable:" in (system := _numbers(_ROOT / "proc/meminfo")):
        amounts.append(system["MemAvailable:"] + system.get("SwapFree:", 0) << 10)
    for folder, files in _limited_groups(_ROOT):
        limit, usage, parts = _text(folder / files.limit), _text(folder / files.usage), _numbers(folder / "memory.stat")
        if limit.isdigit() and usage.isdigit():
            cached = sum(parts.get(f"{files.prefix}{kind}_file", 0) for kind in ("active", "inactive"))
            amounts.append(int(limit) - int(usage) + cached)
    return min(amounts)


@functools.cache
def _limited_groups(root: Path) -> list[tuple[Path, _Controller]]:
    """Those that have a limit, of this process's control groups and the ones above them."""
    groups = []
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, name, path = line.split(":", 2)
        if files := _CONTROLLERS.get(name):
            own = Path(path.lstrip("/"))
            groups += [(root / files.mount / group, files) for group in (own, *own.parents)]
    limits = ((folder, files, _text(folder / files.limit)) for folder, files in groups)
    return [(folder, files) for folder, files, limit in limits if limit.isdigit() and int(limit) < 2**62]


def _numbers(path: Path) -> dict[str, int]:
    rows = map(str.split, _text(path).splitlines())
    return {row[0]: int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace").strip()
    return ""
