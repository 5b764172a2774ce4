"""Saves a model whole or not at all."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, BinaryIO

import onnx

from tensorglass.errors import InputError
from tensorglass.files import atomic_write
from tensorglass.formats.onnx import OnnxModel

INLINE_LIMIT = 2**31 - 2**26
"""The most bytes of weights in one file: protobuf's limit, less room for the nodes."""
_LEAST_EXTERNAL_BYTES = 1024
_ALIGNMENT = 2**16
"""A tensor of this size or more starts at a multiple of it, so that any system can map it."""


def save_model(model: onnx.ModelProto, path: str | os.PathLike[str]) -> list[Path]:
    """Returns the files written. Weights of about 2 GB or more go to `<path>.data`. `model` is left as it is."""
    path = Path(path)
    try:
        if sum(len(tensor.raw_data) for tensor in model.graph.initializer) <= INLINE_LIMIT:
            with atomic_write(path) as file:
                file.write(model.SerializeToString())
            return [path]
        weights = path.with_name(f"{path.name}.data")
        with atomic_write(path) as file, atomic_write(weights) as data:
            stored = [_stored(tensor, data, weights.name) for tensor in model.graph.initializer]
            file.write(_with_initializers(model, stored))
            # Syncing first narrows the gap between the two renames, in which a crash pairs old nodes with new weights.
            file.flush()
            os.fsync(file.fileno())
        return [path, weights]
    except OSError as error:
        raise InputError(f"{path} can't be written: {error.strerror}") from None


def save_apart(written: OnnxModel, path: Path) -> None:
    """Saves what `as_model` gave, with its weights in `<path>.data`. Only one weight at a time is copied."""
    model, weights = written.proto, path.with_name(f"{path.name}.data")
    with atomic_write(path) as file, atomic_write(weights) as data:
        stored = [
            _stored(onnx.numpy_helper.from_array(written.tensors.load(tensor), tensor.name), data, weights.name)
            for tensor in model.graph.initializer
        ]
        file.write(_with_initializers(model, stored))


def _with_initializers(model: onnx.ModelProto, stored: list[onnx.TensorProto]) -> bytes:
    graph = onnx.GraphProto(**_fields(model.graph, "initializer"), initializer=stored)
    return onnx.ModelProto(**_fields(model, "graph"), graph=graph).SerializeToString()


def _fields(message: onnx.ModelProto | onnx.GraphProto, left_out: str) -> dict[str, Any]:
    return {field.name: value for field, value in message.ListFields() if field.name != left_out}


def _stored(tensor: onnx.TensorProto, file: BinaryIO, location: str) -> onnx.TensorProto:
    content = tensor.raw_data
    if len(content) < _LEAST_EXTERNAL_BYTES:
        return tensor
    file.write(bytes(-file.tell() % (_ALIGNMENT if len(content) >= _ALIGNMENT else 64)))
    result = onnx.TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type)
    result.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, "offset": file.tell(), "length": len(content)}.items():
        result.external_data.add(key=key, value=str(value))
    file.write(content)
    return result
