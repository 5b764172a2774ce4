"""tensorglass bench"""

from __future__ import annotations

from typing import Any

import click

from tensorglass.cli import options
from tensorglass.cli.bench_tables import gate_table, model_blocks, notes
from tensorglass.cli.terminal import BAD_INPUT, CHECK_FAILED, progress_bar, show, show_json, warn


@click.command()
@click.argument("sources", metavar="MODEL...", nargs=-1, required=True)
@click.option(
    "--vs", metavar="ENGINE", multiple=True, help="Race onnxruntime, openvino, tract, litert or torch. Repeatable."
)
@click.option("--engine", metavar="ENGINE", default="tensorglass", help="Test this engine in place of tensorglass.")
@click.option("--profile", is_flag=True, help="Time each layer, against the machine's measured limits.")
@click.option("--baseline", metavar="F.json", help="Compare with an earlier --json, and exit 1 on a regression.")
@click.option("--max-error", type=float, metavar="E", help="Also exit 1 if outputs are this far from the baseline's.")
@click.option("--rounds", type=click.IntRange(min=1), metavar="N", default=6, help="The least number of rounds.")
@options.inputs
@options.pins
@options.device
@options.tune
@options.threads
@options.as_json
def bench(sources: tuple[str, ...], vs: tuple[str, ...], baseline: str | None, as_json: bool, **settings: Any) -> None:
    """Measure latency: beside other engines, by layer, or against a baseline."""
    from tensorglass import bench as timing

    peers = [name for names in vs for name in names.split(",")]
    with progress_bar() as progress:
        report = timing.bench(sources, peers, baseline=baseline, progress=progress, **settings)

    for note in notes(report):
        warn(note)
    if as_json:
        show_json(report.to_json())
    elif report.verdicts is not None:
        show(gate_table(report), *(block for m in report.models if m.profile for block in model_blocks(m)))
    elif len(report.models) > 1 or report.passed:
        show(*(block for model in report.models for block in model_blocks(model)))
    if not report.passed:
        click.get_current_context().exit(BAD_INPUT if baseline is None else CHECK_FAILED)
