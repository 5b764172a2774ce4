"""Decodes a .mlmodel file. The numbers are those of the fields in Core ML's Model.proto and MIL.proto."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np

from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.formats.coreml import tensors
from tensorglass.formats.coreml.features import varying_axes
from tensorglass.formats.coreml.package import CONVERT_AGAIN
from tensorglass.formats.coreml.program import (
    ELEMENTS,
    STRING_PROTO_CODE,
    Argument,
    Blob,
    Constant,
    Feature,
    MilBlock,
    MilContainerType,
    MilFunction,
    MilProgram,
    MilTensorType,
    MilVariable,
    Operation,
    Type,
    deeper,
)
from tensorglass.formats.protobuf import Message, WireFormatError
from tensorglass.ir.dtypes import Array

_ML_PROGRAM = 502
_NEURAL_NETWORKS, _PIPELINES, _OTHER_KINDS = (303, 403, 500), (200, 201, 202), range(300, 3001)
_ELEMENT_NAMES = {element.proto_code: name for name, element in ELEMENTS.items()} | {STRING_PROTO_CODE: "string"}
_IOS_OF_CORE_ML = 10
"""CoreML5 came with iOS 15."""


def decode(content: memoryview) -> MilProgram:
    try:
        model = Message(content)
        if _ML_PROGRAM not in model:
            raise _refusal(model)
        functions = sorted(model.message(_ML_PROGRAM).entries(2).items())
        return _program({name: _function(function) for name, function in functions}, model.message(2))
    except WireFormatError:
        raise ModelError("it is truncated, or is not a Core ML model; download or export it again") from None


def _refusal(model: Message) -> Exception:
    if any(kind in model for kind in _NEURAL_NETWORKS):
        return UnsupportedError(f"it is a NeuralNetwork, Core ML's format before ML Programs; {CONVERT_AGAIN}")
    if any(kind in model for kind in _PIPELINES):
        return UnsupportedError("it is a pipeline of models; save each ML Program in it as a package of its own")
    if 1 in model and any(kind in model for kind in _OTHER_KINDS):
        return UnsupportedError("it is a Core ML model, but not an ML Program: a tree, a linear model or the like")
    return WireFormatError()


def _program(functions: Mapping[str, MilFunction], description: Message) -> MilProgram:
    inputs = {function.text(1): function.messages(2) for function in description.messages(20)}
    features = {
        name: {feature.text(1): _feature(feature.message(3)) for feature in listed}
        for name, listed in (inputs or {"main": description.messages(1)}).items()
    }
    notes = description.message(100)
    metadata = {
        "producer_name": notes.text(3),
        "description": notes.text(1),
        "custom_metadata_map": {entry.text(1): entry.text(2) for entry in notes.messages(100)},
    }
    return MilProgram(functions, description.text(21), features, metadata)


def _feature(type: Message) -> Feature:
    if 4 in type:
        image = type.message(4)
        sizes = [(1, 1, size.integer(2), size.integer(1)) for size in image.message(21).messages(1)]
        height, width = (image.message(31).message(field) for field in (2, 1))
        bounds = [(1, 1, height.integer(end), width.integer(end)) for end in (1, 2)]
        return Feature((), varying_axes(sizes) | varying_axes(bounds))
    array = type.message(5)
    listed = [shape.integers(1) for shape in array.message(21).messages(1)]
    ends = [[size.integer(end) for size in array.message(31).messages(1)] for end in (1, 2)]
    default = None
    if type.integer(1000):
        default = [array.integer(41), *_floats(array.raw(51), "<f4"), *_floats(array.raw(61), "<f8")][-1]
    return Feature(tuple(array.integers(1)), varying_axes(listed) | varying_axes(ends), default)


def _function(function: Message) -> MilFunction:
    opset = function.text(2)
    version, blocks = re.fullmatch(r"CoreML([0-9]{1,2})", opset), function.entries(3)
    if not version or opset not in blocks:
        raise ModelError(f"a function has no body for a known operator set, but names {opset!r}")
    body = _block(blocks[opset], 0)
    body.inputs = list(map(_variable, function.messages(1)))
    return MilFunction(int(version[1]) + _IOS_OF_CORE_ML, body, _attributes(function, 4))


def _block(block: Message, depth: int) -> MilBlock:
    operations = [_operation(operation, deeper(depth)) for operation in block.messages(3)]
    return MilBlock(list(map(_variable, block.messages(1))), operations, block.texts(2))


def _operation(operation: Message, depth: int) -> Operation:
    return Operation(
        operation.text(1),
        {name: list(map(_argument, bindings.messages(1))) for name, bindings in operation.entries(2).items()},
        list(map(_variable, operation.messages(3))),
        _attributes(operation, 5),
        [_block(block, depth) for block in operation.messages(4)],
    )


def _argument(binding: Message) -> Argument:
    return _constant(binding.message(2), 0) if 2 in binding else binding.text(1)


def _attributes(owner: Message, number: int) -> dict[str, Constant]:
    return {name: _constant(value, 0) for name, value in owner.entries(number).items()}


def _variable(variable: Message) -> MilVariable:
    return MilVariable(variable.text(1), _type(variable.message(2), 0))


def _type(type: Message, depth: int) -> Type:
    if 1 in type:
        tensor = type.message(1)
        if tensor.integer(1) not in _ELEMENT_NAMES:
            raise UnsupportedError(f"it has the unknown element type {tensor.integer(1)}")
        shape = None if tensor.integer(2) < 0 else tuple(map(_size, tensor.messages(3)))
        return MilTensorType(_ELEMENT_NAMES[tensor.integer(1)], shape)
    for number, kind in enumerate(("list", "tuple", "dict", "state"), start=2):
        if number in type:
            container = type.message(number)
            parts = container.messages(1) + (container.messages(2) if kind == "dict" else [])
            return MilContainerType(kind, tuple(_type(part, deeper(depth)) for part in parts))
    return None


def _size(dimension: Message) -> int | None:
    size = dimension.message(1).integer(1) if 1 in dimension else None
    if size is not None and size < 0:
        raise WireFormatError
    return size


def _constant(value: Message, depth: int) -> Constant:
    type, immediate = _type(value.message(2), 0), value.message(3)
    if isinstance(type, MilTensorType):
        blob = value.message(5)
        return Constant(type, Blob(blob.text(1), blob.integer(2)) if 5 in value else _array(type, immediate.message(1)))
    if type and type.kind == "dict":
        pairs = immediate.message(4).messages(1)
        return Constant(type, [[_constant(pair.message(side), deeper(depth)) for side in (1, 2)] for pair in pairs])
    items = immediate.message(2).messages(1) + immediate.message(3).messages(1)
    return Constant(type, [_constant(item, deeper(depth)) for item in items])


def _array(type: MilTensorType, stored: Message) -> Array:
    if type.element == "string":
        return tensors.from_items(type, stored.message(4).texts(1))
    if 7 in stored:
        return tensors.from_bytes(type, np.frombuffer(stored.message(7).raw(1), np.uint8))
    if ELEMENTS[type.element].dtype.is_float:
        reals = _floats(stored.message(1).raw(1), "<f4") + _floats(stored.message(6).raw(1), "<f8")
        return tensors.from_items(type, reals)
    integers = [integer for field in (2, 3, 5) for integer in stored.message(field).integers(1)]
    return tensors.from_items(type, [n % 2**64 for n in integers] if type.element == "uint64" else integers)


def _floats(data: bytes, layout: str) -> list[float]:
    if len(data) % np.dtype(layout).itemsize:
        raise WireFormatError
    reals: list[float] = np.frombuffer(data, layout).tolist()
    return reals
