"""What the server counts, for Prometheus."""

from __future__ import annotations

import time
from collections import Counter as Tally
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from tensorglass.runtime.executable import timing_kernels
from tensorglass.runtime.program import KernelTime

_SECONDS_BETWEEN_SAMPLES = 1.0
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60)
_SIZES = (1, 2, 4, 8, 16, 32, 64)


class Metrics:
    """Each application has its own registry. No label holds text from a request."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        own: dict[str, Any] = {"namespace": "tensorglass", "registry": self.registry}
        ProcessCollector(registry=self.registry)
        self.requests = Counter("requests", "Requests that have ended.", ["route", "model", "status"], **own)
        self.seconds = Histogram("request_seconds", "Their whole time.", ["route", "model"], buckets=_SECONDS, **own)
        self.in_flight = Gauge("requests_in_flight", "Requests that are waiting or running.", ["model"], **own)
        self.batch_size = Histogram("batch_size", "The requests in each run.", ["model"], buckets=_SIZES, **own)
        self.tokens = Counter("tokens", "Prompt, cached and generated tokens.", ["model", "kind"], **own)
        self.layer_seconds = Counter("layer_seconds", "Time in the sampled runs.", ["model", "layer", "kernel"], **own)


class LayerTimes:
    """Times the kernels of about one run each second. Timing them all would stop a GPU from replaying its graphs."""

    def __init__(self, metrics: Metrics, model: str) -> None:
        self._counter, self._model = metrics.layer_seconds, model
        self._due, self._runs = 0.0, 0
        self._seconds: Tally[tuple[str, tuple[tuple[str, str], ...]]] = Tally()

    @contextmanager
    def sampling(self) -> Iterator[None]:
        if time.monotonic() < self._due:
            yield
            return
        with timing_kernels() as kernels:
            yield
        if kernels:
            self._add(kernels)

    def _add(self, kernels: list[KernelTime]) -> None:
        seconds = self._seconds.copy()  # a request may be reading the old one
        for kernel in kernels:
            seconds[kernel.kernel, kernel.layers] += kernel.seconds  # type: ignore[assignment]
            first = kernel.layers[0][0] if kernel.layers else ""
            self._counter.labels(self._model, first, kernel.kernel).inc(kernel.seconds)
        self._seconds, self._runs, self._due = seconds, self._runs + 1, time.monotonic() + _SECONDS_BETWEEN_SAMPLES

    def to_json(self) -> dict[str, Any]:
        """The slowest first."""
        times = self._seconds.most_common()
        total = sum(seconds for _, seconds in times) or 1
        kernels = [
            {"kernel": kernel, "layers": [name for name, _ in layers], "seconds": seconds, "share": seconds / total}
            for (kernel, layers), seconds in times
        ]
        return {"model_name": self._model, "sampled_runs": self._runs, "kernels": kernels}
