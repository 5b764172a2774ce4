"""Keeps every command from writing over what it reads. It finds the files in a command's parameters."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from tensorglass.errors import Error
from tensorglass.files import protecting, require_unprotected

_OUTPUTS = ("output", "second_output", "context_binary")
_MODELS = ("source", "sources", "against")
"""A model may have several files. Any other parameter that names a file is an input too."""
_READ_WHILE_PARSING = "tensorglass.inputs"


def note_input(path: str) -> None:
    """Records a file that an option reads while it is parsed, since its path never reaches the command."""
    click.get_current_context().meta.setdefault(_READ_WHILE_PARSING, []).append(Path(path))


def protect_inputs(command: click.Command) -> None:
    """A named output is refused before any work. One that a command adds beside it is refused when it is written."""
    callback = command.callback
    assert callback

    def run(**parameters: Any) -> Any:
        given = {name: _strings(value) for name, value in parameters.items()}
        if not (outputs := [output for name in _OUTPUTS for output in given.pop(name, ())]):
            return callback(**parameters)
        if command.name == "convert" and _is_in_place(parameters["source"], parameters["output"]):
            del given["source"]
        # An observed script may write to what its arguments name, so only our own outputs are kept off those.
        arguments = map(Path, given.pop("args", ()))
        with protecting(_inputs(given)):
            with protecting(arguments):
                for output in outputs:
                    require_unprotected(output)
            return callback(**parameters)

    command.callback = run


def _is_in_place(source: str, output: str) -> bool:
    with suppress(OSError, ValueError):
        return os.path.samefile(source, output) and Path(source).suffix.lower() == Path(output).suffix.lower()
    return False


def _inputs(parameters: Mapping[str, list[str]]) -> Iterator[Path]:
    from tensorglass.sources.model_files import model_files

    yield from click.get_current_context().meta.get(_READ_WHILE_PARSING, ())
    for name, texts in parameters.items():
        for text in texts:
            yield from (
                model_files(text) if name in _MODELS else _samples(Path(text)) if name == "data" else [Path(text)]
            )


def _samples(folder: Path) -> list[Path]:
    """Only the samples are protected, since another file in the folder might be an earlier output."""
    from tensorglass.samples.datasets import sample_files

    with suppress(Error, ValueError):  # the command reports it
        return sample_files(folder)
    return []


def _strings(value: object) -> list[str]:
    """The strings in a parameter's value. An open file stands for its name."""
    if isinstance(value, dict | tuple):
        return [text for item in (value.values() if isinstance(value, dict) else value) for text in _strings(item)]
    text = getattr(value, "name", value)
    return [text] if isinstance(text, str) and text else []
