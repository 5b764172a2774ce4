"""tensorglass place"""

from __future__ import annotations

from typing import IO, Any

import click

from tensorglass.cli import options
from tensorglass.cli.terminal import CHECK_FAILED, show, show_json, warn


@click.command()
@click.argument("source", metavar="MODEL")
@click.option("--target", metavar="NAME", required=True, help="coreml, qnn, or your own as module:Class.")
@click.option("--soc", metavar="NAME", help="qnn: the chip, such as SM8650.")
@click.option("--model-format", "--format", metavar="NAME", help="coreml: NeuralNetwork (the default) or MLProgram.")
@click.option("--ort-version", metavar="X.Y", help="coreml: the ONNX Runtime whose rules apply.")
@click.option("--static-shapes", is_flag=True, default=None, help="coreml: as with RequireStaticInputShapes=1.")
@click.option("--confirm/--no-confirm", default=None, help="Ask the real provider. The default is to, if it is there.")
@click.option(
    "--log", type=click.File("rb"), metavar="FILE", help="An ONNX Runtime log to hold the prediction against."
)
@click.option("--fix", is_flag=True, help="Write a repaired model to -o.")
@click.option("-o", "--output", metavar="F.onnx", help="Where the repaired model goes.")
@click.option("--context-binary", metavar="OUT", help="qnn: compile for the chip, with no device attached.")
@click.option("--nodes", "list_nodes", is_flag=True, help="List every refused node and every partition.")
@options.pins
@options.as_json
def place(
    source: str, log: IO[bytes] | None, fix: bool, output: str | None, list_nodes: bool, as_json: bool, **settings: Any
) -> None:
    """Say what an accelerator takes, why not the rest, and repair that."""
    if fix != (output is not None):
        raise click.UsageError("--fix and -o F.onnx go together")
    from tensorglass.cli.place_text import describe
    from tensorglass.targets.placement import place

    result = place(source, log=_decoded(log.read()) if log else None, fix=output, **settings)
    if as_json:
        show_json({"model": source, **result.to_json()})
    else:
        show(*describe(source, result, list_nodes))
    for failure in dict.fromkeys(side.provider_error for side in (result.before, result) if side):
        if failure:
            warn(f"warning: {failure}")
    if settings["context_binary"] is not None and result.context_binary is None:
        click.get_current_context().exit(CHECK_FAILED)


def _decoded(log: bytes) -> str:
    """PowerShell redirects to UTF-16."""
    return log.decode("utf-16" if log.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8", errors="replace")
