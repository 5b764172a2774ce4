"""Writes a model out again, simplified: as ONNX, as a Core ML package or as MIL text."""

from __future__ import annotations

import logging
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tensorglass.collector import collector_paused
from tensorglass.conversion.simplifying import simplified
from tensorglass.errors import InputError
from tensorglass.extras import require_extra
from tensorglass.files import files_at
from tensorglass.formats.composite.ranks import RANK_GUESS
from tensorglass.formats.coreml import writer as coreml
from tensorglass.ir import ops
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Graph
from tensorglass.ir.signature import Signature, StateBuffer
from tensorglass.json_data import to_json_data
from tensorglass.runtime.cache import Cache
from tensorglass.sources.model_source import ModelSource, Source
from tensorglass.sources.output_paths import check_destination, naming_output
from tensorglass.sources.pins import pin

_SUFFIXES = (".onnx", ".mlpackage", ".mil")
_PRECISIONS = {None: None, "float16": DType.F16, "fp16": DType.F16, "float32": DType.F32, "fp32": DType.F32}


@dataclass(frozen=True)
class Conversion:
    files: tuple[str, ...]
    """The model, then its weights if they are kept apart."""
    file_bytes: int
    opset: int
    """For Core ML, the least version of iOS."""
    source_ops: dict[str, int]
    ops: dict[str, int]
    format: str = "onnx"
    renamed: dict[str, str] = field(default_factory=dict)
    """The new names of inputs and outputs whose own are not legal in the format."""
    notes: tuple[str, ...] = ()
    """Other ways in which the written model differs from its source."""

    def to_json(self) -> dict[str, Any]:
        return dict(to_json_data(self))


def convert(
    source: Source,
    output: str | os.PathLike[str],
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    values: Mapping[str, Any] | None = None,
    *,
    precision: str | None = None,
    max_size: int | None = None,
) -> Conversion:
    """Simplify a model, and write it in the format that the output's name ends in: .onnx, .mlpackage or .mil.

    For Core ML, `precision` is "float16" or "float32", and `max_size` bounds the symbolic sizes of the inputs.
    """
    path = check_destination(output, may_be_folder=True)
    options = _core_ml_options(path, precision, max_size)
    model_source = ModelSource(source, Cache(enabled=False))
    signature = model_source.signature()
    graph = simplified(model_source, pin(signature, shapes, dims, values))
    with collector_paused(), model_source.naming_errors():
        if options is None:
            return _write_onnx(model_source, signature, graph, path)
        return _write_core_ml(model_source, signature, graph, path, options)


def _core_ml_options(path: Path, precision: str | None, max_size: int | None) -> coreml.Options | None:
    """None if the output is ONNX. Bad options are refused here, before the model is read."""
    suffix = path.suffix.lower()
    if suffix not in _SUFFIXES:
        kind = f"a {path.suffix} file" if path.suffix else "a file with no extension"
        raise InputError(f"can't write {kind}; give the output a name that ends in .onnx, .mlpackage or .mil")
    if precision not in tuple(_PRECISIONS):
        raise InputError(f"the precision must be float16 or float32, not {precision!r}")
    if max_size is not None and not (isinstance(max_size, int) and 1 <= max_size < 2**31):
        raise InputError(f"the greatest size must be a whole number from 1 to 2**31 - 1, not {max_size!r}")
    if suffix == ".onnx":
        if precision or max_size:
            raise InputError("a precision and a greatest size apply only to .mlpackage and .mil; leave them out")
        return None
    if suffix == ".mlpackage":
        require_extra("coreml", "coremltools", "writing an .mlpackage")
    options = coreml.Options(_PRECISIONS[precision])
    return options._replace(max_size=max_size) if max_size else options


def _write_onnx(source: ModelSource, signature: Signature, graph: Graph, path: Path) -> Conversion:
    from tensorglass.formats.onnx import OnnxModel
    from tensorglass.formats.onnx.writer import save_model, write_model

    model = write_model(graph, signature)
    zeroed = _zeroed_buffers(source)
    notes = (*(_passed_in_and_out(buffer, zeroed) for buffer in signature.buffers), *_guessed_ranks(graph))
    files = save_model(model, path)
    counts = source.parsed.op_counts(), OnnxModel(model).op_counts()
    return Conversion(*_measured(files), model.opset_import[0].version, *counts, notes=notes)


def _write_core_ml(
    source: ModelSource, signature: Signature, graph: Graph, path: Path, options: coreml.Options
) -> Conversion:
    zeroed = _zeroed_buffers(source)
    written = coreml.write_program(
        graph, options, {b.spec.name: b.updated for b in signature.buffers if b.spec.name in zeroed}
    )
    notes = [_passed_in_and_out(b, zeroed) for b in signature.buffers if b.spec.name not in written.states]
    notes += _guessed_ranks(graph)
    format = path.suffix.lower().removeprefix(".")
    if format == "mil":
        with naming_output(path):
            files = coreml.save_text(written, path)
    else:
        with quiet_coremltools() as coremltools, naming_output(path):
            files = coreml.save_package(written, path, coremltools, signature.metadata)
    counts = source.parsed.op_counts(), written.op_counts()
    return Conversion(
        *_measured(files), written.function.opset, *counts, format, written.renamed, (*notes, *written.notes)
    )


def _guessed_ranks(graph: Graph) -> list[str]:
    """No format has an assertion, so the checks that a squeezed size is not 1 are lost."""
    checks = (node for node in graph.walk() if isinstance(node.op, ops.Check) and RANK_GUESS in node.op.message)
    names = dict.fromkeys(layer.name for node in checks for layer in node.provenance)
    return [f"node {name!r} keeps an axis of symbolic size, even where that size is 1" for name in names]


def _zeroed_buffers(source: ModelSource) -> set[str]:
    return {name for name, initial in source.parsed.initial_buffers().items() if not initial.any()}


def _passed_in_and_out(buffer: StateBuffer, zeroed: set[str]) -> str:
    name = buffer.spec.name
    start = "zeros" if name in zeroed else "its value in the source"
    return f"buffer {name!r} is an input: feed it {start} at first, and then the output {buffer.updated!r}"


def _measured(paths: list[Path]) -> tuple[tuple[str, ...], int]:
    files = [file for path in paths for file in files_at(path)]
    return tuple(map(str, paths)), sum(file.stat().st_size for file in files)


@contextmanager
def quiet_coremltools() -> Iterator[Any]:
    """Imports coremltools without its warnings about missing Apple libraries and untested versions of PyTorch."""
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            import coremltools

            yield coremltools
    finally:
        logging.disable(disabled)
