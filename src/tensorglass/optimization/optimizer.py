"""From a float model and samples to the best file within a budget: search, check on unseen samples, and write."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorglass.compare.pinned_model import PinnedModel
from tensorglass.compare.rows import counted_axes
from tensorglass.engine.devices import open_device
from tensorglass.engine.model import compile
from tensorglass.errors import InputError
from tensorglass.files import FilePath, files_at, scratch_folder
from tensorglass.ir import ops
from tensorglass.optimization import requests
from tensorglass.optimization.chart import save_chart
from tensorglass.optimization.recipes import FLOAT, read_recipe
from tensorglass.optimization.results import LayerForm, Optimization, Step
from tensorglass.optimization.search import Search, Trial
from tensorglass.optimization.targets import Built, Setting, Target
from tensorglass.optimization.workshop import Workshop
from tensorglass.progress import Progress, silent
from tensorglass.quantize.measures import FloatModel
from tensorglass.quantize.preparation import simplified
from tensorglass.quantize.results import Figures, Score, doubts
from tensorglass.quantize.scoring import Judge, UserMetric, chosen_budget, metric_for
from tensorglass.samples.datasets import Feeds
from tensorglass.samples.datasets import Source as Data
from tensorglass.samples.images import ImageOptions
from tensorglass.sources.model_source import Source

_TIGHTER = 0.8
"""After a candidate fails its check, the search aims at this share of what it aimed at."""
_FEW_ROWS = 16


class _OutOfTimeError(Exception):
    pass


class _Clock:
    """Progress is reported often, so that is where the search is stopped."""

    def __init__(self, progress: Progress, seconds: float | None) -> None:
        self._progress, self.began = progress, time.monotonic()
        self.end, self.deadline = self.began + (seconds or math.inf), math.inf

    def __call__(self, phase: str, done: int, total: int) -> None:
        if time.monotonic() > self.deadline:
            raise _OutOfTimeError
        self._progress(phase, done, total)


def optimize(
    source: Source,
    output: FilePath,
    data: Data | None = None,
    *,
    max_error: float | None = None,
    metric: str | UserMetric | None = None,
    max_drop: float | None = None,
    target: str | None = None,
    goal: str = "speed",
    time_limit: float | None = None,
    recipe: FilePath | None = None,
    report: FilePath | None = None,
    soc: str | None = None,
    arch: str | Sequence[str] = (),
    labels: bool = False,
    images: ImageOptions | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    values: Mapping[str, Any] | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Optimization:
    """Give each layer the cheapest form that keeps the model within a budget, and write the result with its recipe.

    The budget is `max_error`, or a `metric` and its `max_drop`. With `recipe`, that file's choices are applied instead
    of searched for. At `time_limit` seconds, or on `KeyboardInterrupt`, the best so far is checked and written.
    """
    budget, given = chosen_budget(metric, max_error, max_drop), None if recipe is None else read_recipe(recipe)
    request = requests.checked(source, output, data, budget, target, goal, time_limit, given, report, soc, arch)
    clock, device = _Clock(progress or silent, time_limit), open_device("cpu", threads)
    model, notes = PinnedModel(source, shapes, dims, values), list[str]()
    samples = model.samples(data, {}, images, labels or metric == "top-1")
    if request.kind.needs_pins and (sizes := requests.sizes_to_pin(model, samples, data)):
        notes.append(f"pinned {', '.join(f'{name}={size}' for name, size in sizes.items())}")
        model = PinnedModel(source, shapes, {**model.dims, **sizes}, values)
        samples = model.samples(data, {}, images, labels or metric == "top-1")
    known, searched, unseen = requests.split(samples)

    graph = simplified(model)
    original = compile(source, shapes, model.dims, values, device.platform.threads, progress=clock)
    measure = metric_for(metric, FloatModel(original, counted_axes(graph)))
    with scratch_folder() as folder, model.source.naming_errors():
        chosen = request.kind(Setting(model, original, folder, soc, request.arch))
        feeds = _timed_feeds(searched[0].feeds)
        workshop = Workshop(graph, chosen.name, known, device, clock)
        workshop.forms = _promising(chosen, workshop, goal, feeds)
        given = given and given.completed(workshop.layers, (FLOAT, *chosen.forms))
        if given and chosen.is_uniform and len(set(given.layers.values()) - {FLOAT}) > 1:
            raise InputError(f"for the target {chosen.name}, all layers that are not in float32 must have one form")
        if given and {"int8", "int16"} <= set(given.layers.values()):
            raise InputError("a recipe can't have both int8 and int16, as calibrated activations have one type")
        chosen.study(graph, known, clock)
        began = time.monotonic()
        search = Search(workshop, chosen, goal, measure, Judge(measure, searched, clock), feeds, clock)
        finisher = _Finisher(search, workshop, chosen, Judge(measure, unseen, clock, "checking"), clock)
        if given:
            built, score, seconds = finisher.check(trial := search.apply(given))
        else:
            assert budget is not None
            # Checking and writing take about twice as long as the original's trial did.
            trial, built, score, seconds = finisher.best(budget, clock.end - 2 * (time.monotonic() - began))
        budget_met = None if budget is None else score.drop <= budget
        assert built.write
        files = [] if budget_met is False else [*built.write(request.output), request.recipe]

    forms = trial.recipe.layers
    result = Optimization(
        files=tuple(map(os.fspath, [*files, *([request.report] if request.report else [])])),
        target=chosen.name,
        goal=goal,
        max_drop=budget,
        budget_met=budget_met,
        score=score,
        before=Figures(model.source.stored_bytes(), seconds[0], None),
        after=Figures(sum(x.stat().st_size for file in files[:-1] for x in files_at(file)) or None, seconds[1], None),
        is_estimate=chosen.roofline is not None,
        layers=tuple(
            _layer(search, unit, name, forms[name], chosen, seconds[0]) for unit in workshop.units for name in unit
        ),
        steps=tuple(_step(x, seconds[0], budget, x is trial) for x in search.trials),
        samples={"calibration": len(known), "search": len(searched), "check": len(unseen)},
        stopped_by=finisher.stopped_by,
        threads=original.threads,
        notes=(*notes, *built.notes),
        warnings=(*doubts(score, budget), *finisher.warnings),
    )
    if files:
        trial.recipe.save(request.recipe)
    if request.report:
        save_chart(result, model.source.label or "the model", request.report)
    return result


class _Finisher:
    def __init__(self, search: Search, workshop: Workshop, target: Target, judge: Judge, clock: _Clock) -> None:
        self._search, self._workshop, self._target, self._judge, self._clock = search, workshop, target, judge, clock
        self.stopped_by: str | None = None
        self.warnings: list[str] = []

    def check(self, trial: Trial) -> tuple[Built, Score, Sequence[float]]:
        built = trial.built or self._target.finish(self._workshop.graph(trial.recipe), trial.recipe, self._clock)
        return built, self._judge(built.run)[0], self._search.seconds(built, trial.recipe)

    def best(self, budget: float, deadline: float) -> tuple[Trial, Built, Score, Sequence[float]]:
        """A candidate that fails its check, in accuracy or in time, gives way to a more careful one."""
        search, aim, work = self._search, budget, self._search.run
        while True:
            self._clock.deadline = deadline
            try:
                self.stopped_by or work(aim)
            except (_OutOfTimeError, KeyboardInterrupt) as stop:
                self.stopped_by = "interrupt" if isinstance(stop, KeyboardInterrupt) else "time limit"
            self._clock.deadline = math.inf
            built, score, (before, after) = self.check(trial := search.best(aim))
            if trial is search.original:
                self.warnings.append(
                    f"nothing within the budget gained in {search.goal}, so the model is not quantized"
                )
                return trial, built, score, (before, before)
            if score.drop <= budget and search.is_fast_enough(after / before):
                return trial, built, score, (before, after)
            trial.is_rejected, work = True, search.mix
            if score.drop > budget:
                aim = _TIGHTER * min(aim, trial.cautious)
                self.warnings = ["an earlier choice failed the check, so its samples are no longer quite unseen"]


def _timed_feeds(feeds: Feeds) -> Feeds:
    """A decoder with a cache spends its time on one token after another, and not on whole texts."""
    if "input_ids" not in feeds or not any(name.startswith("past") and not x.size for name, x in feeds.items()):
        return feeds
    return {
        name: np.ascontiguousarray(x[:, :1]) if x.shape == feeds["input_ids"].shape else x for name, x in feeds.items()
    }


def _promising(target: Target, workshop: Workshop, goal: str, feeds: Feeds) -> Sequence[str]:
    layers = [layer for layer in workshop.layers.values() if not layer.is_table]
    flops = {layer: workshop.flops(layer, feeds) for layer in layers}
    is_bound_by_weights = sum(flops.values()) < 2 * _FEW_ROWS * sum(layer.weights.data.size for layer in layers)
    in_convolutions = sum(work for layer, work in flops.items() if isinstance(layer.node.op, ops.Conv))
    return target.promising(goal, is_bound_by_weights, 2 * in_convolutions > sum(flops.values()))


def _layer(search: Search, unit: tuple[str, ...], name: str, form: str, target: Target, whole: float) -> LayerForm:
    share = search.shares.get(form, {}).get(unit)
    return LayerForm(
        name,
        target.unquantized if form == FLOAT else form,
        share and share * whole / len(unit),
        search.errors.get(form, {}).get(unit),
    )


def _step(trial: Trial, whole: float, budget: float | None, is_chosen: bool) -> Step:
    is_within = budget is None or trial.cautious <= budget
    return Step(trial.name, trial.slowdown * whole, trial.weight_bytes, trial.score, is_within, is_chosen)
