"""The files that a model consists of, found without reading it into a graph."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from pathlib import Path

from tensorglass.errors import ModelError
from tensorglass.files import files_at
from tensorglass.sources.converting import CONVERTERS, source_files
from tensorglass.sources.external_weights import weight_names
from tensorglass.sources.locating import find_model, split_part
from tensorglass.sources.recognition import format_of


def model_files(source: str | os.PathLike[str]) -> list[Path]:
    """The main file, its weight files, and all else in its folder if it is one.

    What is wrong with the model is left for its reader to report.
    """
    file, _ = split_part(source)
    found = files_at(Path(file))
    with suppress(ModelError, OSError, ValueError):
        found.append(main := find_model(file))
        if (format := format_of(main)) in CONVERTERS:
            return found + source_files(main, format)
        found += [main.parent / name for name in _weight_paths(main)]
    return found


def without_links(main: Path, scratch: Path) -> Path:
    """The model as plain files side by side, which are put in `scratch` if they are not so already.

    Other engines refuse weights that a link takes out of the model's folder, as in a hub's cache.
    """
    weights, folder = _weight_paths(main), main.parent.resolve()
    names = {Path(main.name), *weights}
    if not weights or all((folder / name).resolve() == folder / name for name in names):
        return main
    for name in names:
        # A name that leaves the folder or names nothing is left for the engine to report.
        if not name.is_absolute() and ".." not in name.parts and (source := (folder / name).resolve()).is_file():
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(source, scratch / name)
            except OSError:  # it is on another file system
                shutil.copyfile(source, scratch / name)
    return scratch / main.name


def _weight_paths(main: Path) -> set[Path]:
    return {Path(name.replace("\\", "/")) for name in weight_names(main)}
