"""ONNX tensors and element types as NumPy's and ours."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import Message

from tensorglass.errors import Error, ModelError, UnsupportedError
from tensorglass.formats.onnx.blocks import text_of
from tensorglass.formats.stored import WeightFolder, checked_shape, unpack
from tensorglass.ir import dims
from tensorglass.ir.dtypes import Array, DType

MAX_SPARSE_BYTES = 2**32
"""For a sparse tensor once it is dense. A few bytes of a file can ask for any size."""


@functools.cache
def dtype_of(code: int) -> DType:
    try:
        return DType.of(np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code)))
    except KeyError:
        name = onnx.TensorProto.DataType.Name(code) if code in onnx.TensorProto.DataType.values() else code
        raise UnsupportedError(f"the element type {name} is not supported") from None


class TensorLoader:
    held: Mapping[str, Array] = {}
    """External data that is in memory, by its location."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = WeightFolder(folder)

    def load(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Array:
        """External data is mapped, unless its elements are narrower than a byte and must be unpacked."""
        try:
            return self._dense(tensor) if isinstance(tensor, onnx.TensorProto) else self._sparse(tensor)
        except ModelError as error:
            name = (tensor if isinstance(tensor, onnx.TensorProto) else tensor.values).name
            raise type(error)(f"{f'the tensor {name!r}' if name else 'a tensor'}: {error}") from None

    def embed(self, message: Message) -> None:
        """Brings the external data of every tensor in a message into that message."""
        for tensor in _external_tensors(message):
            tensor.CopyFrom(onnx.numpy_helper.from_array(self.load(tensor), tensor.name))

    def _dense(self, tensor: onnx.TensorProto) -> Array:
        if tensor.data_type == onnx.TensorProto.STRING:
            return _strings(tensor)
        dtype = dtype_of(tensor.data_type)
        shape = checked_shape(tensor.dims, dtype)
        count = math.prod(shape)
        nbytes = count if dtype is DType.BOOL else dims.ceildiv(count * dtype.bits, 8)
        assert isinstance(nbytes, int)
        if tensor.HasField("segment"):
            raise UnsupportedError("it is stored in segments, which is not supported")
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raw = self._external(tensor, nbytes)
        else:
            # Each access to `raw_data` copies it.
            raw = np.frombuffer(tensor.raw_data, np.uint8)
            if not raw.size and count:
                return _from_fields(tensor, dtype, nbytes if dtype.bits in (2, 4) else count)
        if raw.size != nbytes:
            raise ModelError(f"{dtype}{dims.format_shape(shape)} takes {nbytes} bytes, but it has {raw.size}")
        if dtype is DType.BOOL:
            return (raw != 0).reshape(shape) if raw.max(initial=0) > 1 else raw.view(np.bool_).reshape(shape)
        return (unpack(raw, dtype.bits, count) if dtype.bits < 8 else raw).view(dtype.numpy).reshape(shape)

    def _external(self, tensor: onnx.TensorProto, nbytes: int) -> Array:
        entries = {entry.key: text_of(entry.value) for entry in tensor.external_data}
        location = entries.get("location", "")
        content = self.held[location] if location in self.held else self.folder.open(location)
        offset, length = _count(entries, "offset", 0), _count(entries, "length", nbytes) or nbytes
        if offset + length > content.size:
            raise ModelError(
                f"the weights file {location!r} is too short: it has {content.size} bytes, "
                f"and {offset + length} are needed; download it again"
            )
        return content[offset : offset + length]

    def _sparse(self, tensor: onnx.SparseTensorProto) -> Array:
        values, indices = self._dense(tensor.values), self._dense(tensor.indices)
        shape = checked_shape(tensor.dims, dtype_of(tensor.values.data_type))
        if math.prod(shape) * values.itemsize > MAX_SPARSE_BYTES:
            raise UnsupportedError(f"the shape {list(shape)} is past the size limit of 4 GiB for a sparse tensor")
        dense = np.zeros(shape, values.dtype)
        indexed = dense.reshape(-1) if indices.ndim == 1 else dense
        coordinates = indices[:, None] if indices.ndim == 1 else indices
        if values.ndim != 1 or coordinates.shape != (values.size, indexed.ndim) or indices.dtype.kind != "i":
            raise ModelError("its indices don't match its values")
        if ((coordinates < 0) | (coordinates >= np.array(indexed.shape))).any():
            raise ModelError(f"one of its indices is outside the shape {list(shape)}")
        indexed[tuple(coordinates.T)] = values
        return dense


def _strings(tensor: onnx.TensorProto) -> Array:
    shape = checked_shape(tensor.dims, DType.I64)
    if len(tensor.string_data) != math.prod(shape):
        raise ModelError(f"string{list(shape)} takes {math.prod(shape)} strings, but it has {len(tensor.string_data)}")
    return np.array([*map(text_of, tensor.string_data)], object).reshape(shape)


def _from_fields(tensor: onnx.TensorProto, dtype: DType, expected: int) -> Array:
    stored = len(getattr(tensor, onnx.helper.tensor_dtype_to_field(tensor.data_type)))
    if stored != expected or tensor.HasField("raw_data"):
        raise ModelError(f"{dtype}{list(tensor.dims)} takes {expected} stored numbers, but it has {stored}")
    data = onnx.numpy_helper.to_array(tensor)
    return np.asarray(data.view(np.uint8) != 0) if dtype is DType.BOOL else data


def _count(entries: dict[str, str], key: str, default: int) -> int:
    text = entries.get(key) or str(default)
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise ModelError(f"its {key} in the weights file, {text[:30]!r}, is not a number of bytes")
    return int(text)


def weight_locations(model: onnx.ModelProto) -> set[str]:
    """The external files that a model names."""
    entries = (entry for tensor in _external_tensors(model) for entry in tensor.external_data)
    return {entry.value for entry in entries if entry.key == "location" and isinstance(entry.value, str)}


def _external_tensors(message: Message) -> Iterator[onnx.TensorProto]:
    if isinstance(message, onnx.TensorProto):
        if message.data_location == onnx.TensorProto.EXTERNAL:
            yield message
    elif not isinstance(message, onnx.ValueInfoProto):
        for field, value in message.ListFields():
            if field.message_type:
                for child in [value] if isinstance(value, Message) else value:
                    yield from _external_tensors(child)


@functools.cache
def code_of(dtype: DType) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy)


def dtype_name(code: int) -> str:
    try:
        return dtype_of(code).label
    except Error:
        return (
            onnx.TensorProto.DataType.Name(code).lower()
            if 0 < code in onnx.TensorProto.DataType.values()
            else "unknown"
        )
