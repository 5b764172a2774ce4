"""Times the candidates of a trial program, which launches every way of computing each layer in turn."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorglass.runtime.gpu.driver import KernelLaunch
from tensorglass.runtime.gpu.queue import LaunchSegment, Queue

_MARK = "candidate"
_LEAST_SECONDS = 3e-4
"""Of one graph, so that the host's share of its time is small."""
_ROUNDS = 7


class Candidate(NamedTuple):
    key: str
    """It identifies the choice. Layers that would have the same kernels share it."""
    number: int

    @property
    def label(self) -> str:
        """The name of its launches."""
        return f"{_MARK} {self.key} {self.number}"


class _Choice(NamedTuple):
    """One layer's work, in each of the ways that were launched. Work that has no rivals has no key."""

    key: str | None
    ways: dict[int, list[KernelLaunch]]


def time_candidates(
    named: Sequence[tuple[str, KernelLaunch]], queue: Queue, progress: Callable[[int, int], None]
) -> dict[str, dict[int, float]]:
    """For each key, the seconds of each candidate together with the kernels before and after it.

    A kernel finds its operands where the one before left them, so none is timed alone.
    """
    choices, seconds = _choices(named), dict[str, dict[int, float]]()

    def launches(choice: _Choice) -> list[KernelLaunch]:
        times = seconds.get(choice.key or "")
        return choice.ways[min(times, key=times.__getitem__) if times else 0]

    keys = list(dict.fromkeys(choice.key for choice in choices if choice.key and len(choice.ways) > 1))
    for done, key in enumerate(keys):
        progress(done, len(keys))
        places = [at for at, choice in enumerate(choices) if choice.key == key]
        near = {at + step for at in places for step in (-1, 0, 1)}
        around = [choice for at, choice in enumerate(choices) if at in near]
        rivals = {
            number: [x for choice in around for x in (choice.ways[number] if choice.key == key else launches(choice))]
            for number in choices[places[0]].ways
        }
        seconds[key] = {number: total / len(places) for number, total in _race(rivals, queue).items()}
    progress(len(keys), len(keys))
    return seconds


def _choices(named: Sequence[tuple[str, KernelLaunch]]) -> list[_Choice]:
    choices: list[_Choice] = []
    for name, group in itertools.groupby(named, key=lambda pair: pair[0]):
        words = name.split()
        key, number = (words[1], int(words[2])) if words[0] == _MARK else (None, 0)
        if number == 0:
            choices.append(_Choice(key, {}))
        choices[-1].ways[number] = [launch for _, launch in group]
    return choices


def _race(rivals: dict[int, list[KernelLaunch]], queue: Queue) -> dict[int, float]:
    """They take turns, as a GPU's clock drifts with its load."""

    def seconds(segment: LaunchSegment) -> float:
        began = time.perf_counter()
        queue.run(segment)
        queue.wait()
        return time.perf_counter() - began

    first = LaunchSegment(rivals[0])
    repeats = math.ceil(_LEAST_SECONDS / min(seconds(first) for _ in range(3)))
    segments = {number: LaunchSegment(launches * repeats, has_run=True) for number, launches in rivals.items()}
    rounds = [{number: seconds(segment) for number, segment in segments.items()} for _ in range(_ROUNDS)]
    return {number: min(times[number] for times in rounds) / repeats for number in rivals}
