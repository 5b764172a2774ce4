"""Any model as ONNX, with the user's pins applied and a name on every node."""

from __future__ import annotations

import copy
import os
from collections.abc import Container, Mapping, MutableSequence, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import onnx
from onnx import numpy_helper

from tensorglass.errors import ModelError, naming_model
from tensorglass.formats.onnx import OnnxModel
from tensorglass.formats.onnx.blocks import Block, model_block
from tensorglass.formats.onnx.editing.messages import FREE_INITIALIZERS
from tensorglass.formats.onnx.outline import read_outline
from tensorglass.ir.graph import Graph
from tensorglass.ir.signature import Signature, TensorSpec
from tensorglass.ir.types import TensorType
from tensorglass.runtime.cache import Cache
from tensorglass.samples.fitting import bind_sizes
from tensorglass.sources.locating import locate
from tensorglass.sources.model_source import ModelSource, Source
from tensorglass.sources.pins import Variant, input_types, pin


class OnnxSource:
    def __init__(self, model: OnnxModel, path: Path | None = None, label: str | None = None) -> None:
        self.model, self.path, self.label = model, path, label
        self.proto = model.proto
        """Not to be changed. Its large initializers may be references into `path`."""
        self.signature = _with_empty_sizes(model.signature().require_tensors(), model.proto.graph)

    def is_external(self, tensor: onnx.TensorProto | onnx.SparseTensorProto | None) -> bool:
        """Whether the user's model keeps it in another file."""
        own = self.path and self.path.name
        dense = tensor.values if isinstance(tensor, onnx.SparseTensorProto) else tensor
        return dense is not None and any(x.key == "location" and x.value != own for x in dense.external_data)

    def input_types(self, dims: Mapping[str, int] | None = None) -> dict[str, TensorType]:
        """With `dims` for symbolic sizes."""
        return input_types(pin(self.signature, None, dims, None))

    def graph(self, dims: Mapping[str, int] | None = None) -> Graph:
        """A new graph in the IR."""
        with self.naming_errors():
            return self.model.read(self.input_types(dims), {})

    def complete(self) -> onnx.ModelProto:
        """A copy that holds all its weights."""
        model = copy.deepcopy(self.proto)
        with self.naming_errors():
            self.model.tensors.embed(model)
        return model

    def save(self, path: str | os.PathLike[str]) -> Path:
        from tensorglass.formats.onnx.writer import save_model

        return save_model(self.complete(), path)[0]

    def naming_errors(self) -> AbstractContextManager[None]:
        return naming_model(self.label)


def open_source(
    source: Source,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    values: Mapping[str, Any] | None = None,
) -> OnnxSource:
    model_source = ModelSource(source, Cache(enabled=False))
    with model_source.naming_errors():
        path = None
        if model_source.format != "onnx":
            proto = _written(model_source, pin(model_source.signature(), shapes, dims, values))
        else:
            path = locate(source).absolute() if isinstance(source, str | os.PathLike) else None
            proto = read_outline(path) if path else _own_copy(model_source, source)
            signature = OnnxModel(proto).signature()
            _apply_pins(proto, signature, pin(signature, shapes, dims, values))
        proto = _inlined(proto) if proto.functions else proto
        opened = OnnxSource(OnnxModel(proto, path and path.parent), path, model_source.label)
        _name_nodes(opened.model.block)
        return opened


def _with_empty_sizes(signature: Signature, graph: onnx.GraphProto) -> Signature:
    """Our reader takes a declared size of zero for any size, but ONNX Runtime enforces it."""
    declared = {value.name: value.type.tensor_type.shape.dim for value in graph.input}

    def exact(spec: TensorSpec) -> TensorSpec:
        pairs = zip(spec.shape or (), declared[spec.name], strict=True)
        shape = tuple(0 if dim.HasField("dim_value") and not dim.dim_value else size for size, dim in pairs)
        return spec._replace(shape=spec.shape and shape)

    return signature._replace(inputs=tuple(map(exact, signature.inputs)))


def _own_copy(model_source: ModelSource, source: Source) -> onnx.ModelProto:
    parsed = model_source.parsed
    assert isinstance(parsed, OnnxModel)
    return copy.deepcopy(parsed.proto) if parsed.proto is source else parsed.proto


def _written(source: ModelSource, variant: Variant) -> onnx.ModelProto:
    """What `convert` would write."""
    from tensorglass.conversion.simplifying import simplified
    from tensorglass.formats.onnx.writer import write_model

    return write_model(simplified(source, variant), source.signature())


def _apply_pins(model: onnx.ModelProto, signature: Signature, variant: Variant) -> None:
    graph = model.graph
    shapes = {spec.name: spec.shape for spec in variant.inputs if spec.shape is not None}
    shapes |= {name: array.shape for name, array in variant.values.items()}
    bound: Mapping[str, int | str] = bind_sizes(signature.inputs, shapes)  # type: ignore[arg-type]
    for value in (*graph.value_info, *graph.output):
        for dim in value.type.tensor_type.shape.dim:
            if isinstance(size := bound.get(dim.dim_param), int):
                dim.dim_value = size
    for value in graph.input:
        if value.name in shapes:
            _set_sizes(value.type.tensor_type.shape, shapes[value.name])
    _remove(graph.input, variant.values)
    _remove(graph.initializer, variant.values)
    graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in variant.values.items())
    if variant.values and model.ir_version < FREE_INITIALIZERS:
        # In the newer format, an initializer that is listed as an input too would not be a constant.
        _remove(graph.input, {tensor.name for tensor in graph.initializer})
        model.ir_version = FREE_INITIALIZERS


def _remove(listed: MutableSequence[Any], names: Container[str]) -> None:
    for position in reversed(range(len(listed))):
        if listed[position].name in names:
            del listed[position]


def _set_sizes(declared: onnx.TensorShapeProto, shape: Sequence[int | str]) -> None:
    declared.SetInParent()
    for axis, size in enumerate(shape):
        dim = declared.dim[axis] if axis < len(declared.dim) else declared.dim.add()
        if isinstance(size, int):
            dim.dim_value = size


def _inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    from onnx import inliner

    from tensorglass.formats.onnx.program import OnnxProgram, UnknownOperatorError

    # The inliner would follow a recursive or an exponential nest of calls without end.
    with suppress(UnknownOperatorError):
        OnnxProgram(model, model_block(model.graph))
    try:
        return inliner.inline_local_functions(model)
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise ModelError(f"its functions can't be inlined: {error}") from None


def _name_nodes(block: Block) -> None:
    for step in block.steps:
        step.proto.name = step.layer.name
        for body in step.bodies.values():
            _name_nodes(body)
