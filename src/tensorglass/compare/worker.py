"""The child's side of `process.EngineProcess`: it loads one engine, and runs and times it."""

from __future__ import annotations

import statistics
import zlib
from typing import Any

import numpy as np

from tensorglass.children import one_line
from tensorglass.compare.engines import ENGINES, EngineError, Job, package_of
from tensorglass.compare.timing import TimedKernels, time_calls, time_kernels
from tensorglass.engine.structures import as_arrays
from tensorglass.errors import Error
from tensorglass.extras import install_advice
from tensorglass.progress import Progress

_LEAST_CALLS = 3  # so that the median passes over the first call, which finds cold caches and sleeping threads


class EngineWorker:
    def __init__(self, engine: str) -> None:
        self._engine = engine

    def answer(self, request: str, *arguments: object, progress: Progress) -> Any:
        """Calls one of the methods below. An engine's own exception becomes an `EngineError`."""
        name, self._progress = self._engine, progress
        try:
            return getattr(self, request)(*arguments)
        except Error:
            raise
        except Exception as error:
            if isinstance(error, ModuleNotFoundError) and error.name == package_of(name):
                raise EngineError(f"{name} is not installed; {install_advice(name)}") from None
            raise EngineError(f"{name} failed: {type(error).__name__}: {one_line(str(error))}") from None

    def start(self) -> None:
        """Answers once the process is up."""

    def load(self, job: Job) -> tuple[str, int, str, str]:
        self._job = job
        self._loaded = ENGINES[self._engine](job, self._progress)
        return self._loaded.version, self._loaded.threads, self._loaded.device, self._loaded.math

    def run(self) -> list[Any]:
        """The outputs. Strings become their hashes, so that they can be compared like numbers."""
        arrays = as_arrays({str(position): y for position, y in enumerate(self._loaded.run())}).values()
        hashed = np.vectorize(lambda text: zlib.crc32(text.encode()), [np.int64])
        return [hashed(y) if y.dtype.kind in "OU" else y for y in arrays]

    def time(self, seconds: float) -> float:
        return statistics.median(time_calls(self._loaded.run, seconds, _LEAST_CALLS))

    def profile(self) -> TimedKernels:
        model, feeds = self._loaded.model, self._job.free_feeds
        assert model is not None
        return time_kernels(lambda: model.profile(feeds, 1), keeps_busy=self._job.device == "cpu")
