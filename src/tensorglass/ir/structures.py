"""Inputs and outputs that are not tensors of numbers of one rank. A graph takes and gives each in *parts*, which are.

An input's parts follow from its `Structure`. The first has the input's own name, and the others add their `Role`.
An output's parts follow from what the reader made of it, so the name of the first holds their layout, as JSON:

    ["tensor"]                      the tensor
    ["ranks", ranks]                a tensor of each of these ranks, and then the rank of the real one
    ["list", n]                     n tensors, or one to stand for none
    ["stack", axes]                 the items, padded and stacked, and then their true sizes along each of these axes
    ["optional", layout]            the element, and then whether it is present
    ["strings", layout, words]      the codes, and then the words unless they are listed here
    ["map", layout, layout]         the values, and then the keys
    ["records", keys]               a row of values for each map
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, TypeAlias

from tensorglass.ir.dtypes import DType

Role = Literal["words", "sizes", "keys", "key words", "present"]
OutputLayout: TypeAlias = list[Any]

MARK = "\0"
_ONNX_NAMES = {"float32": "float", "float64": "double"}


class Structure(NamedTuple):
    """What holds the elements, from the outside in. The default is a tensor of numbers."""

    is_optional: bool = False
    is_sequence: bool = False
    keys: Literal["int64", "string", None] = None
    """Of a map."""
    has_strings: bool = False

    def onnx_type(self, element: DType) -> str:
        """As ONNX Runtime writes it."""
        name = "string" if self.has_strings else _ONNX_NAMES.get(element.label, element.label.replace("_", ""))
        text = f"map({self.keys},tensor({name}))" if self.keys else f"tensor({name})"
        text = f"seq({text})" if self.is_sequence else text
        return f"optional({text})" if self.is_optional else text

    @staticmethod
    def of(layout: OutputLayout) -> Structure:
        match layout:
            case ["list" | "stack", _]:
                return Structure(is_sequence=True)
            case ["optional", element]:
                return Structure.of(element)._replace(is_optional=True)
            case ["strings", codes, _]:
                return Structure.of(codes)._replace(has_strings=True)
            case ["map", values, keys]:
                return Structure.of(values)._replace(keys="string" if keys[0] == "strings" else "int64")
            case ["records", keys]:
                return Structure(is_sequence=True, keys="string" if keys and isinstance(keys[0], str) else "int64")
        return Structure()


def input_part(name: str, role: Role) -> str:
    return f"{name}{MARK}{role}"


def output_parts(name: str, layout: OutputLayout, count: int) -> list[str]:
    if layout == ["tensor"]:
        return [name]
    return [f"{name}{MARK}{json.dumps(layout)}", *(f"{name}{MARK}{number}" for number in range(1, count))]


def whole_outputs(parts: Iterable[str]) -> list[tuple[int, str, OutputLayout]]:
    """The position of each output's first part, its name and its layout."""
    split = (part.partition(MARK) for part in parts)
    return [
        (position, name, json.loads(rest) if rest else ["tensor"])
        for position, (name, _, rest) in enumerate(split)
        if not rest.isdigit()
    ]
