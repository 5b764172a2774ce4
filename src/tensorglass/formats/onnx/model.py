"""An ONNX file: opening it, and what it declares."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.formats.onnx.blocks import MAX_NESTING, check_nesting, text_of, walk_nodes
from tensorglass.formats.onnx.program import Program
from tensorglass.formats.onnx.reader import Reader
from tensorglass.formats.onnx.tensors import TensorLoader, dtype_of
from tensorglass.formats.stored import failed_download, map_file
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Graph
from tensorglass.ir.signature import Signature, TensorSpec
from tensorglass.ir.types import TensorType


class OnnxModel:
    def __init__(self, source: Path | bytes | onnx.ModelProto, folder: Path | None = None) -> None:
        """`folder` holds the weight files of a model that is not given by its path."""
        self.proto = source if isinstance(source, onnx.ModelProto) else _parse(source)
        if not self.proto.HasField("graph"):
            raise ModelError("it holds no graph, so it is not an ONNX model")
        self.tensors = TensorLoader(source.parent if isinstance(source, Path) else folder)

    @property
    def external_files(self) -> list[Path]:
        """The weight files that `read` has opened."""
        return list(self.tensors.folder.files)

    def signature(self) -> Signature:
        graph = self.proto.graph
        stored = {t.name for t in graph.initializer} | {t.values.name for t in graph.sparse_initializer}
        return Signature(
            inputs=tuple(_spec(value) for value in graph.input if value.name not in stored),
            outputs=tuple(_spec(value) for value in graph.output if _is_typed(value)),
            optional_inputs=tuple(_spec(value) for value in graph.input if value.name in stored),
            metadata={
                "producer_name": self.proto.producer_name,
                "graph_name": graph.name,
                "graph_description": graph.doc_string,
                "domain": self.proto.domain,
                "description": self.proto.doc_string,
                "version": self.proto.model_version,
                "custom_metadata_map": {entry.key: entry.value for entry in self.proto.metadata_props},
            },
        )

    def op_counts(self) -> dict[str, int]:
        return dict(Counter(text_of(node.op_type) for node in walk_nodes(self.proto.graph.node)).most_common())

    def initial_buffers(self) -> dict[str, Array]:
        return {}

    def read(
        self,
        inputs: Mapping[str, TensorType],
        values: Mapping[str, Array],
        optimistic: bool = False,
        any_rank: bool = False,
    ) -> Graph:
        """A graph that takes `inputs`, in which `values` and the stored defaults fill in for the other inputs."""
        reader = Reader(self._program, self.tensors, any_rank)
        try:
            return reader.read_model(inputs, values, optimistic)
        except ModelError:
            if not (any_rank and reader.met_varying_ranks):
                raise
            # The rare ranks may be too many, or lead to what is not supported. The usual ones should run regardless.
            with contextlib.suppress(ModelError):
                return self.read(inputs, values, optimistic)
            raise

    @functools.cached_property
    def _program(self) -> Program:
        return Program(self.proto)


def _parse(source: Path | bytes) -> onnx.ModelProto:
    try:
        content = map_file(source) if isinstance(source, Path) else np.frombuffer(source, np.uint8)
    except OSError as error:
        raise ModelError(f"it can't be read: {error.strerror}") from None
    if not content.size:
        raise ModelError("it is empty; download or export it again")
    if impostor := failed_download(content):
        raise ModelError(f"it is {impostor}")
    try:
        return onnx.ModelProto.FromString(content.data)  # type: ignore[arg-type]
    except DecodeError as error:
        if "depth" in str(error).lower():
            check_nesting(MAX_NESTING + 1)
        raise ModelError("it is truncated, or is not an ONNX model; download or export it again") from None


def _is_typed(value: onnx.ValueInfoProto) -> bool:
    return bool(value.type.tensor_type.elem_type) or value.type.WhichOneof("value") not in (None, "tensor_type")


def _spec(value: onnx.ValueInfoProto) -> TensorSpec:
    if not isinstance(value.name, str):
        raise ModelError(f"the name {value.name!r} is not valid UTF-8")
    if not _is_typed(value):
        raise ModelError(f"the input {value.name!r} has no type")
    if not value.type.HasField("tensor_type"):
        kind = str(value.type.WhichOneof("value")).removesuffix("_type").replace("_", " ")
        raise UnsupportedError(f"{value.name!r} is of {kind} type, but a model's inputs and outputs must be tensors")
    tensor = value.type.tensor_type
    try:
        dtype = dtype_of(tensor.elem_type)
    except UnsupportedError as error:
        raise UnsupportedError(f"{value.name!r}: {error}") from None
    shape = tuple(_size(dim, f"{value.name}.{axis}") for axis, dim in enumerate(tensor.shape.dim))
    return TensorSpec(value.name, dtype, shape if tensor.HasField("shape") else None)


def _size(dim: onnx.TensorShapeProto.Dimension, anonymous: str) -> int | str:
    """Exporters write "any size" in many ways. Two such sizes have nothing to do with each other."""
    if dim.dim_value > 0:
        return dim.dim_value
    name = text_of(dim.dim_param)
    return anonymous if name in ("", "-1", "None") or name.startswith("?") else name
