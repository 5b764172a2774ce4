"""Each model's thread, which runs whatever has arrived as one batch. It never waits for a batch to fill."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

from tensorglass.errors import Error
from tensorglass.generate.batcher import Batcher
from tensorglass.generate.generation import Generation
from tensorglass.serve.metrics import LayerTimes, Metrics

RunBatch = Callable[[Sequence[Any]], Sequence[Any]]
"""Gives a result or an error for each item."""


class _Call(NamedTuple):
    run: RunBatch
    item: Any
    share: float
    """How much of a full batch it takes."""
    result: Future[Any]


class Worker:
    def __init__(self, name: str, metrics: Metrics) -> None:
        self.layer_times, self._batch_size = LayerTimes(metrics, name), metrics.batch_size.labels(name)
        self._thread = ThreadPoolExecutor(1, "tensorglass-serve")
        self._calls: deque[_Call] = deque()

    async def call(self, run: RunBatch, items: Sequence[Any], shares: Sequence[float]) -> list[Any]:
        """If this is cancelled, the items that have not begun are dropped."""
        calls = [_Call(run, item, share, Future()) for item, share in zip(items, shares, strict=True)]
        self._calls += calls
        self._thread.submit(self._run_calls)
        try:
            results = [await asyncio.wrap_future(call.result) for call in calls]
        finally:
            for call in calls:
                call.result.cancel()
        for result in results:
            if isinstance(result, Error):
                raise result
        return results

    def _run_calls(self) -> None:
        while batch := self._next_batch():
            self._batch_size.observe(len(batch))
            try:
                with self.layer_times.sampling():
                    results = batch[0].run([call.item for call in batch])
            except Exception as error:
                for call in batch:
                    call.result.set_exception(error)
            else:
                for call, result in zip(batch, results, strict=True):
                    call.result.set_result(result)

    def _next_batch(self) -> list[_Call]:
        batch: list[_Call] = []
        filled = 0.0
        while self._calls and (
            not batch or (self._calls[0].run == batch[0].run and filled + self._calls[0].share <= 1)
        ):
            if (call := self._calls.popleft()).result.set_running_or_notify_cancel():
                batch.append(call)
                filled += call.share
        return batch

    async def pieces(self, choices: Sequence[Generation]) -> AsyncIterator[tuple[int, str]]:
        """Each new text, with its choice's position. A choice's last text, which may be empty, comes with its end."""
        loop, news = asyncio.get_running_loop(), asyncio.Event()

        def tell() -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(news.set)

        for choice in choices:
            choice._start(tell)
        self._thread.submit(self._run_steps, choices[0]._batcher)
        unfinished = dict(enumerate(choices))
        while unfinished:
            await news.wait()
            news.clear()
            for position, choice in list(unfinished.items()):
                text = "".join(iter(choice._take, ""))
                if choice.finish_reason:
                    del unfinished[position]
                if text or choice.finish_reason:
                    yield position, text

    async def finish(self, choices: Sequence[Generation]) -> None:
        async for _ in self.pieces(choices):
            pass

    def _run_steps(self, batcher: Batcher) -> None:
        while True:
            # The requests of a step that fails are told, and the others must go on.
            with suppress(Exception), self.layer_times.sampling():
                if not (count := batcher.step()):
                    return
                self._batch_size.observe(count)
