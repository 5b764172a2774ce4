"""Timing on a noisy machine. Contenders take short turns, so that a slow spell slows them all."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from tensorglass.compare.timing import time_calls
from tensorglass.progress import Progress, silent

Turn: TypeAlias = Callable[[], float]
"""Runs a contender for a moment, and gives its latency in seconds."""

SELF_TOLERANCE = 0.05
_MOST_ROUNDS_FACTOR = 5
_QUICK_ROUNDS, _QUICK_SECONDS = 5, 0.02


class Calibration(NamedTuple):
    """The race of an engine against itself."""

    times: list[float]
    twin_times: list[float]

    @property
    def ratio(self) -> float:
        return statistics.median(self.twin_times) / statistics.median(self.times)

    @property
    def settled(self) -> bool:
        return abs(self.ratio - 1) <= SELF_TOLERANCE


def calibrate(turn: Turn, twin: Turn, rounds: int, progress: Progress) -> Calibration:
    """Find how many rounds it takes, from `rounds` up to a bound, for two copies of one engine to tie."""
    result = Calibration(*race([turn, twin], rounds, progress, "calibrating"))
    most = _MOST_ROUNDS_FACTOR * rounds
    while not result.settled and (done := len(result.times)) < most:
        progress("calibrating", done, most)
        times, twin_times = race([turn, twin], min(2, most - done))
        result = Calibration(result.times + times, result.twin_times + twin_times)
    return result


def race(turns: Sequence[Turn], rounds: int, progress: Progress = silent, phase: str = "timing") -> list[list[float]]:
    """Each contender's latency in each round. The order rotates, so that none always goes first."""
    times: list[list[float]] = [[] for _ in turns]
    for done in range(rounds):
        progress(phase, done, rounds)
        for place in range(len(turns)):
            index = (done + place) % len(turns)
            times[index].append(turns[index]())
    return times


def quick_race(*calls: Callable[[], object]) -> list[float]:
    """The seconds that each call takes in this process: the median of its best times in a few very short turns."""

    def turn(call: Callable[[], object]) -> Turn:
        return lambda: min(time_calls(call, _QUICK_SECONDS, least=2))

    return [statistics.median(times) for times in race(list(map(turn, calls)), _QUICK_ROUNDS)]


def spread(times: Sequence[float]) -> float:
    """Half the range of the middle 80% of the rounds, relative to their median."""
    if len(times) < 2:
        return 0.0
    low, *_, high = statistics.quantiles(times, n=10, method="inclusive")
    return (high - low) / 2 / statistics.median(times)
