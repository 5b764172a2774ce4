"""Checks what `optimize` is asked for, before any slow work, and shares out the samples."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tensorglass.compare.pinned_model import PinnedModel
from tensorglass.engine.devices import architecture_here, gpu_platform
from tensorglass.errors import InputError
from tensorglass.extras import require_extra
from tensorglass.files import protecting
from tensorglass.optimization.accelerators import CoreMl, Qnn
from tensorglass.optimization.recipes import Recipe
from tensorglass.optimization.targets import Cuda, Target
from tensorglass.samples.datasets import Samples, holds_text
from tensorglass.samples.fitting import bind_sizes
from tensorglass.sources.model_files import model_files
from tensorglass.sources.output_paths import check_destination
from tensorglass.targets.registry import find_target

_TARGETS = {kind.name: kind for kind in (Target, Cuda, Qnn, CoreMl)}
_LEAST_SAMPLES, _MOST_CALIBRATED = 4, 128


class Request(NamedTuple):
    kind: type[Target]
    output: Path
    recipe: Path
    report: Path | None
    arch: Sequence[str]


def checked(
    source: object,
    output: object,
    data: object,
    budget: float | None,
    target: str | None,
    goal: str,
    time_limit: float | None,
    recipe: Recipe | None,
    report: object,
    soc: str | None,
    arch: str | Sequence[str],
) -> Request:
    name = target or (recipe.target if recipe else "cpu")
    kind, architectures = _TARGETS.get(name), [arch] if isinstance(arch, str) else list(arch)
    if kind is None:
        raise InputError(f"there is no target {name!r}; choose from {', '.join(_TARGETS)}")
    with protecting(model_files(source) if isinstance(source, str | os.PathLike) else ()):
        path = check_destination(output, may_be_folder=kind is CoreMl)
        recipe_path = check_destination(path.with_name(f"{path.name}.recipe.json"))
        page = None if report is None else check_destination(report)
    suffix = path.suffix.lower()
    problems = {
        "give samples of the model's inputs with --data": data is None,
        "give a budget: --max-error, or --metric and --max-drop": budget is None and recipe is None,
        f"the goal must be speed or size, not {goal!r}": goal not in ("speed", "size"),
        f"the time limit must be a number of seconds above 0, not {time_limit!r}": time_limit is not None
        and not (isinstance(time_limit, int | float) and time_limit > 0),
        f"the recipe is for another target than {name}": recipe and recipe.target != name,
        f"for the target {name}, the output's name must end in {' or '.join(kind.suffixes)}": suffix
        not in kind.suffixes,
        "the report's name must end in .html": page and page.suffix.lower() != ".html",
        "--soc is for the target qnn": soc is not None and kind is not Qnn,
        "--arch is for a .tglass file for the target cuda": architectures and (kind, suffix) != (Cuda, ".tglass"),
        "this machine has no GPU to compile for; name an architecture, as in --arch sm_90": (kind, suffix)
        == (Cuda, ".tglass")
        and not (architectures or architecture_here("cuda")),
    }
    if problem := next((text for text, holds in problems.items() if holds), None):
        raise InputError(problem)
    for architecture in architectures:
        gpu_platform("cuda", architecture, "default")
    if kind is CoreMl:
        require_extra("coreml", "coremltools", "writing an .mlpackage")
    if (
        kind is Qnn
        and (obstacle := find_target("qnn", **({"soc": soc} if soc else {})).unavailable())
        and suffix == ".bin"
    ):
        raise InputError(f"a context binary needs Qualcomm's compiler, but {obstacle}")
    return Request(kind, path, recipe_path, page, architectures)


def sizes_to_pin(model: PinnedModel, samples: Samples, data: object) -> dict[str, int]:
    """Each symbolic size, as the samples have it. Only texts may differ, since we know how to pad them."""
    found: dict[str, set[int]] = {}
    for sample in samples:
        for symbol, size in bind_sizes(
            model.pinned.inputs, {name: x.shape for name, x in sample.feeds.items()}
        ).items():
            found.setdefault(symbol, set()).add(size)
    if (varying := [symbol for symbol, sizes in found.items() if len(sizes) > 1]) and not holds_text(data):
        raise InputError(
            f"an accelerator needs fixed sizes, but the samples differ in {varying[0]!r}; give them one shape"
        )
    return {symbol: max(sizes) for symbol, sizes in found.items()}


def split(samples: Samples) -> tuple[Samples, Samples, Samples]:
    """Half to calibrate on, up to a limit. The search and the check share the rest equally."""
    if len(samples) < _LEAST_SAMPLES:
        raise InputError(
            f"there are only {len(samples)} samples; give at least {_LEAST_SAMPLES}, and dozens are better"
        )
    positions = range(len(samples))
    known = positions[:: max(math.ceil(len(samples) / _MOST_CALIBRATED), 2)]
    others = [position for position in positions if position not in known]
    return samples.at(known), samples.at(others[::2]), samples.at(others[1::2])
