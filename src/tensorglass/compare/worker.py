"""The child process of one engine. It answers requests from `process.EngineProcess` until its input closes."""

from __future__ import annotations

import statistics
import sys
import time
import zlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tensorglass.children import one_line, parent_channel
from tensorglass.compare.engines import ENGINES, EngineError, Job
from tensorglass.engine.structures import as_arrays
from tensorglass.errors import Error
from tensorglass.extras import install_advice

_LEAST_CALLS = 3  # so that the median passes over the first call, which finds cold caches and sleeping threads


class Worker:
    """Each public method is a request."""

    def __init__(self, engine: str, reply: Callable[[object], None]) -> None:
        self._engine, self._reply = engine, reply

    def start(self) -> None:
        """Answers once the process is up."""

    def load(self, job: Job) -> tuple[str, int, str, str]:
        self._job = job
        self._loaded = ENGINES[self._engine](job, lambda *step: self._reply(("progress", step)))
        return self._loaded.version, self._loaded.threads, self._loaded.device, self._loaded.math

    def run(self) -> list[Any]:
        """As numbers, which can be compared: a string is given as its hash."""
        arrays = as_arrays({str(position): y for position, y in enumerate(self._loaded.run())}).values()
        hashed = np.vectorize(lambda text: zlib.crc32(text.encode()), [np.int64])
        return [hashed(y) if y.dtype.kind in "OU" else y for y in arrays]

    def time(self, seconds: float) -> float:
        run, clock = self._loaded.run, time.perf_counter
        times: list[float] = []
        deadline = clock() + seconds
        while len(times) < _LEAST_CALLS or clock() < deadline:
            start = clock()
            run()
            times.append(clock() - start)
        return statistics.median(times)

    def profile(self) -> list[Any]:
        assert self._loaded.model is not None
        return list(self._loaded.model.profile(self._job.free_feeds))

    def serve(self, requests: Iterable[tuple[str, tuple[object, ...]]]) -> None:
        for request, arguments in requests:
            try:
                self._reply(("result", getattr(self, request)(*arguments)))
            except Exception as error:
                self._reply(("error", self._explain(error)))

    def _explain(self, error: Exception) -> tuple[type[Error], str]:
        if isinstance(error, Error):
            return type(error), str(error)
        name = self._engine
        if isinstance(error, ModuleNotFoundError) and error.name == name:
            return EngineError, f"{name} is not installed; {install_advice(name)}"
        return EngineError, f"{name} failed: {type(error).__name__}: {one_line(str(error))}"


def main() -> None:
    with parent_channel() as (requests, reply):
        Worker(sys.argv[1], reply).serve(requests)


if __name__ == "__main__":
    main()
