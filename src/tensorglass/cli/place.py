"""tensorglass place"""

from __future__ import annotations

import gc
from typing import IO, Any

import click

from tensorglass.cli import options
from tensorglass.cli.terminal import CHECK_FAILED, show, show_json, warn
from tensorglass.collector import collector_paused


@click.command()
@click.argument("source", metavar="[MODEL]", required=False)
@click.option("--target", metavar="NAME", help="coreml, qnn, or your own as module:Class.")
@options.target_options
@click.option("--confirm/--no-confirm", default=None, help="Ask the real provider. The default is to, if it is there.")
@click.option(
    "--log",
    type=click.File("rb"),
    metavar="FILE",
    help="A log to compare with the prediction, or with no model to explain.",
)
@click.option("--fix", is_flag=True, help="Write a repaired model to -o.")
@click.option("-o", "--output", metavar="F.onnx", help="Where the repaired model goes.")
@click.option("--context-binary", metavar="OUT", help="qnn: compile for the chip, with no device attached.")
@click.option("--nodes", "list_nodes", is_flag=True, help="List every refused node and every partition.")
@options.inputs
@options.pins
@options.as_json
def place(
    source: str | None,
    log: IO[bytes] | None,
    fix: bool,
    output: str | None,
    list_nodes: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Say what an accelerator takes, why not the rest, and repair that."""
    if source is None and log is not None:
        _explain(log, list_nodes, as_json, {"fix": fix, "output": output, **settings})
        return
    if source is None or settings["target"] is None:
        raise click.UsageError("give a MODEL and --target NAME, or --log FILE alone")
    if fix != (output is not None):
        raise click.UsageError("--fix and -o F.onnx go together")
    # Imports are most of this command's time. They make no garbage, so the collector need never scan their objects.
    with collector_paused():
        from tensorglass.cli.place_text import describe
        from tensorglass.targets.placement import place

        gc.freeze()

    settings["inputs"] = settings["inputs"] or None
    result = place(source, log=log.read() if log else None, fix=output, **settings)
    if as_json:
        show_json({"model": source, **result.to_json()})
    else:
        show(*describe(source, result, list_nodes))
    for failure in dict.fromkeys(side.provider_error for side in (result.before, result) if side):
        if failure:
            warn(f"warning: {failure}")
    if settings["context_binary"] is not None and result.context_binary is None:
        click.get_current_context().exit(CHECK_FAILED)


def _explain(log: IO[bytes], in_full: bool, as_json: bool, others: dict[str, Any]) -> None:
    from tensorglass.cli.place_text import describe_log
    from tensorglass.targets.logs.summary import explain_log

    # The log says which provider wrote it, so a target does no harm.
    if any(value for name, value in others.items() if name != "target"):
        raise click.UsageError("with no MODEL, --log takes only --nodes and --json")
    summary = explain_log(log.read())
    if as_json:
        show_json(summary.to_json())
    else:
        show(*describe_log(summary, in_full))
