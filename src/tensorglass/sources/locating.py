"""Finds the file that a model's source names, on disk or on the Hugging Face hub."""

from __future__ import annotations

import os
import stat
from pathlib import Path

from tensorglass.errors import ModelError, naming_model
from tensorglass.sources.checkpoints import CONFIG
from tensorglass.sources.converting import CONVERTERS, converted
from tensorglass.sources.hub import CORE_ML_FOLDERS, SAVED_MODEL, locate_on_hub
from tensorglass.sources.recognition import format_of

_WITH_FUNCTIONS = ("coreml", "tflite")


def split_function(source: str | os.PathLike[str]) -> tuple[str | os.PathLike[str], str | None]:
    """`m.mlpackage#decode` names one function of a Core ML model, and `m.tflite#encode` one signature."""
    whole, part = split_part(source)
    if part:
        path = find_model(whole)
        with naming_model(os.fspath(source)):
            if format_of(path) in _WITH_FUNCTIONS:
                return whole, part
    return source, None


def split_part(source: str | os.PathLike[str]) -> tuple[str | os.PathLike[str], str | None]:
    """`t5#encoder` names a part of a checkpoint, and `saved#encode` a signature of a SavedModel."""
    whole, _, part = os.fspath(source).rpartition("#")
    is_model = _is_on_hub(source) or (os.path.lexists(whole) and not os.path.lexists(source))
    return (whole, part) if whole and part and is_model else (source, None)


def locate(source: str | os.PathLike[str]) -> Path:
    """The file that a reader takes for a path or an `hf:` source. It is downloaded and converted if need be."""
    whole, part = split_part(source)
    path, label = find_model(whole), os.fspath(source)
    with naming_model(label):
        if (format := format_of(path)) in CONVERTERS:
            return converted(path, format, part, label)
        if part:
            raise ModelError(f"a model of this kind has no parts; leave out #{part}")
    return path


def find_model(source: str | os.PathLike[str]) -> Path:
    """The model's main file, as the user has it. For a folder, that is the one with its program or configuration.

    Symbolic links are not resolved: in the hub's cache, only the link has the model's weight files beside it.
    """
    path = locate_on_hub(str(source)) if _is_on_hub(source) else Path(source)
    if os.path.isdir(path) and _is_core_ml(path):
        from tensorglass.formats.coreml.package import main_file

        path = main_file(path)
    elif os.path.isdir(path):
        path = next(filter(os.path.isfile, (path / SAVED_MODEL, path / CONFIG)), path)
    return readable(path)


def _is_on_hub(source: object) -> bool:
    return isinstance(source, str) and source.startswith("hf:")


def _is_core_ml(folder: Path) -> bool:
    marks = (folder / name for name in ("Manifest.json", "model.mil"))
    return folder.suffix.lower() in CORE_ML_FOLDERS or any(map(os.path.isfile, marks))


def readable(path: Path) -> Path:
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
