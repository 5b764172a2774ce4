"""A session's profile, as a Chrome trace with ONNX Runtime's categories and names."""

from __future__ import annotations

import datetime
import json
import os
import threading
import time
from collections.abc import Sequence
from typing import Any

from tensorglass.files import atomic_write
from tensorglass.runtime.program import KernelTime
from tensorglass.sources.output_paths import naming_output

_MOST_EVENTS = 1_000_000


class Profile:
    def __init__(self, prefix: str) -> None:
        self.start_ns, self._origin = time.time_ns(), time.perf_counter()
        self.path = f"{prefix}_{datetime.datetime.now():%Y-%m-%d_%H-%M-%S_%f}.json"
        self._events: list[dict[str, Any]] = []
        self.is_open = True

    @property
    def is_recording(self) -> bool:
        return self.is_open and len(self._events) < _MOST_EVENTS

    def add_phase(self, name: str, began: float) -> None:
        """One that began at this time of `perf_counter`, and ends now."""
        self._add("Session", name, began, time.perf_counter() - began, {})

    def add_kernels(self, kernels: Sequence[KernelTime], began: float, provider: str) -> None:
        """They are laid end to end. Each is named after the first of the layers that it computes."""
        for kernel in kernels:
            layer, operator = kernel.layers[0] if kernel.layers else (kernel.kernel, kernel.kernel)
            layers = [name for name, _ in kernel.layers]
            details = {"op_name": operator, "provider": provider, "kernel": kernel.kernel, "layers": layers}
            self._add("Node", f"{layer}_kernel_time", began, kernel.seconds, details)
            began += kernel.seconds

    def close(self) -> None:
        if self.is_open:
            self.is_open, events, self._events = False, self._events, []
            with naming_output(self.path), atomic_write(self.path) as file:
                file.write(json.dumps(events).encode())

    def _add(self, category: str, name: str, began: float, seconds: float, details: dict[str, Any]) -> None:
        times = {"ts": round((began - self._origin) * 1e6), "dur": round(seconds * 1e6)}
        where = {"pid": os.getpid(), "tid": threading.get_native_id()}
        self._events.append({"cat": category, "name": name, "ph": "X", **times, **where, "args": details})
