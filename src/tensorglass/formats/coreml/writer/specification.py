"""A program as Core ML's protobuf message, whose classes coremltools has."""

from __future__ import annotations

from typing import Any

from tensorglass.formats.coreml.program import (
    ELEMENTS,
    STRING_PROTO_CODE,
    Constant,
    MilBlock,
    MilContainerType,
    MilTensorType,
    MilVariable,
    Type,
)
from tensorglass.formats.coreml.writer.model import Range, Written
from tensorglass.formats.coreml.writer.weights import WeightFile, packed
from tensorglass.version import __version__

_ARRAY_TYPES = {"fp16": "FLOAT16", "fp32": "FLOAT32", "int32": "INT32"}
_FIELDS = {"string": "strings", "bool": "bools", "fp32": "floats", "int32": "ints", "int16": "ints", "uint16": "ints"}
"""Elements of any other type are held as bytes."""


def fill_model(model: Any, written: Written, weights: WeightFile, metadata: dict[str, Any]) -> None:
    body, opset = written.function.body, f"CoreML{written.function.opset - 10}"
    model.specificationVersion = written.function.opset - 9
    model.mlProgram.version = 1
    function = model.mlProgram.functions["main"]
    function.opset = opset
    for variable in body.inputs:
        _fill_variable(function.inputs.add(), variable)
    _fill_block(function.block_specializations[opset], body, weights)

    description = model.description
    for name, type in body.inputs:
        if isinstance(type, MilContainerType):
            _fill_array(description.state.add(name=name).type.stateType.arrayType, type.parts[0])
        else:
            _fill_array(description.input.add(name=name).type.multiArrayType, type, written.ranges.get(name))
    types = {name: type for operation in body.operations for name, type in operation.outputs}
    for name in body.outputs:
        _fill_array(description.output.add(name=name).type.multiArrayType, types[name])
    description.metadata.shortDescription = _text(metadata.get("description", ""))
    for key, value in metadata.get("custom_metadata_map", {}).items():
        description.metadata.userDefined[_text(key)] = _text(value)
    description.metadata.userDefined["tensorglass.version"] = __version__


def _text(value: str | bytes) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _fill_array(array: Any, type: Type, ranges: list[Range] | None = None) -> None:
    assert isinstance(type, MilTensorType) and type.shape is not None
    array.dataType = getattr(array, _ARRAY_TYPES[type.element])
    if None not in type.shape:
        array.shape.extend(type.shape)
    for axis in ranges or ():
        array.shape.append(axis.default)
        array.shapeRange.sizeRanges.add(lowerBound=axis.least, upperBound=axis.most)


def _fill_block(message: Any, block: MilBlock, weights: WeightFile) -> None:
    message.outputs.extend(block.outputs)
    for operation in block.operations:
        call = message.operations.add(type=operation.type)
        for parameter, arguments in operation.inputs.items():
            for argument in arguments:
                binding = call.inputs[parameter].arguments.add()
                if isinstance(argument, str):
                    binding.name = argument
                else:
                    _fill_value(binding.value, argument, weights)
        for name, constant in operation.attributes.items():
            _fill_value(call.attributes[name], constant, weights)
        for variable in operation.outputs:
            _fill_variable(call.outputs.add(), variable)
        for inner in operation.blocks:
            nested = call.blocks.add()
            for variable in inner.inputs:
                _fill_variable(nested.inputs.add(), variable)
            _fill_block(nested, inner, weights)


def _fill_variable(message: Any, variable: MilVariable) -> None:
    message.name = variable.name
    _fill_type(message.type, variable.type)


def _fill_type(message: Any, type: Type) -> None:
    if isinstance(type, MilContainerType):
        _fill_type(message.stateType.wrappedType, type.parts[0])
        return
    assert type is not None and type.shape is not None
    tensor = message.tensorType
    tensor.dataType = STRING_PROTO_CODE if type.element == "string" else ELEMENTS[type.element].proto_code
    tensor.rank = len(type.shape)
    for size in type.shape:
        if size is None:
            tensor.dimensions.add().unknown.variadic = False
        else:
            tensor.dimensions.add().constant.size = size


def _fill_value(message: Any, constant: Constant, weights: WeightFile) -> None:
    assert isinstance(constant.type, MilTensorType)
    _fill_type(message.type, constant.type)
    if blob := weights.store(constant):
        message.blobFileValue.fileName, message.blobFileValue.offset = blob
    elif field := _FIELDS.get(constant.type.element):
        getattr(message.immediateValue.tensor, field).values.extend(constant.content.ravel().tolist())
    else:
        message.immediateValue.tensor.bytes.values = packed(constant.content, constant.type.element).tobytes()
