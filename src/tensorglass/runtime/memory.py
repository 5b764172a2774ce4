"""Blocks of memory, and machine code made executable."""

from __future__ import annotations

import ctypes
import functools
import math
import mmap
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from tensorglass.errors import RunError, UnsupportedError
from tensorglass.ir.dtypes import Array
from tensorglass.runtime import abi, host

HUGE_PAGE = 2 << 20
_MAPPED_BYTES = 64 << 10


def allocate(nbytes: int) -> Array:
    """Aligned zeros. Those of a large block become resident when they are first touched."""
    if nbytes < _MAPPED_BYTES:
        return _aligned(np.zeros(nbytes + abi.ALIGNMENT, np.uint8), nbytes, abi.ALIGNMENT)
    huge = nbytes >= HUGE_PAGE // 2
    require_memory(nbytes)
    try:
        mapping = mmap.mmap(-1, nbytes + 2 * HUGE_PAGE * huge, mmap.MAP_PRIVATE)
    except OSError as error:
        raise RunError(f"can't allocate {nbytes:,} bytes: {error.strerror}") from None
    if huge:
        prefer_huge_pages(mapping)
    return _aligned(np.frombuffer(mapping, np.uint8), nbytes, HUGE_PAGE if huge else abi.ALIGNMENT)


def require_memory(nbytes: int) -> None:
    """The system would grant the request, and kill the process once the memory was used."""
    if nbytes > host.memory_limit():
        raise RunError(
            f"this run needs {nbytes:,} bytes, but there are only {host.memory_limit():,}; use smaller inputs"
        )


def prefer_huge_pages(mapping: mmap.mmap) -> None:
    with suppress(AttributeError, OSError):
        mapping.madvise(mmap.MADV_HUGEPAGE)


def _aligned(block: Array, nbytes: int, alignment: int) -> Array:
    start = -address(block) % alignment
    return block[start : start + nbytes]


def address(array: Array) -> int:
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]  # a third of the time of .ctypes
    except (TypeError, ValueError):  # read-only, empty, or of a type that has no buffer format
        return array.ctypes.data


def view_at(start: int, dtype: np.dtype[np.generic], shape: Sequence[int]) -> Array:
    """An array over memory that something else keeps alive."""
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes == 0:
        return np.empty(shape, dtype)
    return np.frombuffer(memoryview((ctypes.c_char * nbytes).from_address(start)), dtype).reshape(shape)


@functools.cache
def _process() -> ctypes.CDLL:
    """The C library and its mathematics, which Python has already loaded."""
    return ctypes.CDLL(None)


def function_address(name: str, library: ctypes.CDLL | None = None) -> int:
    found = ctypes.cast(getattr(library or _process(), name), ctypes.c_void_p).value
    assert found
    return found


def load_code(image: bytes, imports: Sequence[tuple[int, str]]) -> Array:
    """Executable memory holding position-independent code, with each C function's address at its given offset."""
    block = np.frombuffer(mmap.mmap(-1, len(image), mmap.MAP_PRIVATE), np.uint8)
    block[:] = np.frombuffer(image, np.uint8)
    for offset, name in imports:
        block[offset : offset + 8].view(np.uint64)[0] = function_address(name)
    start, size = ctypes.c_void_p(address(block)), ctypes.c_size_t(len(image))
    if _process().mprotect(start, size, mmap.PROT_READ | mmap.PROT_EXEC) != 0:
        raise UnsupportedError("this system's security policy forbids running generated code")
    if hasattr(_process(), "sys_icache_invalidate"):
        _process().sys_icache_invalidate(start, size)
    return block
