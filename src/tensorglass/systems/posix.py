"""What Linux and macOS share. Any other POSIX system gets just this."""

from __future__ import annotations

import ctypes
import mmap
import os
import shutil
import signal
import weakref
from collections.abc import Callable
from ctypes import c_size_t, c_void_p
from io import BufferedReader
from pathlib import Path
from typing import TYPE_CHECKING

from tensorglass.errors import UnsupportedError
from tensorglass.systems.interface import NO_GENERATED_CODE, System, SystemName, address_of

if TYPE_CHECKING:
    from socket import socket

_LOWEST_BIT = bytes(byte & 1 for byte in range(256))


class Posix(System):
    name: SystemName = "linux"

    def __init__(self) -> None:
        self.c_library = ctypes.CDLL(None, use_errno=True)

    def processor_name(self) -> str:
        return os.uname().machine

    def processor_features(self) -> set[str]:
        return set()

    def caches(self) -> tuple[int, int]:
        return 0, 0

    def available_cores(self) -> int:
        return os.cpu_count() or 1

    def performance_cores(self) -> int:
        return self.available_cores()

    def memory_limit(self) -> int:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")

    def free_memory(self) -> int | None:
        return None

    def map_zeros(self, nbytes: int) -> mmap.mmap:
        return mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE)

    def uncounted_bytes(self, start: int, nbytes: int) -> int:
        """The system counts a page only once it is touched."""
        count = nbytes // mmap.PAGESIZE
        states = ctypes.create_string_buffer(count)
        self.c_library.mincore(c_void_p(start), c_size_t(count * mmap.PAGESIZE), states)
        return states.raw.translate(_LOWEST_BIT).count(0) * mmap.PAGESIZE

    def release_pages(self, start: int, nbytes: int) -> None:
        self.c_library.madvise(c_void_p(start), c_size_t(nbytes), mmap.MADV_DONTNEED)

    def make_executable(self, start: int, nbytes: int) -> None:
        """Linux and the BSDs bring Arm's instruction cache up to date when a fresh page first becomes executable."""
        if self.c_library.mprotect(c_void_p(start), c_size_t(nbytes), mmap.PROT_READ | mmap.PROT_EXEC):
            raise UnsupportedError(NO_GENERATED_CODE)

    def yield_function(self) -> int:
        return address_of(self.c_library.sched_yield)

    def open_to_map(self, path: Path) -> BufferedReader:
        return path.open("rb")

    def map_file(self, path: Path) -> memoryview:
        """Python's own mapping keeps a descriptor open, and a model may have more files than a process may open."""
        libc = self.c_library
        libc.mmap.restype = ctypes.c_ssize_t
        with path.open("rb") as file:
            size = c_size_t(os.fstat(file.fileno()).st_size)
            start = libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), ctypes.c_int64(0))
        if start == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        content = (ctypes.c_char * size.value).from_address(start)
        weakref.finalize(content, libc.munmap, c_void_p(start), size).atexit = False
        return memoryview(content).toreadonly()

    def changed_at(self, file: Path | int) -> int:
        return os.stat(file).st_ctime_ns

    def replace(self, new: Path, target: Path) -> None:
        os.replace(new, target)

    def remove_folder(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)

    def after_fork(self, function: Callable[[], object]) -> None:
        os.register_at_fork(after_in_child=function)

    def prepare_listener(self, listener: socket) -> None:
        from socket import SO_REUSEADDR, SOL_SOCKET

        listener.setsockopt(SOL_SOCKET, SO_REUSEADDR, 1)

    def describe_exit(self, status: int) -> str:
        return str(signal.strsignal(-status)) if status < 0 else f"exit status {status}"
