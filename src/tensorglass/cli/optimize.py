"""tensorglass optimize"""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

import click

from tensorglass.cli import options
from tensorglass.cli.data_options import data_options, labels
from tensorglass.cli.scores import budget_options, describe_score, drop_text
from tensorglass.cli.terminal import CHECK_FAILED, INTERRUPTED, progress_bar, show, show_json, warn
from tensorglass.cli.text import milliseconds, quantity, table

if TYPE_CHECKING:
    from tensorglass.optimization.results import Optimization, Step


@click.command()
@click.argument("source", metavar="MODEL")
@click.option("-o", "--output", metavar="F", required=True, help="An .onnx, .tglass, .mlpackage or, for qnn, .bin.")
@data_options
@labels
@budget_options
@click.option("--target", metavar="NAME", help="cpu (the default), cuda, qnn or coreml.")
@click.option("--goal", type=click.Choice(["speed", "size"]), default="speed", show_default=True, help="What to gain.")
@click.option("--time-limit", type=float, metavar="SECONDS", help="Then write the best so far.")
@click.option("--recipe", metavar="F.json", help="Apply these choices instead of searching.")
@click.option("--report", "second_output", metavar="F.html", help="Draw the candidates' time against their error.")
@click.option("--soc", metavar="NAME", help="qnn: the chip, such as SM8650.")
@click.option("--arch", multiple=True, metavar="NAME", help="cuda: the GPU of a .tglass file. May be repeated.")
@options.pins
@options.threads
@options.as_json
def optimize(source: str, second_output: str | None, as_json: bool, **settings: Any) -> None:
    """Find the fastest or smallest form of a model that keeps within an accuracy budget."""
    from tensorglass.optimization import optimizer

    with progress_bar() as progress:
        result = optimizer.optimize(source, report=second_output, progress=progress, **settings)
    if as_json:
        show_json({"model": source, **result.to_json()})
    else:
        show(_steps(result), _figures(result), _summary(result))
    for note in result.notes:
        warn(f"note: {note}")
    for warning in result.warnings:
        warn(f"warning: {warning}")
    if result.budget_met is False:
        warn(f"the budget of {result.max_drop:g} is not met, so the model was not written")
    if result.budget_met is False or result.stopped_by == "interrupt":
        click.get_current_context().exit(CHECK_FAILED if result.budget_met is False else INTERRUPTED)


def _steps(result: Optimization) -> str:
    rows = [
        (
            step.name,
            f"{milliseconds(step.seconds)} ms",
            f"{result.before.seconds / step.seconds:.2f}",
            quantity(step.weight_bytes, "B"),
            drop_text(step.score),
            _verdict(step, result.max_drop or 0),
        )
        for step in result.steps
    ]
    loss = "error" if result.score.metric == "error" else "drop"
    header = ["candidate", f">{'estimated ' * result.is_estimate}time", ">speed-up", ">weights"]
    return table([*header, f">{loss} on {result.samples['search']} samples", "budget"], rows)


def _verdict(step: Step, budget: float) -> str:
    if step.chosen or step.within_budget:
        return "chosen" if step.chosen else "within"
    return "over" if step.score.drop > budget else "too close"


def _figures(result: Optimization) -> str:
    sides = result.before, result.after
    rows = [
        ("size", *(quantity(side.file_bytes, "B") if side.file_bytes else "" for side in sides)),
        (f"{'estimated ' * result.is_estimate}time", *(f"{milliseconds(side.seconds)} ms" for side in sides)),
    ]
    return table(["", ">before", ">after"], rows)


def _summary(result: Optimization) -> str:
    forms = Counter(layer.form for layer in result.layers).most_common()
    lines = [describe_score(result.score), f"layers: {', '.join(f'{count} in {form}' for form, count in forms)}"]
    if result.is_estimate:
        lines.append(
            f"the target {result.target} can't be timed here, so times are estimates of the layers with weights"
        )
    if result.stopped_by:
        lines.append(f"the search was stopped by the {result.stopped_by}")
    return "\n".join([*lines, *(f"wrote {file}" for file in result.files)])
