"""What a rewrite is given: one node, and the means to write others in its place."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx
from onnx import helper

from tensorglass.formats.onnx.schemas import domain_of
from tensorglass.formats.onnx.writer.draft import code_of
from tensorglass.ir.dtypes import Array, DType
from tensorglass.targets.repair.draft import Change, Draft, renamed, type_of
from tensorglass.targets.repair.folding import folded

Operand: TypeAlias = "str | Array | list[int]"
"""A tensor's name, a constant, or an int64 vector."""


class InapplicableError(Exception):
    """The rewrite does not fit the node."""


def require(condition: object) -> None:
    if not condition:
        raise InapplicableError


class Patch:
    def __init__(self, alone: Draft) -> None:
        self.source = alone
        (self.node,) = alone.nodes
        self.inputs, self.output = list(self.node.input), alone.outputs[0]
        self.attributes = {a.name: helper.get_attribute_value(a) for a in self.node.attribute}
        self.opset = alone.opset
        self.nodes: list[onnx.NodeProto] = []
        self.gives_up = ""
        self._constants, self._seams = dict(alone.constants), set[str]()

    def input(self, position: int) -> str:
        """Empty for an optional one that is left out."""
        return self.inputs[position] if position < len(self.inputs) else ""

    def dtype(self, name: str) -> DType:
        return self.source.types[name].dtype

    def rank(self, name: str) -> int:
        return self.source.types[name].rank

    def shape(self, name: str) -> tuple[int, ...]:
        """A rewrite that asks for it fits only static shapes with no empty axis."""
        shape = self.source.static_shape(name)
        if shape is None or 0 in shape:
            raise InapplicableError
        return shape

    def value(self, name: str) -> Array:
        """A rewrite that asks for it fits only constants."""
        require(name in self.source.constants)
        return self.source.constants[name]

    def axis(self, default: int = 0) -> int:
        return int(self.attributes.get("axis", default)) % max(self.rank(self.inputs[0]), 1)

    def number(self, value: Any, like: str | None = None) -> Array:
        """In the type of a tensor of the node: by default, its result."""
        with np.errstate(all="ignore"):
            return np.asarray(value).astype(self.dtype(like or self.output).numpy)

    def fresh(self, hint: str) -> str:
        return self.source.context.names.claim(f"{self.node.name}/{hint}")

    def constant(self, data: Array | list[int], hint: str = "constant") -> str:
        array = np.array(data, np.int64) if isinstance(data, list) else np.asarray(data)
        name = self.source.context.name_constant(array, f"{self.node.name}/{hint}")
        self._constants[name] = array
        return name

    def call_many(self, op_type: str, operands: Iterable[Operand], count: int, **attributes: Any) -> list[str]:
        name = self.fresh(op_type)
        inputs = [x if isinstance(x, str) else self.constant(x) for x in operands]
        outputs = [self.source.context.names.claim(f"{name}_output_{position}") for position in range(count)]
        self.nodes.append(helper.make_node(op_type, inputs, outputs, name, **attributes))
        return outputs

    def call(self, op_type: str, *operands: Operand, **attributes: Any) -> str:
        return self.call_many(op_type, operands, 1, **attributes)[0]

    def again(self, *operands: Operand, **attributes: Any) -> list[str]:
        """The node's own operator, with these attributes changed."""
        count = len(self.source.outputs)
        results = self.call_many(self.node.op_type, operands, count, **(self.attributes | attributes))
        self.nodes[-1].domain = self.node.domain
        return results

    def reshape(self, x: Operand, shape: Sequence[int]) -> str:
        return self.call("Reshape", x, list(shape))

    def cast(self, x: Operand, to: DType) -> str:
        return self.call("Cast", x, to=code_of(to))

    def slice(self, x: str, axis: int, start: int, stop: int) -> str:
        if x in self._constants:
            return self.constant(self._constants[x][(slice(None),) * axis + (slice(start, stop),)], "part")
        return self.call("Slice", x, [start], [stop], [axis])

    def concat(self, parts: Sequence[Operand], axis: int) -> str:
        return self.call("Concat", *parts, axis=axis) if len(parts) > 1 else self.call("Identity", *parts)

    def seam(self, result: str) -> str:
        """Marks the node just written as one that only converts. See `Draft.seams`."""
        self._seams.add(self.nodes[-1].name)
        return result

    def finish(self, results: str | Sequence[str], sentence: str) -> Draft:
        """The last node of the original's operator, or else the last of all, inherits its name."""
        results = [results] if isinstance(results, str) else list(results)
        require(len(results) == len(self.source.outputs))
        made, names = {name for node in self.nodes for name in node.output}, {}
        for result, output in zip(results, self.source.outputs, strict=True):
            names[result if result in made and result not in names else self.call("Identity", result)] = output
        nodes = [renamed(node, names) for node in self.nodes]
        heirs = [node for node in reversed(nodes) if node.name not in self._seams]
        if heirs and all(node.name != self.node.name for node in nodes):
            next((node for node in heirs if node.op_type == self.node.op_type), heirs[0]).name = self.node.name
        types = {name: type_of(data) for name, data in self._constants.items()} | dict(self.source.types)
        draft = replace(
            self.source,
            opset=self.opset,
            nodes=nodes,
            constants=self._constants,
            types=types,
            seams=frozenset(self._seams),
        )
        return folded(draft).noting(Change(sentence.format(op=self.node.op_type), self.gives_up))


Writer: TypeAlias = Callable[[Patch], "str | Sequence[str]"]


class Rewrite(NamedTuple):
    sentence: str
    """What it did, for the user. `{op}` stands for the node's op type."""
    ops: tuple[str, ...]
    """The standard operators that it may fit. Empty for any operator of any domain."""
    write: Writer
    """Returns the tensors that stand for the node's results, or raises `InapplicableError`."""

    def apply(self, alone: Draft) -> Draft | None:
        node = alone.nodes[0]
        if self.ops and (node.op_type not in self.ops or domain_of(node.domain)):
            return None
        patch = Patch(alone)
        try:
            return patch.finish(self.write(patch), self.sentence)
        except InapplicableError:
            return None


class Table(list[Rewrite]):
    """Of two rewrites that the target likes equally, the earlier one is kept."""

    def add(self, ops: str, sentence: str) -> Callable[[Writer], Writer]:
        def register(write: Writer) -> Writer:
            self.append(Rewrite(sentence, tuple(ops.split()), write))
            return write

        return register
