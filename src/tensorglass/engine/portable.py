"""Turns a model of any format into the ONNX form that an artefact keeps."""

from __future__ import annotations

import copy
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import onnx

from tensorglass.collector import collector_paused
from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.formats.artefact.index import Portable
from tensorglass.formats.onnx import OnnxModel
from tensorglass.formats.onnx.tensors import weight_locations
from tensorglass.formats.stored import map_file
from tensorglass.ir.dtypes import Array
from tensorglass.ir.signature import Signature
from tensorglass.samples.fitting import list_names
from tensorglass.sources.model_source import ModelSource, snapshot
from tensorglass.sources.pins import Variant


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
            elif isinstance(parsed := model_source.parsed, OnnxModel):
                stored = _onnx_bytes(model_source.content, parsed, stack)
                portable = Portable(signature, *stored, pinned.values, {}, model_source.format)
            else:
                written = _written(model_source, signature, pinned)
                stored = _onnx_bytes(snapshot(written), OnnxModel(written), stack)
                portable = Portable(signature, *stored, {}, model_source.initial_buffers(), model_source.format)
        yield portable
        model_source.require_unchanged()


def _written(source: ModelSource, signature: Signature, pinned: Variant) -> onnx.ModelProto:
    from tensorglass.conversion.simplifying import simplified
    from tensorglass.formats.onnx.writer import write_model

    if optional := [spec.name for spec in signature.optional_inputs]:
        raise UnsupportedError(f"it can't be saved with the optional input {list_names(optional)}; pin it with --value")
    try:
        with collector_paused():
            return write_model(simplified(source, pinned), signature)
    except ModelError as error:
        reason = str(error).removeprefix(f"{source.label}: ")
        raise UnsupportedError(f"it can't be saved or pickled, which takes writing it as ONNX: {reason}") from None


def _onnx_bytes(
    content: Path | bytes | onnx.ModelProto, model: OnnxModel, stack: ExitStack
) -> tuple[Array, dict[str, Array]]:
    """The serialised model and its external files. `content` is a message only if it is above protobuf's limit."""
    if isinstance(content, onnx.ModelProto):
        from tensorglass.formats.onnx.writer import save_model

        content = save_model(content, Path(stack.enter_context(tempfile.TemporaryDirectory()), "model.onnx"))[0]
        model = OnnxModel(content)
    files = {location: model.tensors.folder.open(location) for location in sorted(weight_locations(model.proto))}
    try:
        return map_file(content) if isinstance(content, Path) else np.frombuffer(content, np.uint8), files
    except OSError as error:
        raise ModelError(f"it can't be read: {error.strerror}") from None
