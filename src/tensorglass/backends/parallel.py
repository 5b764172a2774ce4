"""Compiles many kernels at once. A compiler runs under one lock, so the other cores are used by child processes."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, PriorityQueue, SimpleQueue

from tensorglass.children import Child
from tensorglass.errors import Error, UnsupportedError
from tensorglass.runtime.host import available_cores
from tensorglass.schedule.backend import Toolchain

_MOST_CHILDREN = 7
_NO_MORE = ""
_VARIABLES = {"OPENBLAS_NUM_THREADS": "1"}


class Compilers:
    """Children compile sources as they are added. In `finish` this process joins in, if the toolchain allows."""

    def __init__(self, toolchain: Toolchain) -> None:
        self._toolchain = toolchain
        self._waiting: PriorityQueue[tuple[int, str]] = PriorityQueue()
        """The longest source goes first, so that all finish together."""
        self._done: SimpleQueue[tuple[str, bytes | Error]] = SimpleQueue()
        self._text = self._unfinished = 0
        self._children: list[Child] = []
        self._feeders: list[threading.Thread] = []
        self._can_spawn = bool(sys.executable) and not getattr(sys, "frozen", False)

    def add(self, source: str) -> None:
        self._enqueue(source)
        self._text += len(source)
        self._unfinished += 1
        started, stand_in = len(self._feeders), int(self._toolchain.is_isolated)
        if self._can_spawn and started < self._text // self._toolchain.text_per_child + stand_in:
            self._can_spawn = started < min(available_cores() - 1, _MOST_CHILDREN) + stand_in and self._start_child()

    def finish(self) -> Iterator[tuple[str, bytes]]:
        """Each source with its object code, in any order."""
        compile, is_isolated = self._toolchain.compile, self._toolchain.is_isolated
        if is_isolated and self._unfinished and not self._feeders:
            raise UnsupportedError("these kernels are compiled in a child process, and none can be started")
        with suppress(Empty):
            while not is_isolated:
                _, source = self._waiting.get_nowait()
                self._unfinished -= 1
                yield source, compile(source)
        for _ in range(self._unfinished):
            source, code = self._done.get()
            if isinstance(code, Error) and is_isolated:
                raise code
            yield source, compile(source) if isinstance(code, Error) else code

    def close(self) -> None:
        # A child's death wakes its feeder, which must end before the pipes are closed.
        for child in self._children:
            child.process.kill()
        for _ in self._feeders:
            self._enqueue(_NO_MORE)
        for feeder in self._feeders:
            feeder.join()
        for child in self._children:
            child.close()

    def _enqueue(self, source: str) -> None:
        self._waiting.put((-len(source), source))

    def _start_child(self) -> bool:
        try:
            child = Child("operator", name="the kernel compiler", error=UnsupportedError, variables=_VARIABLES)
            self._children.append(child)
            (feeder := threading.Thread(target=self._feed, args=[child], daemon=True)).start()
        except (OSError, RuntimeError):  # no more processes, or no more threads
            return False
        self._feeders.append(feeder)
        return True

    def _feed(self, child: Child) -> None:
        while (source := self._waiting.get()[1]) != _NO_MORE:
            try:
                # `operator.call` runs the function that it is sent, so the child imports only what that one needs.
                self._done.put((source, child.call("call", self._toolchain.compile, source)))
            except Error as error:
                self._done.put((source, error))
                return
