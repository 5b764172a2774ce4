"""Finds the cheapest recipe within the budget.

Each form is first tried on all layers, which gives each unit's time in it. Squared errors add up roughly, so the units'
own errors then order all mixtures on one path, from the cheapest to the most accurate. A few of those are really tried.
"""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tensorglass.bench.race import quick_race
from tensorglass.optimization import costs
from tensorglass.optimization.recipes import FLOAT, Recipe
from tensorglass.optimization.targets import Built, Target
from tensorglass.optimization.workshop import Unit, Workshop
from tensorglass.progress import Progress
from tensorglass.quantize import budget
from tensorglass.quantize.results import Score
from tensorglass.quantize.scoring import Judge, Metric
from tensorglass.samples.datasets import Feeds

_MOST_MIXTURES = 5
_LEAST_GAIN = 0.015
"""A smaller share of the cost is not worth a trial, as timing could not show it."""
_SIZE_WEIGHT = 0.04
"""For the goal of speed, the whole size is worth this share of the time. It only decides near ties."""
_TIMING_NOISE = 0.03
_RANKING_SECONDS, _MOST_RANKING_SAMPLES = 12, 16
_LARGEST_ERROR = 1e3

Mixture = Mapping[Unit, str]


@dataclass(eq=False)
class Trial:
    name: str
    recipe: Recipe
    slowdown: float
    """Its time, over the original's."""
    weight_bytes: int
    score: Score
    cautious: float
    """A drop that other samples should stay within."""
    error: float
    built: Built | None
    """Kept if it is what would be written."""
    is_rejected: bool = False


class Search:
    def __init__(
        self,
        workshop: Workshop,
        target: Target,
        goal: str,
        metric: Metric,
        judge: Judge,
        feeds: Feeds,
        progress: Progress,
    ) -> None:
        """`feeds` are the inputs on which candidates are timed."""
        self._workshop, self._target, self.goal, self._metric = workshop, target, goal, metric
        self._judge, self._feeds, self._progress = judge, feeds, progress
        self.trials: list[Trial] = []
        self.shares: dict[str, dict[Unit, float]] = {}
        """By form, each unit's time as a share of the original's whole."""
        self.errors: dict[str, dict[Unit, float]] = {}
        """By form, where it was measured."""
        self._uniform: dict[str, Trial] = {}
        self._full_size = sum(self._bytes(unit, FLOAT) for unit in workshop.units)
        self.original = self._uniform[FLOAT] = self._try("the original", self._recipe(FLOAT, refined=False), FLOAT)

    def run(self, allowed: float) -> None:
        first, *_ = forms = self._workshop.forms
        if not self._target.is_uniform and first != "float16":
            self._try(f"all {first}, to the nearest codes", self._recipe(first, refined=False))
        for form in forms:
            trial = self._uniform[form] = self._try(f"all {form}", self._recipe(form), form)
            if self._target.is_uniform and trial.cautious <= allowed:
                return
        self.mix(allowed)

    def best(self, allowed: float) -> Trial:
        fitting = (
            x for x in self.trials if x.cautious <= allowed and self.is_fast_enough(x.slowdown) and not x.is_rejected
        )
        return min(fitting, key=lambda trial: self._cost(trial.slowdown, trial.weight_bytes), default=self.original)

    def is_fast_enough(self, slowdown: float) -> bool:
        return slowdown <= 1 + _TIMING_NOISE * (self.goal == "size")

    def apply(self, recipe: Recipe) -> Trial:
        return self._try("the recipe", recipe)

    def mix(self, allowed: float) -> None:
        if self._target.is_uniform:
            return
        path = _path(self._workshop.units, self._unit_cost, self._squared_errors(allowed))
        known = {trial: trial.error**2 for trial in self._uniform.values() if 0 < trial.cautious < math.inf}
        failed, passed = -1, len(path) - 1
        for turn in range(_MOST_MIXTURES):
            # The candidate whose drop came nearest says best how drops follow from squared errors.
            near = min(known, key=lambda x: abs(math.log(x.cautious / max(allowed, 1e-30))), default=None)
            aim = known[near] * (0.98 * allowed / near.cautious) ** (1 / self._metric.power) if near else 0
            at = next((at for at in range(failed + 1, passed) if path[at][1] <= aim), max(failed + 1, passed - 1))
            best = self.best(allowed)
            worthwhile = [at for at in range(failed + 1, passed) if self._gain(path[at][0], best) >= _LEAST_GAIN]
            if turn == 0 and worthwhile:  # the uniform candidates predict too roughly to give up on their word
                at = min(at, worthwhile[-1])
            if at not in worthwhile:
                return
            mixture, squared = path[at]
            recipe = self._recipe(mixture)
            trial = self._try(
                ", ".join(f"{n} {form}" for form, n in Counter(recipe.layers.values()).most_common()), recipe
            )
            known = {x: error for x, error in known.items() if x not in self._uniform.values()}
            if 0 < trial.cautious < math.inf:
                known[trial] = squared
            failed, passed = (failed, at) if trial.cautious <= allowed else (at, passed)

    def _squared_errors(self, allowed: float) -> dict[str, dict[Unit, float]]:
        """Ranking is slow, so it is done only for a form that is over the budget, and would gain something."""
        best, units, table = self.best(allowed), self._workshop.units, {}
        for form, trial in self._uniform.items():
            cheaper = {
                unit: min(form, best.recipe.layers[unit[0]], key=lambda f: self._unit_cost(unit, f)) for unit in units
            }
            if (
                trial.cautious > allowed
                and form not in self.errors
                and form != FLOAT
                and self._gain(cheaper, best) >= _LEAST_GAIN
            ):
                self.errors[form] = self._rank(form)
        for form, trial in self._uniform.items():
            if form in self.errors or form == FLOAT or trial.cautious <= allowed:
                own = self.errors.get(form) or next(iter(self.errors.values()), dict.fromkeys(units, 1.0))
                squares = {unit: min(error, _LARGEST_ERROR) ** 2 for unit, error in own.items()}
                scale = min(trial.error, _LARGEST_ERROR) ** 2 / (sum(squares.values()) or 1) * (form != FLOAT)
                table[form] = {unit: square * scale for unit, square in squares.items()}
        return table

    def _rank(self, form: str) -> dict[Unit, float]:
        simulation, groups = self._workshop.simulation(form)
        samples, began = self._judge.samples, time.perf_counter()
        self._metric.original.run(samples[0].feeds)
        count = min(max(int(_RANKING_SECONDS / (time.perf_counter() - began) / len(groups)), 1), _MOST_RANKING_SAMPLES)
        errors = budget.errors_alone(
            groups, simulation, self._metric, samples[:: math.ceil(len(samples) / count)], self._progress
        )
        return dict(zip(self._workshop.units, errors, strict=True))

    def _try(self, name: str, recipe: Recipe, form: str | None = None) -> Trial:
        """With `form`, all the layers have it, and their times are noted."""
        if earlier := next((x for x in self.trials if x.recipe == recipe and not form), None):
            return earlier
        graph = self._workshop.graph(recipe)
        built = self._target.build(graph, recipe, self._progress)
        score, cautious, error = self._judge(built.run)
        slowdown = self.slowdown(built, recipe)
        if form and self._target.roofline:
            estimates, whole = self._estimates(recipe), sum(self._estimates(self._recipe(FLOAT)).values())
            self.shares[form] = {unit: seconds / whole for unit, seconds in estimates.items()}
        elif form:
            shares = costs.measured_shares(self._workshop, lambda: built.run(self._feeds))
            self.shares[form] = {unit: share * slowdown for unit, share in shares.items()}
        nbytes = sum(costs.weight_bytes(layer, recipe.layers[name]) for name, layer in self._workshop.layers.items())
        self.trials.append(
            trial := Trial(name, recipe, slowdown, nbytes, score, cautious, error, built if built.write else None)
        )
        return trial

    def slowdown(self, built: Built, recipe: Recipe) -> float:
        if set(recipe.layers.values()) == {FLOAT}:
            return 1.0
        before, after = self.seconds(built, recipe)
        return after / before

    def seconds(self, built: Built, recipe: Recipe) -> Sequence[float]:
        """The original's, and this candidate's."""
        if self._target.roofline:
            return [sum(self._estimates(own).values()) for own in (self._recipe(FLOAT), recipe)]
        return quick_race(lambda: self._target.original.run(self._feeds), lambda: built.run(self._feeds))

    def _estimates(self, recipe: Recipe) -> dict[Unit, float]:
        roofline, workshop = self._target.roofline, self._workshop
        assert roofline
        return {
            unit: sum(roofline.seconds(workshop, x, recipe.layers[x], self._feeds) for x in unit)
            for unit in self._workshop.units
        }

    def _recipe(self, forms: str | Mixture, refined: bool = True) -> Recipe:
        by_name = {
            name: forms if isinstance(forms, str) else forms[unit] for unit in self._workshop.units for name in unit
        }
        return Recipe(self._target.name, refined, {name: by_name[name] for name in self._workshop.layers})

    def _bytes(self, unit: Unit, form: str) -> int:
        return sum(costs.weight_bytes(self._workshop.layers[name], form) for name in unit)

    def _cost(self, time_share: float, nbytes: int) -> float:
        size = nbytes / self._full_size
        return time_share + _SIZE_WEIGHT * size if self.goal == "speed" else size + _SIZE_WEIGHT * time_share

    def _unit_cost(self, unit: Unit, form: str) -> float:
        return self._cost(self.shares[form][unit], self._bytes(unit, form))

    def _gain(self, mixture: Mixture, over: Trial) -> float:
        saved = sum(
            self._unit_cost(unit, over.recipe.layers[unit[0]]) - self._unit_cost(unit, form)
            for unit, form in mixture.items()
        )
        return saved / self._cost(over.slowdown, over.weight_bytes)


def _path(
    units: Sequence[Unit], cost: Callable[[Unit, str], float], squares: Mapping[str, Mapping[Unit, float]]
) -> list[tuple[Mixture, float]]:
    """Mixtures with their squared errors. Each differs from the last by the change that buys accuracy most cheaply."""
    prices = {unit: {form: cost(unit, form) for form in squares} for unit in units}
    mixture = {unit: min(squares, key=prices[unit].__getitem__) for unit in units}
    path: list[tuple[Mixture, float]] = []
    while True:
        path.append((mixture, sum(squares[form][unit] for unit, form in mixture.items())))
        changes = [
            ((prices[unit][new] - prices[unit][old]) / gained, unit, new)
            for unit, old in mixture.items()
            for new in squares
            if (gained := squares[old][unit] - squares[new][unit]) > 0
        ]
        if not changes:
            return path
        _, unit, form = min(changes)
        mixture = mixture | {unit: form}
