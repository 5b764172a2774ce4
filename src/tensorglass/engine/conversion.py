"""Writes a model out again, simplified."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorglass.engine import compiler
from tensorglass.engine.origin import Origin, Source
from tensorglass.engine.pins import pin
from tensorglass.errors import InputError
from tensorglass.formats.onnx import OnnxModel
from tensorglass.formats.onnx.writer import save_model, write_model
from tensorglass.passes import pipeline
from tensorglass.passes.driver import Driver
from tensorglass.runtime.cache import Cache


@dataclass(frozen=True)
class Conversion:
    files: tuple[str, ...]
    """The model, then its weights if they are kept apart."""
    file_bytes: int
    opset: int
    source_ops: dict[str, int]
    ops: dict[str, int]

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"files": list(self.files)}


def convert(
    source: Source,
    output: str | os.PathLike[str],
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    values: Mapping[str, Any] | None = None,
) -> Conversion:
    """Simplify a model, and write it to an .onnx file in standard operators."""
    path = Path(output)
    if path.suffix.lower() != ".onnx":
        kind = f"a {path.suffix} file" if path.suffix else "a file with no extension"
        raise InputError(f"can't write {kind}; give the output a name that ends in .onnx")
    origin = Origin(source, Cache(enabled=False))
    signature = origin.signature()
    with compiler.collector_paused(), origin.naming_errors():
        graph = compiler.read(origin, pin(signature, shapes, dims, values))
        Driver().run(graph, pipeline.SIMPLIFY)
        model = write_model(graph, signature)
    files = save_model(model, path)
    return Conversion(
        files=tuple(map(str, files)),
        file_bytes=sum(file.stat().st_size for file in files),
        opset=model.opset_import[0].version,
        source_ops=origin.parsed.op_counts(),
        ops=OnnxModel(model).op_counts(),
    )
