"""Blocks of memory, and machine code made executable."""

from __future__ import annotations

import ctypes
import math
import mmap
import weakref
from collections.abc import Sequence

import numpy as np

from tensorglass.ir.dtypes import Array
from tensorglass.runtime import abi, memory_budget
from tensorglass.systems import system
from tensorglass.systems.interface import address_of

HUGE_PAGE = 2 << 20
_MAPPED_BYTES = 64 << 10
_COMPARED_BYTES = 1 << 20
_HEADER_BYTES, _word_at = object.__basicsize__, ctypes.c_size_t.from_address

_file_mappings: set[range] = set()


def allocate(nbytes: int) -> Array:
    """Aligned zeros. Those of a large block become resident when they are first touched."""
    if nbytes < _MAPPED_BYTES:
        return _aligned(np.zeros(nbytes + abi.ALIGNMENT, np.uint8), nbytes, abi.ALIGNMENT)
    huge = nbytes >= HUGE_PAGE // 2

    def mapped() -> Array:
        mapping = system.map_zeros(nbytes + 2 * HUGE_PAGE * huge)
        if huge:
            system.prefer_huge_pages(mapping)
        return np.frombuffer(mapping, np.uint8)

    return _aligned(memory_budget.grant(nbytes, mapped), nbytes, HUGE_PAGE if huge else abi.ALIGNMENT)


def require_memory(nbytes: int) -> None:
    """Raises `RunError` if touching this many more bytes would get the process killed."""
    with memory_budget.room_for(nbytes):
        pass


def empty(shape: Sequence[int], dtype: np.dtype[np.generic]) -> Array:
    """`numpy.empty`, for an array that may be too large."""
    return memory_budget.grant(math.prod(shape) * dtype.itemsize, lambda: np.empty(shape, dtype))


def copied(array: Array, dtype: np.dtype[np.generic] | None = None) -> Array:
    """A row-major copy. A broadcast view takes no memory, but its copy can take more than there is."""
    if array.nbytes < memory_budget.LARGE_BYTES:
        return np.array(array, dtype, order="C")
    result = empty(array.shape, array.dtype if dtype is None else dtype)
    result[...] = array
    return result


def row_major(array: Array, dtype: np.dtype[np.generic]) -> Array:
    return array if array.flags.c_contiguous and array.dtype == dtype else copied(array, dtype)


def same_bytes(a: Array, b: Array) -> bool:
    parts = ((a[i : i + _COMPARED_BYTES], b[i : i + _COMPARED_BYTES]) for i in range(0, len(a), _COMPARED_BYTES))
    return a is b or (len(a) == len(b) and all(np.array_equal(*pair) for pair in parts))


def mapped_bytes(mapping: mmap.mmap | memoryview) -> Array:
    """An array over a read-only mapping of a file, whose pages `release_pages` may let go of."""
    content = np.frombuffer(mapping, np.uint8)
    _file_mappings.add(addresses := range(address(content), address(content) + len(content)))
    weakref.finalize(content, _file_mappings.discard, addresses)
    return content


def release_pages(part: Array) -> None:
    """If this array lies in some `mapped_bytes`, its pages stop being resident until they are next read."""
    start = address(part)
    for mapping in _file_mappings.copy() if part.nbytes >= _MAPPED_BYTES else ():
        if start in mapping:
            # A broadcast array counts more bytes than it has, and any memory past the mapping would be zeroed.
            first, stop = start - start % mmap.PAGESIZE, min(start + part.nbytes, mapping.stop)
            system.release_pages(first, stop - first)


def _aligned(block: Array, nbytes: int, alignment: int) -> Array:
    start = -address(block) % alignment
    return block[start : start + nbytes]


def address(array: Array) -> int:
    """NumPy's ABI puts it right after the object's header. `array.ctypes.data` takes several times as long."""
    assert isinstance(array, np.ndarray)
    return _word_at(id(array) + _HEADER_BYTES).value


def view_at(start: int, dtype: np.dtype[np.generic], shape: Sequence[int]) -> Array:
    """An array over memory that something else keeps alive."""
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes == 0:
        return np.empty(shape, dtype)
    return np.frombuffer(memoryview((ctypes.c_char * nbytes).from_address(start)), dtype).reshape(shape)


def function_address(name: str, library: ctypes.CDLL | None = None) -> int:
    """Where generated code calls a function of the C library, or of another."""
    return system.callable_by_kernels(address_of(getattr(library or system.c_library, name)))


def load_code(image: bytes, imports: Sequence[tuple[int, str]]) -> Array:
    """Executable memory holding position-independent code, with each C function's address at its given offset."""
    block = np.frombuffer(system.map_zeros(len(image)), np.uint8)
    block[:] = np.frombuffer(image, np.uint8)
    for offset, name in imports:
        block[offset : offset + 8].view(np.uint64)[0] = function_address(name)
    system.make_executable(address(block), len(image))
    return block
