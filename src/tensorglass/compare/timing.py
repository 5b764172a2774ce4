"""Times repeated calls."""

from __future__ import annotations

import time
from collections.abc import Callable


def time_calls(call: Callable[[], object], seconds: float, least: int) -> list[float]:
    """The time of each call, over about `seconds` and at least `least` calls."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or len(times) < least:
        call()
        times.append(time.perf_counter() - start)
    return times
