"""Parses an ONNX file without its weights, which become external data that lies in the file itself or in memory."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PureWindowsPath

import onnx
from google.protobuf.message import DecodeError

from tensorglass.errors import ModelError
from tensorglass.formats.onnx.blocks import MAX_NESTING, check_nesting
from tensorglass.formats.protobuf import WireFormatError, scan_fields
from tensorglass.formats.stored import map_model
from tensorglass.ir.dtypes import Array
from tensorglass.runtime.abi import ALIGNMENT
from tensorglass.runtime.blocks import Pieces

_LEAST_SKIPPED_BYTES = 2**16
_GRAPH = onnx.ModelProto.DESCRIPTOR.fields_by_name["graph"].number
_INITIALIZER = onnx.GraphProto.DESCRIPTOR.fields_by_name["initializer"].number
_RAW_DATA = onnx.TensorProto.DESCRIPTOR.fields_by_name["raw_data"].number


def read_outline(path: Path) -> onnx.ModelProto:
    """Takes time in proportion to the nodes, however large the file is."""
    content = map_model(path)
    if PureWindowsPath(path.name).name != path.name:  # it could not be named as a weights file
        return _parse(content)
    model, skipped = _outline(content)
    for tensor, span in skipped:
        store_outside(tensor, path.name, span.start, span.stop - span.start)
    return model


def read_apart(content: Array) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """An outline, and a copy of its weights by their location.

    Views of `content` would not be aligned. They would also change with its file, and kill the process if that shrank.
    """
    model, skipped = _outline(content)
    location, offsets, end = os.urandom(16).hex(), [], 0
    for tensor, span in skipped:
        offsets.append(end)
        store_outside(tensor, location, end, length := span.stop - span.start)
        end += length + -length % ALIGNMENT
    weights = Pieces([content[span] for _, span in skipped], offsets, end).joined()
    weights.flags.writeable = False
    return model, {location: weights} if skipped else {}


def put_together(outline: onnx.ModelProto, weights: dict[str, Array]) -> onnx.ModelProto:
    """The message that `read_apart` was given."""
    model = onnx.ModelProto()
    model.CopyFrom(outline)
    for tensor in model.graph.initializer:
        if tensor.external_data and tensor.external_data[0].value in weights:
            location, offset, length = (entry.value for entry in tensor.external_data)
            tensor.raw_data = weights[location][int(offset) :][: int(length)].tobytes()
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
    return model


def without_weights(content: Array) -> onnx.ModelProto:
    """The model, in which large initializers have no contents."""
    return _outline(content)[0]


def store_outside(tensor: onnx.TensorProto, location: str, offset: int, length: int) -> None:
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))


def require_graph(model: onnx.ModelProto) -> onnx.ModelProto:
    if not model.HasField("graph"):
        raise ModelError("it holds no graph, so it is not an ONNX model")
    return model


def _parse(content: Array) -> onnx.ModelProto:
    try:
        return require_graph(onnx.ModelProto.FromString(content.data))  # type: ignore[arg-type]
    except DecodeError as error:
        if "depth" in str(error).lower():
            check_nesting(MAX_NESTING + 1)
        raise ModelError("it is truncated, or is not an ONNX model; download or export it again") from None


def _outline(content: Array) -> tuple[onnx.ModelProto, list[tuple[onnx.TensorProto, slice]]]:
    """The model, and each tensor whose raw data was left out, with the place of that data."""
    model, skipped, data = onnx.ModelProto(), [], content.data
    with suppress(DecodeError, WireFormatError):  # the full parser says what is wrong
        for graph in _merge_all_but(model, _GRAPH, data, slice(0, len(data))):
            for stored in _merge_all_but(model.graph, _INITIALIZER, data, graph):
                tensor = model.graph.initializer.add()
                raw = list(_merge_all_but(tensor, _RAW_DATA, data, stored))
                if tensor.HasField("raw_data") or tensor.data_location or tensor.external_data:
                    tensor.ParseFromString(bytes(data[stored]))  # it may have its contents twice
                elif raw:
                    skipped.append((tensor, raw[-1]))
        return require_graph(model), skipped
    return _parse(content), []


def _merge_all_but(
    message: onnx.ModelProto | onnx.GraphProto | onnx.TensorProto, number: int, data: memoryview, span: slice
) -> Iterator[slice]:
    """Parses `span` into `message`, except for the large fields with this number, whose contents it yields in turn."""
    start = parsed = span.start
    for found, value, end in scan_fields(data[span]):
        stop = span.start + end
        if found == number and isinstance(value, memoryview) and len(value) >= _LEAST_SKIPPED_BYTES:
            message.MergeFromString(bytes(data[parsed:start]))
            parsed = stop
            yield slice(stop - len(value), stop)
        start = stop
    message.MergeFromString(bytes(data[parsed : span.stop]))
