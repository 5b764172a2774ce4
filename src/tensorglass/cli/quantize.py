"""tensorglass quantize"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from tensorglass.cli import options
from tensorglass.cli.data_options import data_options, labels
from tensorglass.cli.scores import budget_options, describe_score
from tensorglass.cli.terminal import CHECK_FAILED, progress_bar, show, show_json, warn
from tensorglass.cli.text import milliseconds, quantity, table
from tensorglass.quantize.schemes import METHODS, SCHEMES, TARGETS

if TYPE_CHECKING:
    from tensorglass.quantize.results import Figures, Quantization


def _choice(name: str, choices: tuple[str, ...], help: str) -> Callable[[options.Command], options.Command]:
    return click.option(name, type=click.Choice(choices), default=choices[0], show_default=True, help=help)


@click.command()
@click.argument("source", metavar="MODEL")
@click.option("-o", "--output", metavar="F.onnx", required=True, help="The file to write.")
@data_options
@labels
@_choice("--scheme", tuple(SCHEMES), "What is made narrow.")
@_choice("--method", METHODS, "How each activation's range is chosen.")
@_choice("--target", TARGETS, "With qnn, every tensor is quantized, as Qualcomm's HTP needs.")
@budget_options
@click.option("--bias-correction/--no-bias-correction", default=True, help="Cancel the weights' mean rounding error.")
@click.option("--equalize/--no-equalize", default=True, help="Move outliers from activations into weights.")
@click.option("--gptq/--no-gptq", default=True, help="Round weights so that each layer's output changes least.")
@options.pins
@options.threads
@options.as_json
def quantize(source: str, as_json: bool, **settings: Any) -> None:
    """Quantize a model, and measure what that costs and gains."""
    from tensorglass.quantize.quantizer import quantize_model

    with progress_bar() as progress:
        result = quantize_model(source, progress=progress, **settings)
    if as_json:
        show_json({"model": source, **result.to_json()})
    else:
        show(_ranking(result), _figures(result), _summary(result))
    for warning in result.warnings:
        warn(f"warning: {warning}")
    if result.budget_met is False:
        budget = settings["max_drop"] if result.max_error is None else result.max_error
        warn(f"the error budget of {budget:g} can't be met, so nothing was written; try a wider scheme")
        click.get_current_context().exit(CHECK_FAILED)


def _ranking(result: Quantization) -> str:
    rows = [
        (layer.name, f"{layer.error:.3g}", result.scheme if layer.quantized else "float")
        for layer in result.layers
        if layer.error is not None
    ]
    return table(["layer", ">error alone", "runs in"], rows) if rows else ""


def _figures(result: Quantization) -> str:
    sides = result.before, result.after
    rows = [
        ("size", *(quantity(side.file_bytes, "B") if side.file_bytes else "" for side in sides)),
        ("time", *(f"{milliseconds(side.seconds)} ms" for side in sides)),
        ("error", "", f"{result.error:.3g}"),
    ]
    if result.before.top1 is not None:
        rows.append(("top-1", *map(_accuracy, sides)))
    return table(["", ">before", ">after"], rows)


def _accuracy(side: Figures) -> str:
    low, high = side.top1_interval or (0, 1)
    return f"{side.top1:.1%} ({low:.1%} to {high:.1%})"


def _summary(result: Quantization) -> str:
    count = sum(layer.quantized for layer in result.layers)
    line = (
        f"{count} of {len(result.layers)} layers in {result.scheme}; samples: {result.calibration_samples} calibrated "
        f"on, {result.held_out_samples} held out; threads: {result.threads}"
    )
    return "\n".join(
        [*map(describe_score, result.scores), line, *([f"wrote {result.output}"] if result.output else [])]
    )
