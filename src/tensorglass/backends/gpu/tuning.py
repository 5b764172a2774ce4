"""Picks one of the ways to lower a node: the cost model's first choice, or the one that was timed as fastest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tensorglass.backends.gpu.target import GpuTarget
from tensorglass.runtime.cache import key_of
from tensorglass.runtime.gpu.trials import Candidate
from tensorglass.schedule.sites import Lowering, Site
from tensorglass.schedule.steps import Launch, Step, walk

T = TypeVar("T")

_PER_THREAD = (None, 2, 4, 8, 16, 32)


def choose(site: Site[GpuTarget], candidates: Sequence[T], lower: Callable[[T], None]) -> None:
    """The candidates all give the same result, and the likeliest to be fastest is the first."""

    def steps_of(candidate: T) -> list[Step]:
        with site.scheduler.nested() as steps:
            lower(candidate)
        return steps

    if (tuning := site.target.tuning) is None:
        lower(candidates[0])
        return
    key = key_of(_identity(steps_of(candidates[0])), candidates)
    if (winner := tuning.winner(key)) is not None or not tuning.is_trial:
        lower(candidates[winner or 0])
        return
    distinct: dict[str, list[Step]] = {}
    for number, steps in enumerate(map(steps_of, candidates)):
        label = Candidate(key, number).label
        distinct.setdefault(_identity(steps), [s._replace(name=label) if isinstance(s, Launch) else s for s in steps])
    site.scheduler.steps += [step for steps in distinct.values() for step in steps]


def by_elements_per_thread(lower: Lowering[GpuTarget]) -> Lowering[GpuTarget]:
    """Makes a lowering tunable whose kernel asks the target for `elements_per_thread`."""

    def tunable(site: Site[GpuTarget], op: Any) -> None:
        def lower_with(count: int | None) -> None:
            site.target = site.target._replace(per_thread=count)
            lower(site, op)

        choose(site, _PER_THREAD, lower_with)

    return tunable


def _identity(steps: Sequence[Step]) -> str:
    return key_of([(step.source, str(step.tiles)) for step in walk(steps) if isinstance(step, Launch)])
