"""Where a minimal model goes."""

from __future__ import annotations

import itertools
import os
import re
from pathlib import Path

from tensorglass.engine.samples import FilePath, save_arrays
from tensorglass.errors import InputError
from tensorglass.formats.onnx.writer import save_model
from tensorglass.observe.verify.cases import Opened
from tensorglass.observe.verify.pieces import Piece
from tensorglass.observe.verify.results import Minimal


def destination(wish: FilePath | bool | None, model: Opened) -> Path | None:
    """For True, a name in the current folder that nothing has yet."""
    if wish is None or wish is False:
        return None
    if wish is True:
        stem = re.sub(r"[^\w.-]", "_", Path(model.origin.label or "model").stem)
        paths = (Path(f"{stem}.minimal{'' if n == 1 else f'-{n}'}.onnx") for n in itertools.count(1))
        return next(path for path in paths if not any(map(os.path.lexists, (path, path.with_suffix(".npz")))))
    path = Path(wish)
    if path.suffix.lower() != ".onnx":
        raise InputError(f"the minimal model is written as ONNX; give it a name that ends in .onnx, not {path}")
    if not path.parent.is_dir():
        raise InputError(f"{path} can't be written: there is no folder {path.parent}")
    if (source := model.onnx_file) and path.exists() and path.samefile(source):
        raise InputError(f"{path} is the model to be verified; give the minimal model another name")
    return path


def save(piece: Piece, path: Path) -> Minimal:
    inputs = path.with_suffix(".npz")
    save_model(piece.proto, path)
    save_arrays(inputs, piece.case.feeds)
    return Minimal(str(path), str(inputs), len(piece.proto.graph.node))
