"""tensorglass convert"""

from __future__ import annotations

from typing import Any

import click

from tensorglass.cli import options
from tensorglass.cli.terminal import show, show_json
from tensorglass.cli.text import quantity, table


@click.command()
@click.argument("source", metavar="MODEL")
@click.option("-o", "--output", required=True, metavar="OUT", help="What to write: an .onnx, .mlpackage or .mil.")
@click.option("--precision", metavar="float16|float32", help="For Core ML. By default, each layer keeps its own.")
@click.option("--max-size", type=int, metavar="N", help="For Core ML, the bound of symbolic sizes. By default, 16384.")
@options.pins
@options.as_json
def convert(source: str, as_json: bool, **settings: Any) -> None:
    """Write the simplified model as standard ONNX or as Core ML."""
    from tensorglass.conversion import converter

    result = converter.convert(source, **settings)
    if as_json:
        show_json({"model": source, **result.to_json()})
        return
    sides = (result.source_ops, result.ops)
    rows = [(name, *(counts.get(name, 0) for counts in sides)) for name in result.source_ops | result.ops]
    opset = f"opset {result.opset}" if result.format == "onnx" else f"for iOS {result.opset} or later"
    show(
        table(["op", ">before", ">after"], [*rows, ("total", *(sum(counts.values()) for counts in sides))]),
        "\n".join([*(f"renamed {old!r} to {new!r}" for old, new in result.renamed.items()), *result.notes]),
        f"wrote {' and '.join(result.files)}: {quantity(result.file_bytes, 'B')}, {opset}",
    )
