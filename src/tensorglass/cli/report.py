"""tensorglass report"""

from __future__ import annotations

from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from tensorglass.cli import options
from tensorglass.cli.data_options import data_options, labels
from tensorglass.cli.terminal import progress_bar, show, show_json, warn
from tensorglass.cli.text import printable, table
from tensorglass.quantize.schemes import METHODS, SCHEMES

if TYPE_CHECKING:
    from tensorglass.reporting.archive import Ranked
    from tensorglass.reporting.report import Report

_FOR_SAVED_REPORTS = ("sources", "output", "second_output", "as_json")


@click.command()
@click.argument("sources", metavar="MODEL | REPORT [REPORT]", nargs=-1, required=True)
@click.option("-o", "--output", metavar="F.html|F.json", help="Write the page, or the archive.")
@click.option("--archive", "second_output", metavar="F.json", help="Write the archive too.")
@data_options
@labels
@options.inputs
@click.option("--quantize", is_flag=True, help="Quantize the model, and record those stages too.")
@click.option("--scheme", type=click.Choice(tuple(SCHEMES)), help="Quantize in this scheme. The default is int8.")
@click.option("--method", type=click.Choice(METHODS), default=METHODS[0], help="How ranges are chosen.")
@click.option("--against", metavar="OTHER", help="Take another model as the reference.")
@click.option("--target", metavar="NAME", help="Show what this accelerator takes, as `place` does.")
@options.target_options
@options.pins
@options.device
@options.threads
@options.as_json
def report(
    sources: tuple[str, ...], output: str | None, second_output: str | None, as_json: bool, **settings: Any
) -> None:
    """Show every stage of a model in one page.

    Given a saved report, draw it again. Given two, compare them.
    """
    from tensorglass.reporting.report import SUFFIXES, Report, check_output

    outputs = [path for path in (output, second_output) if path is not None]
    for path in outputs:
        check_output(path)
    are_saved = all(PurePath(source).suffix.lower() in SUFFIXES for source in sources)
    if len(sources) > 1 + are_saved:
        raise click.UsageError("give one model, or one or two saved reports; to compare two models, use --against")
    if are_saved:
        _refuse_model_options()
        result, *later = map(Report.load, sources)
        result = result.compare(later[0]) if later else result
    else:
        result = _measure(sources[0], **settings)
    for path in outputs:
        result.save(path)
    _show(result, outputs, as_json)


def _measure(source: str, quantize: bool, scheme: str | None, **settings: Any) -> Report:
    from tensorglass.reporting.report import report

    settings["target_options"] = {name: settings.pop(name) for name in options.TARGET_OPTIONS}
    with progress_bar() as progress:
        return report(source, quantize=scheme or quantize, progress=progress, **settings)


def _refuse_model_options() -> None:
    context = click.get_current_context()
    for parameter in context.command.params:
        is_given = context.get_parameter_source(parameter.name or "") is ParameterSource.COMMANDLINE
        if is_given and parameter.name not in _FOR_SAVED_REPORTS:
            raise click.UsageError(f"{parameter.opts[-1]} applies to a model, and not to a saved report")


def _show(result: Report, written: list[str], as_json: bool) -> None:
    from tensorglass.reporting.modules import titles_of
    from tensorglass.reporting.summary import format_cell

    summary, layers, titles = result.summary, result.archive.layers, titles_of(result.archive.layers)

    def ranking(heading: str, entries: list[Ranked]) -> str:
        rows = [
            (titles[main], layers[main].op_type, format_cell(entry.value, entry.unit), entry.note)
            for entry in entries
            for main in entry.layers[:1]
        ]
        return table(["layer", "op", f">{heading}", ""], rows) if rows else ""

    if as_json:
        show_json({**result.summary_json(), "files": written})
    else:
        change = "growth in " if result.archive.runs else ""
        facts = [(fact.name, format_cell(fact.value, fact.unit), fact.note) for fact in summary.facts]
        show(
            printable(summary.verdict),
            table(["figure", ">value", ""], facts) if facts else "",
            ranking(f"{change * summary.errors_are_changes}added error", summary.errors),
            ranking(f"{change}time", summary.slowest),
            printable(summary.advice),
            "\n".join(f"wrote {path}" for path in written),
        )
    if summary.disturbance:
        warn(f"warning: the timing was disturbed: {printable(summary.disturbance)}")
    for note in summary.notes:
        warn(f"note: {printable(note)}")
