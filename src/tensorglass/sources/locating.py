"""Finds the file that a model's source names, on disk or on the Hugging Face hub."""

from __future__ import annotations

import os
import re
import stat
from pathlib import Path

from tensorglass.errors import ModelError
from tensorglass.sources.hub import (
    CORE_ML_FOLDERS,
    locate_on_hub,
)

_WITH_FUNCTION = re.compile(r"(.+\.(?:mlpackage|mlmodelc|mlmodel|mil|txt|tflite))/?#([^/]+)", re.IGNORECASE)


def split_function(source: str | os.PathLike[str]) -> tuple[str | os.PathLike[str], str | None]:
    """`m.mlpackage#decode` names one function of a Core ML model, and `m.tflite#encode` one signature."""
    match = _WITH_FUNCTION.fullmatch(os.fspath(source))
    return (match[1], match[2]) if match and not os.path.lexists(source) else (source, None)


def locate(source: str | os.PathLike[str]) -> Path:
    """The readable file for a path or for `hf:owner/repo/path/in/repo`, which is downloaded if need be.

    For a Core ML folder, that is the file which holds the program.

    Symbolic links are not resolved: in the hub's cache, only the link has the model's weight files beside it.
    """
    path = locate_on_hub(source) if isinstance(source, str) and source.startswith("hf:") else Path(source)
    if os.path.isdir(path) and _is_core_ml(path):
        from tensorglass.formats.coreml.package import main_file

        path = main_file(path)
    return _readable(path)


def _is_core_ml(folder: Path) -> bool:
    marks = (folder / name for name in ("Manifest.json", "model.mil"))
    return folder.suffix.lower() in CORE_ML_FOLDERS or any(map(os.path.isfile, marks))


def _readable(path: Path) -> Path:
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            raise ModelError(f"{path} is a folder; name the model file inside it")
        if not stat.S_ISREG(mode):
            raise ModelError(f"{path} is not a regular file; save the model to one first")
        path.open("rb").close()
    except (FileNotFoundError, NotADirectoryError):
        raise ModelError(f"{path} does not exist; give a model's path, or hf:owner/repo/path/in/repo") from None
    except OSError as error:
        raise ModelError(f"{path} can't be read: {error.strerror}") from None
    except ValueError:
        raise ModelError(f"{str(path)[:100]!r} is not a valid path") from None
    return path
