"""Tells, without reading it, that memory which is mapped privately from a file has not been written to.

The first write to such a page replaces it by an anonymous copy, and Linux shows a process which of its pages those are.
"""

from __future__ import annotations

import ctypes
import mmap
import os
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from tensorglass.ir.dtypes import Array

_ENTRY_BYTES = 8
_IS_FILE, _IS_SWAPPED, _IS_PRESENT = (np.uint64(1 << bit) for bit in (61, 62, 63))


class FilePages(NamedTuple):
    start: int
    nbytes: int
    path: bytes
    file_state: tuple[int, ...]

    @staticmethod
    def at(start: int, nbytes: int) -> FilePages | None:
        """None unless that memory is such a mapping, and untouched so far."""
        with suppress(OSError), open("/proc/self/maps", "rb") as mappings:
            for line in mappings:
                span, permissions, _, _, inode, *path = line.rstrip(b"\n").split(maxsplit=5)
                low, high = (int(bound, 16) for bound in span.split(b"-"))
                if low <= start < start + nbytes <= high and permissions.endswith(b"p") and int(inode):
                    pages = FilePages(start, nbytes, path[0], _state(path[0]))
                    return pages if pages._is_visible() and pages.are_unchanged() else None
        return None

    def are_unchanged(self) -> bool:
        """A write to the file itself shows through the mapping too."""
        try:
            entries = self._entries()
            is_copy = (entries & (_IS_PRESENT | _IS_SWAPPED) != 0) & (entries & _IS_FILE == 0)
            return not is_copy.any() and _state(self.path) == self.file_state
        except OSError:
            return False

    def _is_visible(self) -> bool:
        """A sandbox may report every page as absent, even one that was just read."""
        ctypes.string_at(self.start, 1)
        return bool(self._entries()[0] & _IS_PRESENT)

    def _entries(self) -> Array:
        first, last = self.start // mmap.PAGESIZE, (self.start + self.nbytes - 1) // mmap.PAGESIZE
        size = (last - first + 1) * _ENTRY_BYTES
        with open("/proc/self/pagemap", "rb", buffering=0) as table:
            table.seek(first * _ENTRY_BYTES)
            entries = table.read(size)
        if len(entries) != size:
            raise OSError("the page table was cut short")
        return np.frombuffer(entries, np.uint64)


def _state(path: bytes) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
