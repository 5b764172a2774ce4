"""A graph's inputs and outputs: what they are declared to be, and the parts in which they come and go."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

import onnx

from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.formats.composite.control import Maybe
from tensorglass.formats.composite.lookups import Map, Records
from tensorglass.formats.composite.ranks import AnyRank
from tensorglass.formats.composite.sequences import Listed, Stacked
from tensorglass.formats.composite.strings import Strings
from tensorglass.formats.onnx.blocks import text_of
from tensorglass.formats.onnx.tensors import dtype_of
from tensorglass.ir import build as tb
from tensorglass.ir import words
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.signature import TensorSpec
from tensorglass.ir.structures import MARK, OutputLayout, Role, Structure, input_part

_KEYS: dict[int, Literal["int64", "string"]] = {onnx.TensorProto.INT64: "int64", onnx.TensorProto.STRING: "string"}


def is_typed(value: onnx.ValueInfoProto) -> bool:
    return bool(value.type.tensor_type.elem_type) or value.type.WhichOneof("value") not in (None, "tensor_type")


def declared(value: onnx.ValueInfoProto) -> tuple[TensorSpec, Structure]:
    """The structure of an input or output, and the spec of the first of the tensors in which it is passed."""
    if not isinstance(value.name, str) or MARK in value.name:
        raise ModelError(f"the name {value.name!r} is not valid UTF-8 text")
    if not is_typed(value):
        raise ModelError(f"the input {value.name!r} has no type")
    type, name, keys = value.type, value.name, None
    if is_optional := type.HasField("optional_type"):
        type = type.optional_type.elem_type
    if is_sequence := type.HasField("sequence_type"):
        type = type.sequence_type.elem_type
    if type.HasField("map_type") and type.map_type.key_type in _KEYS:
        keys, type = _KEYS[type.map_type.key_type], type.map_type.value_type
    if not type.HasField("tensor_type"):
        kind = str(type.WhichOneof("value") or "unknown").removesuffix("_type").replace("_", " ")
        raise UnsupportedError(f"{name!r} is of {kind} type, or holds a value of it, which is not supported there")
    tensor = type.tensor_type
    has_strings = tensor.elem_type == onnx.TensorProto.STRING
    try:
        dtype = DType.I64 if has_strings else dtype_of(tensor.elem_type)
    except UnsupportedError as error:
        raise UnsupportedError(f"{name!r}: {error}") from None

    sizes = tuple(_size(dim, f"{name}.{axis}") for axis, dim in enumerate(tensor.shape.dim))
    shape = sizes if tensor.HasField("shape") else None
    if keys:
        shape = (f"{name}.0",)
    elif is_sequence:  # no runtime checks the declared sizes of items, and exporters write [] for any shape
        shape = tuple(f"{name}.{axis}" for axis in range(1 + len(sizes))) if sizes else None
    return TensorSpec(name, dtype, shape), Structure(is_optional, is_sequence, keys, has_strings)


def _size(dim: onnx.TensorShapeProto.Dimension, anonymous: str) -> int | str:
    """Exporters write "any size" in many ways. Two such sizes have nothing to do with each other."""
    if dim.dim_value > 0:
        return dim.dim_value
    name = text_of(dim.dim_param)
    return anonymous if name in ("", "-1", "None") or name.startswith("?") else name


def input_specs(first: TensorSpec, structure: Structure) -> list[TensorSpec]:
    """A spec for each tensor in which the input is passed."""
    name = first.name
    if structure.is_sequence and structure.keys:
        raise UnsupportedError(f"the input {name!r} is a sequence of maps, which no operator takes")
    others: list[tuple[Role, bool, DType, tuple[str, ...]]] = [
        ("words", structure.has_strings, DType.U8, (f"{name}.bytes",)),
        ("sizes", structure.is_sequence, DType.I64, (f"{name}.0", f"{name}.rank")),
        ("keys", structure.keys is not None, DType.I64, (f"{name}.0",)),
        ("key words", structure.keys == "string", DType.U8, (f"{name}.key_bytes",)),
        ("present", structure.is_optional, DType.BOOL, ()),
    ]
    return [first, *(TensorSpec(input_part(name, role), dtype, shape) for role, has, dtype, shape in others if has)]


def joined(parts: Mapping[str, Value]) -> dict[str, Any]:
    """The inputs by name."""
    return {name: _input(name, parts) for name in parts if MARK not in name}


def _input(name: str, parts: Mapping[str, Value]) -> Any:
    def part(role: Role) -> Value | None:
        return parts.get(input_part(name, role))

    first = parts[name]
    datum: Any = first
    if sizes := part("sizes"):  # an empty sequence whose rank is not declared comes as a scalar
        axes = {axis: tb.assume_shape(tb.index_axis(sizes, 1, axis), first.shape[:1]) for axis in range(first.rank - 1)}
        datum = Stacked(first, axes) if first.rank else Listed(first.dtype)
    if is_present := part("present"):
        datum = Maybe(is_present, datum)
    if packed := part("words"):
        datum = Strings(datum, packed)
    if keys := part("keys"):
        if is_present:
            raise UnsupportedError(f"the input {name!r} is an optional map, which no operator takes")
        return Map(Strings(keys, packed) if (packed := part("key words")) else keys, datum)
    return datum


def taken_apart(output: Any) -> tuple[OutputLayout, list[Value]]:
    match output:
        case AnyRank():
            return ["ranks", [*output.tensors]], [*output.tensors.values(), output.rank]
        case Listed():
            return ["list", output.length], [*output.items] or [tb.full([0], 0, output.dtype)]
        case Stacked():
            return ["stack", [*output.sizes]], [output.data, *output.sizes.values()]
        case Maybe():
            layout, parts = taken_apart(output.element or tb.full([0], 0, DType.F32))
            return ["optional", layout], [*parts, output.is_present]
        case Strings():
            layout, parts = taken_apart(output.codes)
            if output.words.is_constant:
                return ["strings", layout, words.unpack(output.words.data)], parts
            return ["strings", layout, None], [*parts, output.words]
        case Map():
            (of_values, values), (of_keys, keys) = taken_apart(output.values), taken_apart(output.keys)
            return ["map", of_values, of_keys], [*values, *keys]
        case Records():
            return ["records", output.keys.tolist()], [output.values]
    return ["tensor"], [output]
