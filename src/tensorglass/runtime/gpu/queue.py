"""The work of one frame on its way to the GPU: launches, which are gathered into graphs, and transfers."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorglass.ir.dtypes import Array
from tensorglass.runtime import abi
from tensorglass.runtime.gpu.arrays import Allocator
from tensorglass.runtime.gpu.driver import Handle, KernelLaunch

MOST_GRAPHS = 32
_LONGEST_SEGMENT = 2048
_TABLE_ENTRIES = 16 << 10
_LEAST_PINNED_BYTES = 64 << 10


class LaunchSegment:
    """Consecutive launches that need nothing from the host. They become a graph when they are seen a second time."""

    def __init__(self, launches: Sequence[KernelLaunch], has_run: bool = False) -> None:
        self.launches, self.has_run = launches, has_run
        self.graph: Handle | None = None


class Launched(NamedTuple):
    segment: LaunchSegment
    table: Array
    """The arguments that its kernels read from memory."""


class Queue:
    def __init__(self, allocator: Allocator, uses_table: bool = False) -> None:
        """With `uses_table`, a kernel is given only the address at which it finds its arguments."""
        self._allocator, self._driver = allocator, allocator.driver
        self._table = allocator.block(8 * _TABLE_ENTRIES) if uses_table else None
        self._entries: list[int] = []
        self.stream = allocator.grant(self._driver.stream, "a stream")
        self._pending: list[KernelLaunch] = []
        self._segment = functools.lru_cache(MOST_GRAPHS)(LaunchSegment)
        self._pinned: list[Array] = []
        """The last is being filled. The others were outgrown, and transfers may still use them."""
        self._pinned_used = 0
        self.recording: list[Any] | None = None
        """If set, it collects what is `Launched`. A very long run unsets it."""
        self.times: tuple[Counter[int], Counter[int]] | None = None
        """If set, it collects the nanoseconds and the calls of each site."""

    def add(self, launch: KernelLaunch) -> None:
        if self._table:
            if len(self._entries) + len(launch.arguments) > _TABLE_ENTRIES:
                self.flush()
            address = self._table.address + 8 * len(self._entries)
            self._entries += launch.arguments
            launch = launch._replace(arguments=(address,))
        self._pending.append(launch)
        if len(self._pending) == _LONGEST_SEGMENT:
            self.flush()

    def abandon(self) -> None:
        self._pending, self._entries, self.recording = [], [], None

    def flush(self) -> None:
        if not self._pending:
            return
        launches, table = tuple(self._pending), np.array(self._entries, np.int64)
        self._pending, self._entries = [], []
        if self.times:
            self._fill_table(table)
            for launch, seconds in zip(launches, self.stream.time(launches), strict=True):
                self.times[0][launch.site] += round(seconds * 1e9)
                self.times[1][launch.site] += 1
        else:
            self.run(*(launched := Launched(self._segment(launches), table)))
            self.record(launched)

    def record(self, item: object) -> None:
        if self.recording is not None:
            self.recording = [*self.recording, item] if len(self.recording) < MOST_GRAPHS else None

    def run(self, segment: LaunchSegment, table: Array | None = None) -> None:
        self._fill_table(table)
        if segment.has_run and segment.graph is None:
            segment.graph = self._allocator.grant(lambda: self._driver.graph(segment.launches), "a graph")
        if segment.graph is None:
            self.stream.launch(segment.launches)
        else:
            self.stream.replay(segment.graph)
        segment.has_run = True

    def upload(self, address: int, array: Array) -> None:
        if array.nbytes:
            staged = self._staging(array.shape, array.dtype)
            staged[...] = array
            self.stream.upload(address, staged)

    def download(self, address: int, shape: Sequence[int], dtype: np.dtype[np.generic]) -> Array:
        """The result is filled by the next `wait`, and lasts until the transfer after that."""
        if not math.prod(shape):
            return np.empty(shape, dtype)
        self.flush()
        self.stream.download(staged := self._staging(shape, dtype), address)
        return staged

    def wait(self) -> None:
        self.flush()
        self.stream.synchronize()
        self._pinned, self._pinned_used = self._pinned[-1:], 0

    def _fill_table(self, entries: Array | None) -> None:
        if self._table and entries is not None:
            self.upload(self._table.address, entries)

    def _staging(self, shape: Sequence[int], dtype: np.dtype[np.generic]) -> Array:
        nbytes = math.prod(shape) * dtype.itemsize
        start = self._pinned_used
        self._pinned_used += -(-nbytes // abi.ALIGNMENT) * abi.ALIGNMENT
        if not self._pinned or self._pinned_used > len(self._pinned[-1]):
            size = self._pinned_used + self._pinned_used // 4 + _LEAST_PINNED_BYTES
            self._pinned.append(
                self._allocator.grant(lambda: self._driver.pinned(size), f"a transfer of {nbytes:,} bytes")
            )
        return self._pinned[-1][start : start + nbytes].view(dtype).reshape(shape)
