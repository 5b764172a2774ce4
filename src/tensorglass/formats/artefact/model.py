"""An artefact's portable model, read as its source would have been."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from tensorglass.errors import RunError
from tensorglass.formats.artefact.index import Portable
from tensorglass.formats.onnx import OnnxModel
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Graph
from tensorglass.ir.signature import Signature
from tensorglass.ir.types import TensorType


class PortableModel:
    """A `ParsedModel` that behaves as the artefact's source did, with its pins."""

    def __init__(self, portable: Portable) -> None:
        self._portable = portable
        self._model = OnnxModel(portable.onnx)
        self._model.tensors.held = {**self._model.tensors.held, **portable.files}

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
        speculative: bool = False,
        any_rank: bool = False,
    ) -> Graph:
        portable = self._portable
        if portable.source_format != "onnx":
            self._require_equal_sizes({k: x.shape for k, x in inputs.items()} | {k: x.shape for k, x in values.items()})
        fixed = {name: initial for name, initial in portable.buffers.items() if name not in inputs}
        graph = self._model.read(inputs, {**fixed, **portable.values, **values}, speculative, any_rank)
        if fixed:
            buffers = portable.signature.buffers
            is_kept = [True] * (len(graph.outputs) - len(buffers)) + [b.spec.name in inputs for b in buffers]
            graph.output_names = [name for name, kept in zip(graph.output_names, is_kept, strict=True) if kept]
            graph.exit.set_inputs([value for value, kept in zip(graph.outputs, is_kept, strict=True) if kept])
        return graph

    def _require_equal_sizes(self, shapes: Mapping[str, tuple[Dim, ...]]) -> None:
        """ONNX lets sizes of one name differ, but this graph was simplified on the assumption that they are equal."""
        first: dict[int | str, tuple[str, Dim]] = {}
        for spec in self._portable.signature.inputs:
            for declared, size in zip(spec.shape or (), shapes.get(spec.name, ()), strict=False):
                name, expected = first.setdefault(declared, (spec.name, size))
                if size != expected:
                    raise RunError(f"the size {declared!r} must be the same in the inputs {name!r} and {spec.name!r}")
