"""tensorglass observe"""

from __future__ import annotations

from typing import Any

import click

from tensorglass.cli.data_options import data_options, labels
from tensorglass.cli.terminal import progress_bar, warn


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-o", "--output", metavar="F.html", default="report.html", show_default=True, help="The page to write.")
@click.option(
    "--archive",
    "second_output",
    metavar="F.json",
    help="Also write the archive, from which the page can be drawn again.",
)
@data_options
@labels
@click.option(
    "--samples",
    type=click.IntRange(min=1),
    default=10,
    show_default=True,
    help="How many calibration inputs to keep, and how many samples to compare layers on.",
)
@click.argument("script", metavar="SCRIPT.py")
@click.argument("args", metavar="[ARG]...", nargs=-1, type=click.UNPROCESSED)
def observe(script: str, args: tuple[str, ...], output: str, second_output: str | None, **settings: Any) -> None:
    """Run an export script, and report on each of its stages.

    All that follows SCRIPT.py is the script's. So are standard output and the exit status.
    """
    from tensorglass.observe.observer import observe_script

    with progress_bar() as progress:
        report, status = observe_script(script, args, output, archive=second_output, progress=progress, **settings)
    summary, stages = report.summary, report.archive.stages
    if stages:
        warn(f"stages: {', '.join(stage.name for stage in stages)}")
    for line in filter(None, [summary.verdict, summary.advice, *summary.notes]):
        warn(line)
    warn(f"wrote {' and '.join(filter(None, [output, second_output]))}")
    click.get_current_context().exit(status)
