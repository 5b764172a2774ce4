"""Finds the model in a .mlpackage or .mlmodelc folder."""

from __future__ import annotations

import json
from pathlib import Path, PureWindowsPath

from tensorglass.errors import ModelError, UnsupportedError

CONVERT_AGAIN = "convert the original model again with coremltools, passing convert_to='mlprogram'"


def main_file(folder: Path) -> Path:
    if (folder / "Manifest.json").is_file():
        return _root_model(folder)
    if (folder / "model.mil").is_file():
        return folder / "model.mil"
    if (folder / "model.espresso.net").exists():
        raise UnsupportedError(f"it is a compiled NeuralNetwork, the format before ML Programs; {CONVERT_AGAIN}")
    if (folder / "model0").is_dir():
        raise UnsupportedError("it is a pipeline of models; give the folder of one of them, such as model0")
    raise ModelError("it holds neither Manifest.json nor model.mil, so it is not a whole Core ML model")


def _root_model(folder: Path) -> Path:
    try:
        manifest = json.loads((folder / "Manifest.json").read_bytes())
        location = manifest["itemInfoEntries"][manifest["rootModelIdentifier"]]["path"]
        spelled = PureWindowsPath(location)
    except OSError as error:
        raise ModelError(f"its Manifest.json can't be read: {error.strerror}") from None
    except (ValueError, LookupError, TypeError, RecursionError):
        raise ModelError("its Manifest.json is damaged, and names no model; copy the package again") from None
    if spelled.anchor or ".." in spelled.parts:
        raise ModelError(f"its Manifest.json names {location!r}, which must be a relative path inside the package")
    path = folder.joinpath("Data", *spelled.parts)
    try:
        if path.is_file():
            return path
    except OSError as error:
        raise ModelError(f"its Manifest.json names {location!r}, which can't be read: {error.strerror}") from None
    raise ModelError(f"its Manifest.json names {location!r}, which is missing; copy the package again")
