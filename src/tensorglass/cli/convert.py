"""tensorglass convert"""

from __future__ import annotations

from typing import Any

import click

from tensorglass.cli import options
from tensorglass.cli.terminal import show, show_json
from tensorglass.cli.text import quantity, table


@click.command()
@click.argument("source", metavar="MODEL")
@click.option("-o", "--output", required=True, metavar="OUT.onnx", help="The file to write.")
@options.pins
@options.as_json
def convert(
    source: str, output: str, shapes: options.Shapes, dims: dict[str, int], values: dict[str, Any], as_json: bool
) -> None:
    """Write the simplified model in standard ONNX operators."""
    from tensorglass.engine import conversion

    result = conversion.convert(source, output, shapes, dims, values)
    if as_json:
        show_json(result.to_json())
        return
    sides = (result.source_ops, result.ops)
    rows = [(name, *(counts.get(name, 0) for counts in sides)) for name in result.source_ops | result.ops]
    show(
        table(["op", ">before", ">after"], [*rows, ("total", *(sum(counts.values()) for counts in sides))]),
        f"wrote {' and '.join(result.files)}: {quantity(result.file_bytes, 'B')}, opset {result.opset}",
    )
