"""Parses an ONNX file without its weights, which become external data that lies in the file itself."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import onnx
from google.protobuf.message import DecodeError

from tensorglass.formats.onnx import OnnxModel
from tensorglass.formats.stored import map_file

_LEAST_SKIPPED_BYTES = 2**16
_GRAPH = onnx.ModelProto.DESCRIPTOR.fields_by_name["graph"].number
_INITIALIZER = onnx.GraphProto.DESCRIPTOR.fields_by_name["initializer"].number
_RAW_DATA = onnx.TensorProto.DESCRIPTOR.fields_by_name["raw_data"].number
_VARINT, _DELIMITED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}


class _Span(NamedTuple):
    start: int
    stop: int


def read_outline(path: Path) -> onnx.ModelProto:
    """It takes time in proportion to the nodes, however large the file is."""
    try:
        if PureWindowsPath(path.name).name == path.name:  # or it could not be named as a weights file
            model = _outline(map_file(path).data, path.name)
            if model.HasField("graph"):
                return model
    except (OSError, DecodeError, IndexError):
        pass  # the full parser says what is wrong
    return OnnxModel(path).proto


def _outline(data: memoryview, location: str) -> onnx.ModelProto:
    model = onnx.ModelProto()
    for graph in _merge_all_but(model, _GRAPH, data, _Span(0, len(data))):
        for stored in _merge_all_but(model.graph, _INITIALIZER, data, graph):
            tensor = model.graph.initializer.add()
            # The rest is parsed first, as it may state a location.
            for raw in list(_merge_all_but(tensor, _RAW_DATA, data, stored))[-1:]:
                tensor.data_location = onnx.TensorProto.EXTERNAL
                for key, value in {"location": location, "offset": raw.start, "length": raw.stop - raw.start}.items():
                    tensor.external_data.add(key=key, value=str(value))
    return model


def _merge_all_but(
    message: onnx.ModelProto | onnx.GraphProto | onnx.TensorProto, number: int, data: memoryview, span: _Span
) -> Iterator[_Span]:
    """Parses `span` into `message`, except for the large fields with this number, whose contents it yields in turn."""
    position = parsed = span.start
    while position < span.stop:
        field = position
        key, position = _varint(data, position)
        if key & 7 == _VARINT:
            position = _varint(data, position)[1]
            continue
        size, start = _varint(data, position) if key & 7 == _DELIMITED else (_FIXED_SIZES.get(key & 7, -1), position)
        position = start + size
        if size < 0 or position > span.stop:
            raise DecodeError
        if key >> 3 == number and size >= _LEAST_SKIPPED_BYTES:
            message.MergeFromString(bytes(data[parsed:field]))
            parsed = position
            yield _Span(start, position)
    message.MergeFromString(bytes(data[parsed : span.stop]))


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    value = 0
    for index in range(10):
        byte = data[position + index]
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise DecodeError
