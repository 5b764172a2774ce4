"""The types of one node's outputs, as ONNX Runtime would infer them, and their values where it would fold them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import onnx
from onnx import helper, numpy_helper, shape_inference

from tensorglass.formats.onnx.blocks import text_of
from tensorglass.formats.onnx.editing.messages import write_node
from tensorglass.formats.onnx.schemas import Schema
from tensorglass.formats.onnx.tensors import dtype_name
from tensorglass.ir.dtypes import Array, DType
from tensorglass.targets.view import Node, Size, ViewTensor

UNNAMED = "?"
SMALL = 256
"""A constant of at most this many elements may decide a shape, so inference is given its value."""


class Inferred(NamedTuple):
    dtype: str = "unknown"
    shape: tuple[Size, ...] | None = None

    def refined(self, hint: Inferred) -> Inferred:
        """With the gaps filled from `hint`."""
        dtype = hint.dtype if self.dtype == "unknown" else self.dtype
        if self.shape is None or hint.shape is None or len(self.shape) != len(hint.shape):
            return Inferred(dtype, hint.shape if self.shape is None else self.shape)
        pairs = zip(self.shape, hint.shape, strict=True)
        return Inferred(
            dtype, tuple(b if a == UNNAMED or isinstance(b, int) > isinstance(a, int) else a for a, b in pairs)
        )


def from_proto(type: onnx.TypeProto) -> Inferred:
    kind = type.WhichOneof("value")
    if kind != "tensor_type":
        return Inferred(kind.removesuffix("_type") if kind else "unknown")
    tensor = type.tensor_type
    shape = tuple(map(_size, tensor.shape.dim)) if tensor.HasField("shape") else None
    return Inferred(dtype_name(tensor.elem_type), shape)


def _size(dim: onnx.TensorShapeProto.Dimension) -> Size:
    return dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else text_of(dim.dim_param) or UNNAMED


class Inference:
    def __init__(self, opsets: Mapping[str, int], ir_version: int) -> None:
        self._opsets = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
        self._ir_version = ir_version
        self._types: dict[Inferred, onnx.TypeProto] = {}
        self._answers: dict[Hashable, list[Inferred]] = {}
        self._containers: dict[str, onnx.TypeProto] = {}
        """The full types of sequences and optionals, by name."""

    def outputs(self, schema: Schema, node: Node) -> list[Inferred]:
        """Unknown for a node that ONNX can't make sense of. A model repeats its layers, so answers are remembered."""
        key = node.onnx.operator_key(), tuple(x and _described(x) for x in node.inputs)
        if key in self._answers:
            return self._answers[key]
        found = self._infer(schema, node)
        answer = [found.get(y.name, Inferred()) for y in node.onnx.outputs]
        if not node.onnx.bodies and self._containers.keys().isdisjoint([*found, *(x.name for x in node.reads)]):
            self._answers[key] = answer
        return answer

    def _infer(self, schema: Schema, node: Node) -> dict[str, Inferred]:
        types = {x.name: self._containers.get(x.name) or self._type(x) for x in node.reads}
        write_node(node.onnx, message := onnx.NodeProto())
        try:
            data = {x.name: numpy_helper.from_array(value) for x in node.reads if (value := small_value(x)) is not None}
            found = shape_inference.infer_node_outputs(
                schema.definition, message, types, data, None, self._opsets, self._ir_version
            )
        except (
            shape_inference.InferenceError,
            onnx.checker.ValidationError,
            RuntimeError,
            LookupError,
            ValueError,
            TypeError,
        ):
            return {}
        self._containers |= {name: type for name, type in found.items() if not type.HasField("tensor_type")}
        return {name: from_proto(type) for name, type in found.items()}

    def _type(self, tensor: ViewTensor) -> onnx.TypeProto:
        key = Inferred(tensor.dtype, tensor.shape)
        if key not in self._types:
            shape = tensor.shape and [None if size == UNNAMED else size for size in tensor.shape]
            code = dtype_code(tensor.dtype)
            self._types[key] = helper.make_tensor_type_proto(code, shape) if code else onnx.TypeProto()
        return self._types[key]


def _described(tensor: ViewTensor) -> Hashable:
    value = small_value(tensor)
    return tensor.dtype, tensor.shape, None if value is None else value.tobytes()


def small_value(tensor: ViewTensor) -> Array | None:
    return tensor.value if tensor.is_constant and tensor.size <= SMALL and tensor.dtype != "string" else None


def dtype_code(dtype: str) -> int:
    try:
        return helper.np_dtype_to_tensor_dtype(DType.named(dtype).numpy)
    except KeyError:
        return onnx.TensorProto.STRING if dtype == "string" else 0


def named_sizes(shape: Sequence[Size] | None) -> list[str]:
    return [UNNAMED] if shape is None else [size for size in shape if isinstance(size, str)]
