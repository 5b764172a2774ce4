"""Checks an output's path before the work that produces the output, which may take minutes."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tensorglass.errors import InputError
from tensorglass.files import protecting, require_unprotected
from tensorglass.sources.model_files import model_files


def check_destination(wish: object, *, may_be_folder: bool = False) -> Path:
    if not isinstance(wish, str | os.PathLike) or "\0" in str(wish):
        raise InputError(f"what is to be written must be named by a path, not by {wish!r}")
    path = Path(wish)
    if os.path.isdir(path) and not may_be_folder:
        raise InputError(f"{path} is a folder; name the file to write")
    if not os.path.isdir(path.parent):
        raise InputError(f"{path} can't be written: there is no folder {path.parent}")
    require_unprotected(path)
    return path


def check_model_destination(wish: object, what: str, source: object) -> Path:
    """Checks the path for an ONNX model that is derived from `source`, and must not overwrite any of its files."""
    path = check_destination(wish)
    if path.suffix.lower() != ".onnx":
        raise InputError(f"{what} is written as ONNX; give it a name that ends in .onnx, not {path}")
    if isinstance(source, str | os.PathLike) and os.path.exists(path):
        with suppress(OSError, ValueError):
            if path.samefile(source):
                raise InputError(f"{path} is the model itself; give {what} another name")
        with protecting(model_files(source)):
            require_unprotected(path)
    return path


@contextmanager
def naming_output(path: str | os.PathLike[str]) -> Iterator[None]:
    """An `OSError` from the block becomes an error that tells the user which output could not be written."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{os.fspath(path)} can't be written: {error.strerror}") from None
