"""The child process of one engine. It answers requests from `process.EngineProcess` until its input closes."""

from __future__ import annotations

import os
import pickle
import statistics
import sys
import time
from typing import Any, BinaryIO

from tensorglass.compare.engines import ENGINES, EngineError, Job
from tensorglass.errors import Error
from tensorglass.extras import install_advice

_LEAST_CALLS = 3  # so that the median passes over the first call, which finds cold caches and sleeping threads


class Worker:
    """Each public method is a request."""

    def __init__(self, engine: str, replies: BinaryIO) -> None:
        self._engine, self._replies = engine, replies

    def start(self) -> None:
        """Answers once the process is up."""

    def load(self, job: Job) -> tuple[str, int]:
        self._job = job
        self._loaded = ENGINES[self._engine](job, lambda *step: self._send("progress", step))
        return self._loaded.version, self._loaded.threads

    def run(self) -> list[Any]:
        return list(self._loaded.run())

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

    def serve(self, requests: BinaryIO) -> None:
        while True:
            try:
                request, arguments = pickle.load(requests)
            except EOFError:
                return
            try:
                self._send("result", getattr(self, request)(*arguments))
            except Exception as error:
                self._send("error", self._explain(error))

    def _explain(self, error: Exception) -> tuple[type[Error], str]:
        if isinstance(error, Error):
            return type(error), str(error)
        name = self._engine
        if isinstance(error, ModuleNotFoundError) and error.name == name:
            return EngineError, f"{name} is not installed; {install_advice(name)}"
        return EngineError, f"{name} failed: {type(error).__name__}: {' '.join(str(error).split())[:400]}"

    def _send(self, kind: str, content: Any) -> None:
        self._replies.write(pickle.dumps((kind, content)))
        self._replies.flush()


def main() -> None:
    with os.fdopen(os.dup(1), "wb") as replies:
        os.dup2(2, 1)  # whatever an engine prints must not end up among the replies
        Worker(sys.argv[1], replies).serve(sys.stdin.buffer)


if __name__ == "__main__":
    main()
