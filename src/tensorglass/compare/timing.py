"""Times repeated calls, and the kernels in them."""

from __future__ import annotations

import statistics
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tensorglass.systems import system

if TYPE_CHECKING:
    from tensorglass.runtime.program import KernelTime

_RUNS_WITHIN_SECONDS = ((200, 0.3), (15, 3.0), (3, float("inf")))
"""Kernels are timed again as long as there have been fewer runs than one of these pairs says, in less time."""
_LOST_SHARE, _LOST_SECONDS = 0.1, 0.02
"""Losing more than both is a disturbance. Some systems count a thread's time in steps of 16 ms."""
_WIDE_SPREAD = 0.15


def time_calls(call: Callable[[], object], seconds: float, least: int) -> list[float]:
    """The time of each call, over about `seconds` and at least `least` calls."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or len(times) < least:
        call()
        times.append(time.perf_counter() - start)
    return times


class TimedKernels(NamedTuple):
    kernels: list[KernelTime]
    """Each with the lower quartile of its times. A stall only ever adds time, and must hit most runs to move that."""
    spreads: list[float]
    """For each kernel, half the range of the middle half of its times, in seconds."""
    runs: int
    disturbance: str
    """Why the times should not be trusted, if they should not."""


def time_kernels(run: Callable[[], Sequence[KernelTime]], keeps_busy: bool) -> TimedKernels:
    """`run` times one inference. `keeps_busy` says that this thread works throughout, and waits for no device."""
    timed = _time_once(run, keeps_busy)
    # A disturbance is often brief, as when NumPy's own threads are still spinning.
    return _time_once(run, keeps_busy) if timed.disturbance else timed


def _time_once(run: Callable[[], Sequence[KernelTime]], keeps_busy: bool) -> TimedKernels:
    runs: list[Sequence[KernelTime]] = []
    waited, used, started, elapsed = system.waits_for_cores(), time.thread_time(), time.perf_counter(), 0.0
    while any(len(runs) < count and elapsed < seconds for count, seconds in _RUNS_WITHIN_SECONDS):
        runs.append(run())
        elapsed = time.perf_counter() - started
    idle = elapsed - (time.thread_time() - used) if keeps_busy else 0.0
    # A starved worker slows every run alike, so the spread would not show it.
    lost = max([idle, *(wait - waited.get(thread, 0) for thread, wait in system.waits_for_cores().items())])
    timed = typical_times(runs)
    if lost > max(_LOST_SHARE * elapsed, _LOST_SECONDS):
        share = min(lost / elapsed, 1)
        return timed._replace(disturbance=f"other work kept a thread from its core for {share:.0%} of the time")
    return timed


def typical_times(runs: Sequence[Sequence[KernelTime]]) -> TimedKernels:
    """A model that draws random numbers may take another branch in each run, so kernels are matched by name."""
    samples: dict[object, list[KernelTime]] = {}
    for run in runs:
        seen: Counter[object] = Counter()
        for kernel in run:
            seen[kernel[:2]] += 1
            samples.setdefault((kernel[:2], seen[kernel[:2]]), []).append(kernel)
    kernels, spreads = [], []
    for own in samples.values():
        seconds = [kernel.seconds for kernel in own] + [0.0] * (len(runs) - len(own))
        low, _, high = statistics.quantiles(seconds, method="inclusive")
        kernels.append(own[0]._replace(seconds=low))
        spreads.append((high - low) / 2)
    total, spread = sum(kernel.seconds for kernel in kernels), sum(spreads)
    disturbance = f"the times have a spread of {spread / total:.0%}" if spread > _WIDE_SPREAD * total > 0 else ""
    return TimedKernels(kernels, spreads, len(runs), disturbance)
