"""A MIL program as plain data, whether it came from text or from protobuf."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from tensorglass.errors import UnsupportedError
from tensorglass.ir.dtypes import DType

MAX_NESTING = 32
"""The deepest that blocks, types and values may nest."""


class Element(NamedTuple):
    dtype: DType
    """The narrowest type of the IR that holds it."""
    bits: int
    proto_code: int
    blob_code: int | None = None


ELEMENTS = {
    "bool": Element(DType.BOOL, 8, 1),
    "fp16": Element(DType.F16, 16, 10, 1),
    "fp32": Element(DType.F32, 32, 11, 2),
    "fp64": Element(DType.F64, 64, 12),
    "bf16": Element(DType.BF16, 16, 13, 5),
    "fp8e4m3fn": Element(DType.F8E4M3, 8, 40, 16),
    "fp8e5m2": Element(DType.F8E5M2, 8, 41, 17),
    "int4": Element(DType.I4, 4, 25, 8),
    "int8": Element(DType.I8, 8, 21, 4),
    "int16": Element(DType.I16, 16, 22, 6),
    "int32": Element(DType.I32, 32, 23, 14),
    "int64": Element(DType.I64, 64, 24),
    "uint1": Element(DType.U2, 1, 37, 9),
    "uint2": Element(DType.U2, 2, 36, 10),
    "uint3": Element(DType.U4, 3, 39, 12),
    "uint4": Element(DType.U4, 4, 35, 11),
    "uint6": Element(DType.U8, 6, 38, 13),
    "uint8": Element(DType.U8, 8, 31, 3),
    "uint16": Element(DType.U16, 16, 32, 7),
    "uint32": Element(DType.U32, 32, 33, 15),
    "uint64": Element(DType.U64, 64, 34),
}
"""By their names in MIL text. The one other element is "string"."""
STRING_PROTO_CODE = 2


class MilTensorType(NamedTuple):
    """The type of a tensor, or of a scalar."""

    element: str
    shape: tuple[int | None, ...] | None = ()
    """None for a size, or a rank, that is not fixed."""


class MilContainerType(NamedTuple):
    """The type of a "state", a "list", a "dict" or a "tuple"."""

    kind: str
    parts: tuple[Type, ...]


Type: TypeAlias = "MilTensorType | MilContainerType | None"
"""None where the file gives none."""


class Blob(NamedTuple):
    path: str
    """As written: "@model_path/weights/weight.bin"."""
    offset: int
    """The position of the blob's record, which comes before its data."""


class Constant(NamedTuple):
    type: Type
    content: Any
    """For a tensor, a `Blob` or an array of its shape, in which strings are objects. For a list or a tuple, a list of
    constants. For a dict, a list of pairs of them."""


Argument: TypeAlias = "str | Constant"
"""A variable's name, or a constant in place."""


class MilVariable(NamedTuple):
    name: str
    type: Type


@dataclass
class Operation:
    type: str
    inputs: Mapping[str, Sequence[Argument]]
    """Most parameters have one argument. A few, such as the values of a concat, have several."""
    outputs: Sequence[MilVariable]
    attributes: Mapping[str, Constant] = field(default_factory=dict)
    """Its "name", the "val" of a const, and before iOS 18 the operands of a constexpr operation."""
    blocks: Sequence[MilBlock] = ()

    @property
    def name(self) -> str:
        return text_of(self.attributes.get("name")) or (self.outputs[0].name if self.outputs else self.type)

    @property
    def operands(self) -> Mapping[str, Sequence[Argument]]:
        """The inputs, and the attributes that serve as inputs."""
        if self.type != "const" and not self.type.startswith("constexpr_"):
            return self.inputs
        return {**{name: [value] for name, value in self.attributes.items() if name != "name"}, **self.inputs}


@dataclass
class MilBlock:
    inputs: Sequence[MilVariable]
    operations: Sequence[Operation]
    outputs: Sequence[str]

    def walk(self) -> Iterator[Operation]:
        for operation in self.operations:
            yield operation
            for block in operation.blocks:
                yield from block.walk()


@dataclass
class MilFunction:
    opset: int
    """The version of iOS, from 15."""
    body: MilBlock
    """Its inputs are the function's."""
    attributes: Mapping[str, Constant] = field(default_factory=dict)


class Feature(NamedTuple):
    """What a model says of an input beyond its type."""

    shape: tuple[int, ...] = ()
    """The default shape."""
    flexible_axes: frozenset[int] = frozenset()
    default: float | None = None
    """Fills the default shape where the input is left out."""


@dataclass
class MilProgram:
    functions: Mapping[str, MilFunction]
    default_function: str = ""
    features: Mapping[str, Mapping[str, Feature]] = field(default_factory=dict)
    """By function and input. Text has them in its functions' attributes instead."""
    metadata: dict[str, Any] = field(default_factory=dict)
    has_types: bool = True
    """False for text that has lost them, of which only the kinds of the operations are kept."""


def deeper(depth: int) -> int:
    if depth >= MAX_NESTING:
        raise UnsupportedError(f"its blocks, types or values are nested past the limit of {MAX_NESTING} levels")
    return depth + 1


def plain(constant: Constant | None) -> Any:
    """A constant that is not in a blob as Python's numbers, strings, lists and dicts."""
    if constant is None or isinstance(constant.content, Blob):
        return None
    if not isinstance(constant.content, list):
        return constant.content.tolist()
    if isinstance(constant.type, MilContainerType) and constant.type.kind == "dict":
        return {str(plain(key)): plain(value) for key, value in constant.content}
    return list(map(plain, constant.content))


def text_of(constant: Constant | None) -> str | None:
    return text if isinstance(text := plain(constant), str) else None
