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


@click.command()
@click.argument("source", metavar="MODEL")
@click.option("-o", "--output", required=True, metavar="OUT", help="What to write: a .tglass artefact, or an .o for C.")
@click.option("--cpu", metavar="NAME", help="The processor, such as znver3 or apple-a15. By default, this machine's.")
@click.option("--system", metavar="NAME", help="For an .o: linux, macos, windows, android, ios or ios-simulator.")
@click.option("--arch", multiple=True, metavar="NAME", help="A GPU's architecture, such as sm_90. May be repeated.")
@options.pins
@options.device
@options.tune
@options.threads
@options.as_json
def compile(source: str, output: str, device: str, arch: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Write an artefact, or an object file and its C header."""
    if (suffix := PurePath(output).suffix.lower()) not in (".tglass", ".o", ".obj"):
        raise tg.InputError(f"can't write {output}; give the output a name that ends in .tglass or .o")
    if suffix == ".tglass":
        if settings.pop("system") is not None:
            raise tg.InputError("an artefact runs on every system; leave out --system, or write an object file (.o)")
        settings |= {"device": device, "arch": arch}
    elif settings.pop("tune") or device != "cpu" or arch:
        raise tg.InputError("an object file runs on a CPU; for a GPU, give the output a name that ends in .tglass")
    write = tg.compile_artefact if suffix == ".tglass" else tg.compile_object
    with progress_bar() as progress:
        result = write(source, output, progress=progress, **settings)
    if result.to_json().get("programs") == 0:
        warn("note: the model's structure depends on its inputs, so it compiles when first run; pin them to avoid that")
    if as_json:
        show_json(result.to_json())
    else:
        show("\n".join(f"wrote {file}: {quantity(os.path.getsize(file), 'B')}" for file in result.files))
