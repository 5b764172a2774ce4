"""Chooses the path of a minimal model, and writes it with its inputs."""

from __future__ import annotations

import itertools
import os
import re
from pathlib import Path

from tensorglass.files import FilePath
from tensorglass.formats.onnx.writer import save_model
from tensorglass.samples.arrays import save_arrays
from tensorglass.sources.output_paths import check_destination, check_model_destination
from tensorglass.verification.cases import CheckedModel
from tensorglass.verification.excerpts import Excerpt
from tensorglass.verification.results import Minimal


def destination(wish: FilePath | bool | None, model: CheckedModel) -> Path | None:
    """True asks for an unused name in the current folder."""
    if wish is None or wish is False:
        return None
    if wish is True:
        stem = re.sub(r"[^\w.-]", "_", Path(model.source.label or "model").stem)
        paths = (Path(f"{stem}.minimal{'' if n == 1 else f'-{n}'}.onnx") for n in itertools.count(1))
        return next(path for path in paths if not any(map(os.path.lexists, (path, path.with_suffix(".npz")))))
    path = check_model_destination(wish, "the minimal model", model.onnx_file)
    check_destination(path.with_suffix(".npz"))
    return path


def save(excerpt: Excerpt, path: Path) -> Minimal:
    inputs = path.with_suffix(".npz")
    save_model(excerpt.proto, path)
    save_arrays(inputs, excerpt.case.feeds)
    return Minimal(str(path), str(inputs), len(excerpt.proto.graph.node))
