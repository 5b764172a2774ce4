"""The way from any source to an artefact's portable model, and back to a graph."""

from __future__ import annotations

import copy
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import onnx

from tensorglass.engine.artefact import Portable
from tensorglass.engine.origin import Origin, snapshot
from tensorglass.engine.pins import Variant, list_names
from tensorglass.engine.sources import weight_locations
from tensorglass.errors import ModelError, RunError, UnsupportedError
from tensorglass.formats.onnx import OnnxModel
from tensorglass.formats.stored import WeightFolder, map_file
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Graph
from tensorglass.ir.signature import Signature
from tensorglass.ir.types import TensorType


class PortableModel:
    """A `SourceModel` that behaves as the artefact's source did, with its pins."""

    def __init__(self, portable: Portable) -> None:
        self._portable = portable
        self._model = OnnxModel(onnx.ModelProto.FromString(portable.onnx.data))  # type: ignore[arg-type]
        self._model.tensors.folder = _HeldFiles(portable.files)

    @property
    def external_files(self) -> list[Path]:
        return []

    def signature(self) -> Signature:
        return self._portable.signature

    def op_counts(self) -> dict[str, int]:
        return self._model.op_counts()

    def initial_buffers(self) -> dict[str, Array]:
        return dict(self._portable.buffers)

    def read(
        self,
        inputs: Mapping[str, TensorType],
        values: Mapping[str, Array],
        optimistic: bool = False,
        any_rank: bool = False,
    ) -> Graph:
        portable = self._portable
        if portable.source_format != "onnx":
            self._require_equal_sizes({k: x.shape for k, x in inputs.items()} | {k: x.shape for k, x in values.items()})
        fixed = {name: initial for name, initial in portable.buffers.items() if name not in inputs}
        graph = self._model.read(inputs, {**fixed, **portable.values, **values}, optimistic, any_rank)
        if fixed:
            buffers = portable.signature.buffers
            is_kept = [True] * (len(graph.outputs) - len(buffers)) + [b.spec.name in inputs for b in buffers]
            graph.output_names = [name for name, kept in zip(graph.output_names, is_kept, strict=True) if kept]
            graph.exit.set_inputs([value for value, kept in zip(graph.outputs, is_kept, strict=True) if kept])
        return graph

    def _require_equal_sizes(self, shapes: Mapping[str, tuple[Dim, ...]]) -> None:
        """In ONNX a size's name is a hint. But this graph was simplified on the strength of it."""
        first: dict[int | str, tuple[str, Dim]] = {}
        for spec in self._portable.signature.inputs:
            for declared, size in zip(spec.shape or (), shapes.get(spec.name, ()), strict=False):
                name, expected = first.setdefault(declared, (spec.name, size))
                if size != expected:
                    raise RunError(f"the size {declared!r} must be the same in the inputs {name!r} and {spec.name!r}")


class _HeldFiles(WeightFolder):
    def __init__(self, files: Mapping[str, Array]) -> None:
        super().__init__(None)
        self._held = files

    def open(self, location: str) -> Array:
        return self._held[location] if location in self._held else super().open(location)


@contextmanager
def portable_form(origin: Origin, pinned: Variant) -> Iterator[Portable]:
    """It lasts for the block, which fails at its end if the source is no longer what was compiled."""
    origin = copy.copy(origin)  # another thread may be compiling from its parsed model
    origin.release()
    source = origin.signature(in_parts=True)
    optional = tuple(spec for spec in source.optional_inputs if spec.name not in pinned.values)
    signature = source._replace(inputs=pinned.inputs, optional_inputs=optional)
    with ExitStack() as stack:
        with origin.naming_errors():
            if origin.artefact:
                origin.artefact.container.verify()
                held = origin.artefact.portable
                portable = held._replace(signature=signature, values={**held.values, **pinned.values})
            elif isinstance(parsed := origin.parsed, OnnxModel):
                stored = _onnx_bytes(origin.content, parsed, stack)
                portable = Portable(signature, *stored, pinned.values, {}, origin.format)
            else:
                written = _written(origin, signature, pinned)
                stored = _onnx_bytes(snapshot(written), OnnxModel(written), stack)
                portable = Portable(signature, *stored, {}, origin.initial_buffers(), origin.format)
        yield portable
        origin.require_unchanged()


def _written(origin: Origin, signature: Signature, pinned: Variant) -> onnx.ModelProto:
    from tensorglass.engine import compiler
    from tensorglass.formats.onnx.writer import write_model
    from tensorglass.passes import pipeline
    from tensorglass.passes.driver import Driver

    if optional := [spec.name for spec in signature.optional_inputs]:
        raise UnsupportedError(f"it can't be saved with the optional input {list_names(optional)}; pin it with --value")
    variant = pinned._replace(inputs=(*pinned.inputs, *(buffer.spec for buffer in signature.buffers)))
    try:
        with compiler.collector_paused():
            graph = compiler.read(origin, variant)
            Driver().run(graph, pipeline.SIMPLIFY)
            return write_model(graph, signature)
    except ModelError as error:
        reason = str(error).removeprefix(f"{origin.label}: ")
        raise UnsupportedError(f"it can't be saved or pickled, which takes writing it as ONNX: {reason}") from None


def _onnx_bytes(
    content: Path | bytes | onnx.ModelProto, model: OnnxModel, stack: ExitStack
) -> tuple[Array, dict[str, Array]]:
    """The message and its external files. One that is still a message is too large to be serialised whole."""
    if isinstance(content, onnx.ModelProto):
        from tensorglass.formats.onnx.writer import save_model

        content = save_model(content, Path(stack.enter_context(tempfile.TemporaryDirectory()), "model.onnx"))[0]
        model = OnnxModel(content)
    files = {location: model.tensors.folder.open(location) for location in sorted(weight_locations(model.proto))}
    try:
        return map_file(content) if isinstance(content, Path) else np.frombuffer(content, np.uint8), files
    except OSError as error:
        raise ModelError(f"it can't be read: {error.strerror}") from None
