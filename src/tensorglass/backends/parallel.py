"""Compiles many kernels at once. A compiler runs under one lock, so the other cores are used by child processes."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import Empty, PriorityQueue

from tensorglass.children import Child, parent_channel, python_command
from tensorglass.runtime.host import available_cores

_MOST_CHILDREN = 7
_NO_MORE = ""


class Compilers:
    """Children compile sources as they are added. This process joins in when it has no more to add."""

    def __init__(self, compile: Callable[[str], bytes], text_per_child: int) -> None:
        self._compile, self._text_per_child = compile, text_per_child
        self._waiting: PriorityQueue[tuple[int, str]] = PriorityQueue()
        """The longest source goes first, so that all finish together."""
        self._text = 0
        self._taken: dict[str, bytes | None] = {}
        """By children. One that dies leaves None."""
        self._children: list[Child] = []
        self._feeders: list[threading.Thread] = []
        self._can_spawn = bool(sys.executable) and not getattr(sys, "frozen", False)

    def add(self, source: str) -> None:
        self._enqueue(source)
        self._text += len(source)
        running = len(self._feeders)
        if self._can_spawn and running < self._text // self._text_per_child:
            self._can_spawn = running < min(available_cores() - 1, _MOST_CHILDREN) and self._start_child()

    def finish(self) -> Iterator[tuple[str, bytes]]:
        """Each source with its object code, in any order."""
        with suppress(Empty):
            while True:
                _, source = self._waiting.get_nowait()
                yield source, self._compile(source)
        self._stop_feeders()
        for source, code in self._taken.items():
            yield source, code or self._compile(source)

    def close(self) -> None:
        # A child's death wakes its feeder, which must end before the pipes are closed.
        for child in self._children:
            child.process.kill()
        self._stop_feeders()
        for child in self._children:
            child.close()

    def _enqueue(self, source: str) -> None:
        self._waiting.put((-len(source), source))

    def _start_child(self) -> bool:
        try:
            self._children.append(child := Child(python_command(__name__), {"OPENBLAS_NUM_THREADS": "1"}))
            (feeder := threading.Thread(target=self._feed, args=[child], daemon=True)).start()
        except (OSError, RuntimeError):  # no more processes, or no more threads
            return False
        self._feeders.append(feeder)
        return True

    def _feed(self, child: Child) -> None:
        with suppress(ChildProcessError):
            while (source := self._waiting.get()[1]) != _NO_MORE:
                self._taken[source] = None
                child.send((self._compile, source))
                self._taken[source] = child.receive()

    def _stop_feeders(self) -> None:
        for _ in self._feeders:
            self._enqueue(_NO_MORE)
        for feeder in self._feeders:
            feeder.join()


def _serve() -> None:
    with parent_channel() as (requests, reply):
        for compile, source in requests:
            reply(compile(source))


if __name__ == "__main__":
    _serve()
