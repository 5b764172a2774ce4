"""Parses an ONNX file without its weights, which become external data that lies in the file itself."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

import onnx
from google.protobuf.message import DecodeError

from tensorglass.formats.onnx.model import OnnxModel
from tensorglass.formats.protobuf import WireFormatError, scan_fields
from tensorglass.formats.stored import map_file

_LEAST_SKIPPED_BYTES = 2**16
_GRAPH = onnx.ModelProto.DESCRIPTOR.fields_by_name["graph"].number
_INITIALIZER = onnx.GraphProto.DESCRIPTOR.fields_by_name["initializer"].number
_RAW_DATA = onnx.TensorProto.DESCRIPTOR.fields_by_name["raw_data"].number


def read_outline(path: Path) -> onnx.ModelProto:
    """Takes time in proportion to the nodes, however large the file is."""
    try:
        if PureWindowsPath(path.name).name == path.name:  # or it could not be named as a weights file
            model = _outline(map_file(path).data, path.name)
            if model.HasField("graph"):
                return model
    except (OSError, DecodeError, WireFormatError):
        pass  # the full parser says what is wrong
    return OnnxModel(path).proto


def _outline(data: memoryview, location: str) -> onnx.ModelProto:
    model = onnx.ModelProto()
    for graph in _merge_all_but(model, _GRAPH, data, slice(0, len(data))):
        for stored in _merge_all_but(model.graph, _INITIALIZER, data, graph):
            tensor = model.graph.initializer.add()
            # The rest is parsed first, as it may state a location.
            for raw in list(_merge_all_but(tensor, _RAW_DATA, data, stored))[-1:]:
                tensor.data_location = onnx.TensorProto.EXTERNAL
                for key, value in {"location": location, "offset": raw.start, "length": raw.stop - raw.start}.items():
                    tensor.external_data.add(key=key, value=str(value))
    return model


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
