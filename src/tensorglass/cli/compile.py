"""tensorglass compile"""

from __future__ import annotations

import os
from pathlib import PurePath
from typing import Any

import click

import tensorglass as tg
from tensorglass.cli import options
from tensorglass.cli.terminal import progress_bar, show, show_json, warn
from tensorglass.cli.text import quantity

_WRITERS = {".tglass": "compile_artefact", ".o": "compile_object"}


@click.command()
@click.argument("source", metavar="MODEL")
@click.option("-o", "--output", required=True, metavar="OUT", help="What to write: a .tglass artefact, or an .o for C.")
@click.option("--cpu", metavar="NAME", help="The processor, such as znver3 or apple-m1. By default, this machine's.")
@options.pins
@options.threads
@options.as_json
def compile(
    source: str,
    output: str,
    cpu: str | None,
    shapes: options.Shapes,
    dims: dict[str, int],
    values: dict[str, Any],
    threads: int | None,
    as_json: bool,
) -> None:
    """Write an artefact, or an object file and its C header."""
    if (writer := _WRITERS.get(PurePath(output).suffix.lower())) is None:
        raise tg.InputError(f"can't write {output}; give the output a name that ends in .tglass or .o")
    with progress_bar() as progress:
        result = getattr(tg, writer)(
            source, output, cpu=cpu, shapes=shapes, dims=dims, values=values, threads=threads, progress=progress
        )
    if result.to_json().get("programs") == 0:
        warn("note: the model's structure depends on its inputs, so it compiles when first run; pin them to avoid that")
    if as_json:
        show_json(result.to_json())
    else:
        show("\n".join(f"wrote {file}: {quantity(os.path.getsize(file), 'B')}" for file in result.files))
