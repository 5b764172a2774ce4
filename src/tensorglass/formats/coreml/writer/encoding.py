"""Turns a built block into a program's plain data, and gives everything a legal, unique name."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Mapping

import numpy as np

from tensorglass.formats.coreml.program import (
    ELEMENTS,
    Argument,
    Constant,
    MilBlock,
    MilContainerType,
    MilTensorType,
    MilVariable,
    Operation,
)
from tensorglass.formats.coreml.writer.builder import (
    COMPRESSED_WEIGHT,
    ELEMENT_NAMES,
    BlockBuilder,
    MilValue,
    PendingOperation,
)
from tensorglass.formats.writing import Names

_RESERVED = {
    *ELEMENTS,
    "any",
    "program",
    "func",
    "tensor",
    "list",
    "dict",
    "tuple",
    "true",
    "false",
    "string",
    "state",
}
_LAYERS_CONSIDERED = 32
"""A node at the end of a long folded chain has all of it as provenance."""


def legal(name: str) -> str:
    name = re.sub(r"\W", "_", name, flags=re.ASCII)
    return f"{name}_" if name in _RESERVED else name if re.match("[A-Za-z_]", name) else f"var_{name}"


def name_inputs_and_outputs(wanted: Iterable[tuple[MilValue, str]]) -> dict[MilValue, str]:
    """Names the inputs and outputs. A name that is already legal is kept in preference to a corrected one."""
    names = Names()
    return {x: names.claim(legal(name)) for x, name in sorted(wanted, key=lambda end: legal(end[1]) != end[1])}


def text(value: str) -> Constant:
    return Constant(MilTensorType("string"), np.array(value, object))


def _type(x: MilValue) -> MilTensorType:
    shape = tuple(size if isinstance(size, int) else None for size in x.shape)
    return MilTensorType(ELEMENT_NAMES.get(x.dtype, x.dtype.label), shape)


def _constant(x: MilValue | str) -> Constant:
    return text(x) if isinstance(x, str) else Constant(_type(x), x.data)


class Encoder:
    def __init__(self, builder: BlockBuilder, ends: Mapping[MilValue, str]) -> None:
        self._variables: dict[MilValue | str, str] = dict(ends.items())
        self._names, self._layers = Names(), Names()
        self._names.taken.update(ends.values())
        self._constants: list[Operation] = []
        self._call_names = self._name_calls(list(builder.walk()))

    def _name_calls(self, calls: list[PendingOperation]) -> dict[PendingOperation, str]:
        """A layer's name goes to the last call that came from it."""
        result = {}
        for call in reversed(calls):
            layers = [legal(layer.name) for layer in itertools.islice(call.provenance, _LAYERS_CONSIDERED)]
            free = next((name for name in layers if name not in self._layers.taken), None)
            result[call] = self._layers.claim(free or "_".join([*layers[:1], call.op_type]))
        return result

    def block(self, builder: BlockBuilder, owner: str | None = None) -> MilBlock:
        """Constants go in the function's own block, where all others can see them."""
        inputs = [self._variable(x, f"{owner}_input") for x in builder.inputs]
        operations = []
        for call in builder.calls:
            operation = self._operation(call)
            if owner is None:
                operations += self._constants
                self._constants = []
            operations.append(operation)
        return MilBlock(inputs, operations, [self._variables[y] for y in builder.outputs])

    def _variable(self, x: MilValue, otherwise: str) -> MilVariable:
        if x not in self._variables:
            self._variables[x] = self._names.claim(legal(x.name or otherwise))
        return MilVariable(self._variables[x], MilContainerType("state", (_type(x),)) if x.is_state else _type(x))

    def _operation(self, call: PendingOperation) -> Operation:
        name = self._call_names[call]
        inputs: dict[str, list[Argument]] = {}
        for parameter, given in call.arguments.items():
            arguments: Iterable[MilValue | str] = given if isinstance(given, list) else [given]
            in_place = call.op_type == COMPRESSED_WEIGHT
            inputs[parameter] = [_constant(x) if in_place else self._read(x, f"{name}_{parameter}") for x in arguments]
        blocks = [self.block(block, name) for block in call.blocks]
        outputs = [self._variable(y, name) for y in call.outputs]
        return Operation(call.op_type, inputs, outputs, {"name": text(name)}, blocks)

    def _read(self, x: MilValue | str, otherwise: str) -> str:
        if x not in self._variables:
            assert isinstance(x, str) or x.data is not None, f"nothing defines {otherwise}"
            is_weight = isinstance(x, MilValue) and x.shape
            name = self._variables[x] = self._names.claim(legal((is_weight and getattr(x, "name", None)) or otherwise))
            value = _constant(x)
            attributes = {"name": text(self._layers.claim(name)), "val": value}
            self._constants.append(Operation("const", {}, [MilVariable(name, value.type)], attributes))
        return self._variables[x]
