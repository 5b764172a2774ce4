"""Continuous batching: each step of the decoder serves whichever requests are under way."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from typing import TypeAlias, TypeVar

from tensorglass.errors import RunError
from tensorglass.generate.answer import Answer
from tensorglass.generate.decoder import Decoder, Decoding

T = TypeVar("T")
Steps: TypeAlias = Generator[Sequence[Decoding], None, T]
"""A request, as a coroutine. It yields sequences that have unread tokens, and is resumed when each has its logits."""

_CHUNK_TOKENS = 256
_SHARED_CHUNK_TOKENS = 96
"""Prompts go in shorter chunks while that keeps other requests waiting for their next tokens."""
_TOKENS_AHEAD = 8
"""How far a request runs ahead of its reader. Without that, a thread would miss a step while it took its last piece."""


class Task:
    def __init__(self, steps: Steps[None], answer: Answer) -> None:
        self.answer, self._steps = answer, steps
        self.waiting: Sequence[Decoding] = ()
        self.is_cancelled = self.is_done = False
        self.error: BaseException | None = None
        self.listener: Callable[[], None] | None = None
        """It is told of each new piece and of the end. A task that has one does not wait for its reader."""

    @property
    def has_news(self) -> bool:
        return bool(self.answer.pieces) or self.is_done

    def cancel(self) -> None:
        self.is_cancelled = True

    def resume(self) -> None:
        try:
            self.waiting = next(self._steps)
        except StopIteration:
            self.end()
        except Exception as error:
            self.end(error)

    def end(self, error: BaseException | None = None) -> None:
        self._steps.close()
        self.waiting, self.error, self.is_done = (), self.error or error, True


class Batcher:
    """It has no thread of its own. Whoever wants a piece takes a step, for all, unless another thread is doing so."""

    def __init__(self, decoder: Decoder, most_sequences: int) -> None:
        self._decoder, self._most = decoder, most_sequences
        self._arriving: deque[Task] = deque()
        self._tasks: list[Task] = []
        self._stepped, self._is_stepping = threading.Condition(), False

    def add(self, task: Task) -> None:
        self._arriving.append(task)

    def wait_for(self, task: Task) -> None:
        while not task.has_news:
            self.step(unless=lambda: task.has_news)

    def step(self, unless: Callable[[], bool] = lambda: False) -> int:
        """Gives the number of requests that it moved on."""
        with self._stepped:
            self._stepped.wait_for(lambda: unless() or not self._is_stepping)
            if unless():
                return 0
            self._is_stepping = True
        chosen: list[Task] = []
        try:
            self._step(chosen)
        except BaseException as error:
            for task in chosen:
                task.end(error if isinstance(error, Exception) else RunError("the generation was interrupted"))
            raise
        finally:
            self._tasks = [task for task in self._tasks if not task.is_done]
            with self._stepped:
                self._is_stepping = False
                self._stepped.notify_all()
            for task in chosen:
                if task.listener and task.has_news:
                    task.listener()
        return len(chosen)

    def _step(self, chosen: list[Task]) -> None:
        began = time.perf_counter()
        while self._arriving:
            self._tasks.append(self._arriving.popleft())
        for task in self._tasks:
            if task.is_cancelled:
                chosen.append(task)
                task.end()
        counts = self._choose(chosen)
        errors = self._decoder.read(counts)
        for task in chosen:
            if failed := [errors[own] for own in task.waiting if own in errors]:
                task.end(failed[0])
            elif task.waiting and all(own.is_read for own in task.waiting):
                task.resume()
        for task in chosen:
            task.answer.count_time(time.perf_counter() - began)

    def _choose(self, chosen: list[Task]) -> dict[Decoding, int]:
        """First come, first served. A request starts only when there is room to read some of its prompt."""
        hungry = [t for t in self._tasks if not t.is_done and (t.listener or len(t.answer.pieces) < _TOKENS_AHEAD)]
        is_shared = any(len(own.unread) == 1 for task in hungry for own in task.waiting)
        room, counts = _SHARED_CHUNK_TOKENS if is_shared else _CHUNK_TOKENS, dict[Decoding, int]()
        for task in hungry:
            is_decoding = task.waiting and all(len(own.unread) <= 1 for own in task.waiting)
            if len(counts) >= self._most or (room <= 0 and not is_decoding):
                continue
            chosen.append(task)
            if not task.waiting:
                task.resume()
            for own in task.waiting:
                if not own.is_read:
                    counts[own] = own.next_count(max(room, 1))
                    room -= 0 if is_decoding else counts[own]
        return counts
