"""Turns a model of any format into the ONNX form that an artefact keeps."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import onnx

from tensorglass.collector import collector_paused
from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.files import scratch_folder
from tensorglass.formats.artefact.index import Portable
from tensorglass.formats.onnx import OnnxModel
from tensorglass.formats.onnx.outline import store_outside, without_weights
from tensorglass.formats.onnx.tensors import dtype_of, weight_locations
from tensorglass.formats.stored import WeightFolder, map_model
from tensorglass.ir.dtypes import Array
from tensorglass.ir.signature import Signature
from tensorglass.samples.fitting import list_names
from tensorglass.sources.model_source import ModelSource
from tensorglass.sources.pins import Variant

_LEAST_EXTERNAL_BYTES = 64 << 10


@contextmanager
def portable_form(model_source: ModelSource, pinned: Variant) -> Iterator[Portable]:
    """The result is valid inside the block. Leaving the block fails if the source has changed since it was opened."""
    model_source = copy.copy(model_source)  # another thread may be compiling from its parsed model
    model_source.release()
    source = model_source.signature(in_parts=True)
    optional = tuple(spec for spec in source.optional_inputs if spec.name not in pinned.values)
    signature = source._replace(inputs=pinned.inputs, optional_inputs=optional)
    with ExitStack() as stack:
        with model_source.naming_errors():
            if model_source.artefact:
                model_source.artefact.container.verify()
                held = model_source.artefact.portable
                portable = held._replace(signature=signature, values={**held.values, **pinned.values})
            elif model_source.format == "onnx":
                stored = _as_given(model_source.content, stack)
                portable = Portable(signature, *stored, pinned.values, {}, model_source.format)
            else:
                stored = _with_weights_apart(_written(model_source, signature, pinned))
                portable = Portable(signature, *stored, {}, model_source.initial_buffers(), model_source.format)
        yield portable
        model_source.require_unchanged()


def _written(source: ModelSource, signature: Signature, pinned: Variant) -> OnnxModel:
    from tensorglass.conversion.simplifying import simplified
    from tensorglass.formats.onnx.editing.messages import as_model
    from tensorglass.formats.onnx.writer import write_graph

    if optional := [spec.name for spec in signature.optional_inputs]:
        raise UnsupportedError(f"it can't be saved with the optional input {list_names(optional)}; pin it with --value")
    try:
        with collector_paused():
            return as_model(write_graph(simplified(source, pinned)))
    except ModelError as error:
        reason = str(error).removeprefix(f"{source.label}: ")
        raise UnsupportedError(f"it can't be saved or pickled, which takes writing it as ONNX: {reason}") from None


def _with_weights_apart(written: OnnxModel) -> tuple[Array, dict[str, Array]]:
    """The serialised model and its external files. A large weight is a file of its own, so that it is never copied."""
    model, files = written.proto, {}
    model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import)
    for number, tensor in enumerate(model.graph.initializer):
        data = written.tensors.load(tensor)
        if dtype_of(tensor.data_type).bits < 8:
            data = np.frombuffer(onnx.numpy_helper.from_array(data).raw_data, np.uint8)
        if data.nbytes < _LEAST_EXTERNAL_BYTES:
            tensor.raw_data = data.tobytes()
        else:
            files[location := f"{number}.data"] = data
            store_outside(tensor, location, 0, data.nbytes)
    return np.frombuffer(model.SerializeToString(), np.uint8), files


def _as_given(source: Path | bytes | onnx.ModelProto, stack: ExitStack) -> tuple[Array, dict[str, Array]]:
    """The serialised model and its external files. `source` is a message only if it is above protobuf's limit."""
    if isinstance(source, onnx.ModelProto):
        from tensorglass.formats.onnx.writer import save_model

        source = save_model(source, stack.enter_context(scratch_folder()) / "model.onnx")[0]
    content, folder = map_model(source), WeightFolder(source.parent if isinstance(source, Path) else None)
    return content, {location: folder.open(location) for location in sorted(weight_locations(without_weights(content)))}
