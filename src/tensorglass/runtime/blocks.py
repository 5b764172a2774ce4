"""Copies and hashes hundreds of megabytes a block at a time, on all cores. Such work releases Python's lock."""

from __future__ import annotations

import bisect
import functools
import hashlib
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

import numpy as np

from tensorglass.ir.dtypes import Array
from tensorglass.runtime import host, memory

BLOCK_BYTES = memory.HUGE_PAGE
"""A file that is written in such blocks can be mapped with huge pages."""
_MOST_THREADS = 8

T = TypeVar("T")


def for_blocks(work: Callable[[int, int], T], nbytes: int, block_bytes: int = BLOCK_BYTES) -> list[T]:
    """What `work` gives for each block's start and stop, in order. However this ends, no thread is left working."""
    starts = range(0, nbytes, block_bytes)
    waiting = deque(starts)
    results: dict[int, T] = {}
    failures: list[BaseException] = []

    def drain() -> None:
        while not failures:
            try:
                start = waiting.popleft()
            except IndexError:
                return
            try:
                results[start] = work(start, min(start + block_bytes, nbytes))
            except BaseException as failure:
                failures.append(failure)

    threads = []
    try:
        with suppress(RuntimeError):  # no more threads
            for _ in range(min(len(starts), host.available_cores(), _MOST_THREADS) - 1 if len(starts) > 1 else 0):
                (thread := threading.Thread(target=drain)).start()
                threads.append(thread)
        drain()
    finally:
        waiting.clear()
        for thread in threads:
            thread.join()
    if failures:
        raise failures.pop(0)
    return [results[start] for start in starts]


def digest(read: Callable[[int, int], bytes | memoryview], nbytes: int) -> str:
    """The hash of the hashes of the blocks that `read` gives."""
    hashes = for_blocks(lambda start, stop: hashlib.sha256(read(start, stop)).digest(), nbytes)
    return hashlib.sha256(b"".join(hashes)).hexdigest()


class Pieces(NamedTuple):
    """Bytes that have not been put together yet: arrays in row-major order, with zeros between them."""

    arrays: Sequence[Array]
    offsets: Sequence[int]
    """In ascending order."""
    nbytes: int
    factors: Mapping[int, Sequence[Array]] = {}
    """By an array's position, others of its shape that it is `scaled` by."""

    def read(self, start: int, stop: int) -> memoryview:
        self._copy(start, block := np.zeros(stop - start, np.uint8))
        return block.data

    def joined(self) -> Array:
        whole = memory.allocate(self.nbytes)
        for_blocks(lambda start, stop: self._copy(start, whole[start:stop]), self.nbytes)
        return whole

    def _copy(self, start: int, out: Array) -> None:
        first, end = bisect.bisect_right(self.offsets, start), bisect.bisect_left(self.offsets, start + len(out))
        for index in range(max(first - 1, 0), end):
            array, skipped = self.arrays[index], start - self.offsets[index]
            if factors := self.factors.get(index):
                row_bytes = array.nbytes // len(array)
                rows = slice(max(skipped // row_bytes, 0), -(-(skipped + len(out)) // row_bytes))
                array, skipped = scaled(*(part[rows] for part in (array, *factors))), skipped - rows.start * row_bytes
            _copy_bytes(array, skipped, out)


def scaled(array: Array, *factors: Array) -> Array:
    """The product, in the array's type."""
    return functools.reduce(np.multiply, factors, array).astype(array.dtype, copy=False)


def _copy_bytes(array: Array, start: int, out: Array) -> None:
    """`out` stands for the array's row-major bytes from `start`. Whatever part of it is outside them stays as it is."""
    start, out = max(start, 0), out[max(-start, 0) : max(array.nbytes - start, 0)]
    if not len(out):
        return
    if array.flags.c_contiguous:
        out[:] = part = array.reshape(-1).view(np.uint8)[start : start + len(out)]
        memory.release_pages(part)
        return
    row_bytes = array.nbytes // len(array)
    first, end = -(-start // row_bytes), (start + len(out)) // row_bytes
    if first < end:
        rows = array[first:end]
        out[first * row_bytes - start : end * row_bytes - start].view(rows.dtype).reshape(rows.shape)[...] = rows
    for cut in {first - 1, end} & {start // row_bytes, (start + len(out) - 1) // row_bytes}:
        _copy_bytes(array[cut, ...], start - cut * row_bytes, out)
