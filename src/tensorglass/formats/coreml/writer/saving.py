"""Saves a program atomically. Both functions raise OSError if a file can't be written."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tensorglass.errors import InputError
from tensorglass.files import atomic_write, replace_folder
from tensorglass.formats.coreml.writer.model import Written
from tensorglass.formats.coreml.writer.specification import fill_model
from tensorglass.formats.coreml.writer.text import lines_of
from tensorglass.formats.coreml.writer.weights import WeightFile


def save_text(written: Written, path: Path) -> list[Path]:
    """Returns the files written. The weights are named after the text, so that programs can share a folder."""
    stored = path.parent / "weights" / f"{path.name}.bin"
    with atomic_write(path) as file, _folder(stored.parent), atomic_write(stored) as data:
        weights = WeightFile(data, stored.name)
        file.writelines(f"{line}\n".encode(errors="surrogateescape") for line in lines_of(written, weights))
        weights.finish()
        # Syncing first narrows the gap between the two renames, in which a crash pairs old text with new weights.
        file.flush()
        os.fsync(file.fileno())
    return [path, stored]


def save_package(written: Written, path: Path, coremltools: Any, metadata: dict[str, Any]) -> list[Path]:
    target = path.resolve()
    if target.exists() and not (target / "Manifest.json").is_file() and (target.is_file() or any(target.iterdir())):
        raise InputError(f"{path} exists and is not a Core ML package; remove it, or choose another name")
    with tempfile.TemporaryDirectory(".partial", ".", target.parent) as name:
        staging, model = Path(name), coremltools.proto.Model_pb2.Model()
        (staging / "weights").mkdir()
        with open(staging / "weights" / "weight.bin", "wb") as data:
            weights = WeightFile(data, "weight.bin")
            fill_model(model, written, weights, metadata)
            weights.finish()
        new = staging / "new.mlpackage"
        try:
            coremltools.utils.save_spec(model, str(new), weights_dir=str(staging / "weights"))
        except RuntimeError as error:  # this is how its native code reports a full disk
            raise InputError(f"{path} can't be written: {error}") from None
        replace_folder(target, new)
    return [path]


@contextmanager
def _folder(path: Path) -> Iterator[None]:
    is_new = not path.exists()
    try:
        path.mkdir(exist_ok=True)
        yield
    except BaseException:
        if is_new:
            with suppress(OSError):
                path.rmdir()
        raise
