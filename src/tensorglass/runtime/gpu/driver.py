"""What the GPU runtime needs of a driver. A card has its vendor's, and the emulated GPU has one of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from tensorglass.ir.dtypes import Array
from tensorglass.runtime import memory
from tensorglass.runtime.gpu.code import KernelCode

Handle: TypeAlias = Any
"""A loaded kernel, or a graph of launches. The driver releases it when nothing refers to it."""


class Card(NamedTuple):
    model: str
    architecture: str
    dlpack: tuple[int, int]
    """Its kind and its number, as DLPack has them."""
    memory_bytes: int
    multiprocessors: int
    clocks_per_second: float
    bytes_per_second: float


class KernelLaunch(NamedTuple):
    kernel: Handle
    programs: int
    arguments: tuple[int, ...]
    site: int
    """The position of its instruction."""
    registers: range = range(0)
    """Those that its arguments came from."""


def pack_arguments(code: KernelCode, arguments: Sequence[int]) -> Array:
    """A pointer to each parameter, and then their values. One of 32 bits is read from the low half of its slot."""
    packed = np.zeros(2 * code.parameters, np.int64)
    first = memory.address(packed) + 8 * code.parameters
    packed[: code.parameters + len(arguments)] = (*range(first, first + 8 * code.parameters, 8), *arguments)
    return packed


class Rows(NamedTuple):
    """For a copy of several runs of bytes: how many, and how far apart they start on each side."""

    height: int
    target_pitch: int
    source_pitch: int


class Stream(Protocol):
    """A queue of work. Host arrays must be left alone until `synchronize` returns."""

    def upload(self, target: int, source: Array) -> None: ...
    def download(self, target: Array, source: int) -> None: ...
    def copy(self, target: int, source: int, nbytes: int, rows: Rows | None = None) -> None: ...
    def launch(self, launches: Sequence[KernelLaunch]) -> None: ...
    def replay(self, graph: Handle) -> None: ...
    def synchronize(self) -> None: ...
    def time(self, launches: Sequence[KernelLaunch]) -> list[float]:
        """Runs them, waits, and gives the seconds of each."""


class GpuDriver(Protocol):
    """Any thread may call it. It raises `MemoryError` when the device is full, and `RunError` for anything else."""

    card: Card

    def allocate(self, nbytes: int) -> int: ...
    def free(self, address: int) -> None:
        """Work that is under way may still use it."""

    def pinned(self, nbytes: int) -> Array:
        """Bytes on the host that the device can reach by itself."""

    def load(self, code: KernelCode) -> Handle: ...
    def graph(self, launches: Sequence[KernelLaunch]) -> Handle: ...
    def stream(self) -> Stream: ...
