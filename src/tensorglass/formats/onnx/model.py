"""An ONNX file: opening it, and what it declares."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.formats.onnx.reader import Reader, walk_nodes
from tensorglass.formats.onnx.tensors import TensorLoader, dtype_of
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Graph
from tensorglass.ir.signature import Signature, TensorSpec
from tensorglass.ir.types import TensorType


class OnnxModel:
    def __init__(self, source: Path | bytes | onnx.ModelProto) -> None:
        self.proto = source if isinstance(source, onnx.ModelProto) else _parse(source)
        if not self.proto.HasField("graph"):
            raise ModelError("it holds no graph, so it is not an ONNX model")
        self._tensors = TensorLoader(source.parent if isinstance(source, Path) else None)

    @property
    def external_files(self) -> list[Path]:
        """The weight files that `read` has opened."""
        return list(self._tensors.files)

    def signature(self) -> Signature:
        graph = self.proto.graph
        stored = {t.name for t in graph.initializer} | {t.values.name for t in graph.sparse_initializer}
        return Signature(
            inputs=tuple(_spec(value) for value in graph.input if value.name not in stored),
            outputs=tuple(_spec(value) for value in graph.output if value.type.tensor_type.elem_type),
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
        return dict(Counter(node.op_type for node in walk_nodes(self.proto.graph.node)).most_common())

    def read(self, inputs: Mapping[str, TensorType], values: Mapping[str, Array]) -> Graph:
        """A graph that takes `inputs`, in which `values` and the stored defaults fill in for the other inputs."""
        return Reader(self.proto, self._tensors).read_model(inputs, values)


def _parse(source: Path | bytes) -> onnx.ModelProto:
    try:
        return onnx.ModelProto.FromString(source.read_bytes() if isinstance(source, Path) else source)
    except DecodeError:
        raise ModelError("it is truncated, or is not an ONNX model; download or export it again") from None


def _spec(value: onnx.ValueInfoProto) -> TensorSpec:
    if not value.type.HasField("tensor_type"):
        kind = (value.type.WhichOneof("value") or "untyped").removesuffix("_type")
        raise UnsupportedError(f"{value.name!r} is {kind}, but a model's inputs and outputs must be tensors")
    tensor = value.type.tensor_type
    shape = tuple(_size(dim, f"{value.name}.{axis}") for axis, dim in enumerate(tensor.shape.dim))
    return TensorSpec(value.name, dtype_of(tensor.elem_type), shape if tensor.HasField("shape") else None)


def _size(dim: onnx.TensorShapeProto.Dimension, anonymous: str) -> int | str:
    """Exporters write "any size" in many ways. Two such sizes have nothing to do with each other."""
    if dim.dim_value > 0:
        return dim.dim_value
    return anonymous if dim.dim_param in ("", "-1", "None") or dim.dim_param.startswith("?") else dim.dim_param
