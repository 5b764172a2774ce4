"""The driver of the emulated GPU. The device itself is a child process, so the host can't reach its memory.

Work waits in its stream until the host synchronizes, which is the latest that a card may do it. So a host that reads a
result too early, or changes or frees what it has queued, gets a wrong answer or an error.
"""

from __future__ import annotations

import functools
import itertools
import os
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorglass.children import Child
from tensorglass.errors import RunError
from tensorglass.ir.dtypes import Array
from tensorglass.runtime import forks
from tensorglass.runtime.gpu.code import KernelCode
from tensorglass.runtime.gpu.dlpack import EXTENSION
from tensorglass.runtime.gpu.driver import Card, KernelLaunch, Rows
from tensorglass.runtime.host import memory_limit

WINDOW_BITS = 40
"""Each allocation starts in the middle of a window of addresses, which nothing else shares."""
POISON = 0xFF
"""The byte that fills new memory. It reads as NaN in every float type."""

_EMULATOR = "tensorglass.runtime.gpu.emulator:Emulator"

Command = tuple[Any, ...]
"""The name of a method of the emulator, and its arguments."""


def _commands(launches: Sequence[KernelLaunch]) -> list[Command]:
    return [("launch", kernel.source, programs, arguments) for kernel, programs, arguments, *_ in launches]


class EmulatedDriver:
    def __init__(self, memory_bytes: int | None = None) -> None:
        """It claims to be an H100, so that kernels are chosen as they would be for one."""
        self.card = Card("emulated GPU", "sm_90", (EXTENSION, 0), memory_bytes or memory_limit() // 2, 132, 1e9, 1e12)
        self._windows = itertools.count(1)
        self._sizes: dict[int, int] = {}
        self._changes: deque[Command] = deque()
        """Allocations and frees wait for the next request, since the collector may free a block at any moment."""
        self._lock = forks.new_lock()

    @functools.cached_property
    def _child(self) -> Child:
        variables = {"TRITON_INTERPRET": "1", "OPENBLAS_NUM_THREADS": "1"}
        child = Child(_EMULATOR, name="the emulated GPU", error=RunError, variables=variables, process_group=0)
        parent = os.getpid()
        weakref.finalize(self, lambda: child.close() if os.getpid() == parent else None)
        return child

    def allocate(self, nbytes: int) -> int:
        if sum(self._sizes.copy().values()) + nbytes > self.card.memory_bytes:
            raise MemoryError
        address = (2 * next(self._windows) + 1) << (WINDOW_BITS - 1)
        self._sizes[address] = nbytes
        self._changes.append(("allocate", address, nbytes))
        return address

    def free(self, address: int) -> None:
        del self._sizes[address]
        self._changes.append(("free", address))

    def pinned(self, nbytes: int) -> Array:
        return np.full(nbytes, POISON, np.uint8)

    def load(self, code: KernelCode) -> KernelCode:
        return code

    def graph(self, launches: Sequence[KernelLaunch]) -> list[Command]:
        return _commands(launches)

    def stream(self) -> _Stream:
        return _Stream(self)

    def execute(self, commands: Sequence[Command]) -> list[Any]:
        with self._lock:
            changes = [self._changes.popleft() for _ in range(len(self._changes))]
            return list(self._child.call("execute", changes, commands))


class _Stream:
    def __init__(self, driver: EmulatedDriver) -> None:
        self._driver = driver
        self._commands: list[Command] = []
        self._targets: dict[int, Array] = {}

    def upload(self, target: int, source: Array) -> None:
        self._commands.append(("upload", target, source.reshape(-1).view(np.uint8)))

    def download(self, target: Array, source: int) -> None:
        self._targets[len(self._commands)] = target.reshape(-1).view(np.uint8)
        self._commands.append(("download", source, target.nbytes))

    def copy(self, target: int, source: int, nbytes: int, rows: Rows | None = None) -> None:
        self._commands.append(("copy", target, source, nbytes, *(rows or (1, 0, 0))))

    def launch(self, launches: Sequence[KernelLaunch]) -> None:
        self.replay(_commands(launches))

    def replay(self, graph: Sequence[Command]) -> None:
        self._commands += graph

    def synchronize(self) -> None:
        self._finish()

    def time(self, launches: Sequence[KernelLaunch]) -> list[float]:
        self.launch(launches)
        return self._finish()[-len(launches) :]

    def _finish(self) -> list[Any]:
        commands, targets, self._commands, self._targets = self._commands, self._targets, [], {}
        results = self._driver.execute(commands)
        for position, target in targets.items():
            target[:] = results[position]
        return results
