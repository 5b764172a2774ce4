"""The options of an accuracy budget, and scores as text."""

from __future__ import annotations

import runpy
from typing import TYPE_CHECKING, Any

import click

from tensorglass.cli.guard import note_input
from tensorglass.cli.options import together
from tensorglass.quantize.schemes import METRICS

if TYPE_CHECKING:
    from tensorglass.quantize.results import Score

_SHARES = ("agreement", "top-1")


def _metric(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    path, _, name = (text or "").rpartition(":")
    if not path.endswith(".py"):
        return text
    note_input(path)
    try:
        function = runpy.run_path(path).get(name)
    except Exception as error:  # it is the user's own program
        raise click.BadParameter(f"{path} can't be run: {error!r}") from None
    if not callable(function):
        raise click.BadParameter(f"{path} has no function {name!r}")
    return function


budget_options = together(
    click.option("--max-error", type=float, metavar="E", help="The budget, as the outputs' relative error."),
    click.option("--metric", metavar="NAME", callback=_metric, help=f"{', '.join(METRICS)}, or FILE.py:FUNCTION."),
    click.option("--max-drop", type=float, metavar="X", help="The budget, as the most by which the metric gets worse."),
)


def drop_text(score: Score) -> str:
    style = ".1%" if score.metric in (*_SHARES, "perplexity") else ".3g"
    return f"{score.drop:{style}} ({score.interval[0]:{style}} to {score.interval[1]:{style}})"


def describe_score(score: Score) -> str:
    samples = f"on {score.samples} held-out sample{'s' * (score.samples != 1)}, with a 95% interval"
    if score.baseline is None:
        return f"{score.metric} {drop_text(score)} {samples}"
    style = ".1%" if score.metric in _SHARES else ".5g"
    return f"{score.metric} {score.value:{style}}, from {score.baseline:{style}}: worse by {drop_text(score)} {samples}"
