"""Writes a model out again, simplified."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from tensorglass.engine import compiler
from tensorglass.engine.origin import Origin, Source
from tensorglass.engine.pins import pin
from tensorglass.errors import InputError
from tensorglass.formats.onnx import OnnxModel
from tensorglass.formats.onnx.writer import save_model, write_model
from tensorglass.ir.signature import Signature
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
        model = write_model(graph, signature.metadata)
    _name_output_sizes(model, signature)
    files = save_model(model, path)
    return Conversion(
        files=tuple(map(str, files)),
        file_bytes=sum(file.stat().st_size for file in files),
        opset=model.opset_import[0].version,
        source_ops=origin.parsed.op_counts(),
        ops=OnnxModel(model).op_counts(),
    )


def _name_output_sizes(model: onnx.ModelProto, signature: Signature) -> None:
    """An output's size that is neither fixed nor an input's keeps its name, unless that would claim it to be one."""
    declared = {spec.name: spec.shape or () for spec in signature.outputs}
    of_inputs = {size for spec in signature.inputs for size in spec.shape or ()}
    for output in model.graph.output:
        sizes, names = output.type.tensor_type.shape.dim, declared.get(output.name, ())
        for axis, (size, name) in enumerate(zip(sizes, names, strict=True) if len(sizes) == len(names) else ()):
            is_own = name not in of_inputs and name != f"{output.name}.{axis}"
            if isinstance(name, str) and is_own and size.WhichOneof("value") is None:
                size.dim_param = name
