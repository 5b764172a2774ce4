"""What a rewrite is given: one node, and the means to write others in its place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from tensorglass.formats.onnx.editing.folding import fold_constants
from tensorglass.formats.onnx.editing.graph import OnnxGraph, OnnxNode, OnnxValue
from tensorglass.formats.onnx.tensors import code_of
from tensorglass.ir import dims
from tensorglass.ir.dtypes import Array, DType
from tensorglass.targets.repair.candidate import Candidate, Change, named_constant

Operand: TypeAlias = "OnnxValue | Array | list[int] | None"
"""A value of the graph, a constant, an int64 vector, or None for an optional input that is left out."""


class InapplicableError(Exception):
    """The rewrite does not fit the node."""


def require(condition: object) -> None:
    if not condition:
        raise InapplicableError


class Patch:
    """It writes into a copy of a graph that holds the one node."""

    def __init__(self, part: OnnxGraph) -> None:
        self.graph = part.copy()
        (self.node,) = self.graph.nodes
        self.inputs = cast(list[OnnxValue], list(self.node.inputs))
        """Use `input` for one that may be left out."""
        self.outputs, self.output = self.node.writes, self.node.writes[0]
        self.attributes = self.node.plain_attributes()
        self.opset = part.opset_imports[""]
        self.gives_up = ""
        self._seams: set[str] = set()

    def input(self, position: int) -> OnnxValue | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def rank(self, x: OnnxValue) -> int:
        return len(x.sizes or ())

    def shape(self, x: OnnxValue) -> tuple[int, ...]:
        """A rewrite that asks for it fits only static shapes with no empty axis."""
        if x.sizes is None or not dims.is_static(x.sizes) or 0 in x.sizes:
            raise InapplicableError
        return dims.static(x.sizes)

    def value(self, x: OnnxValue) -> Array:
        """A rewrite that asks for it fits only constants."""
        if x.data is None:
            raise InapplicableError
        return x.data

    def listed(self, position: int, default: Iterable[int]) -> list[int]:
        """The numbers in an optional input, such as a list of axes."""
        return self.value(x).tolist() if (x := self.input(position)) else list(default)

    def axis(self, default: int = 0) -> int:
        return int(self.attributes.get("axis", default)) % max(self.rank(self.inputs[0]), 1)

    def number(self, value: Any) -> Array:
        """In the type of the node's result."""
        with np.errstate(all="ignore"):
            return np.asarray(value).astype(self.output.element.numpy)

    def fresh(self, hint: str) -> str:
        return self.graph.context.names.claim(f"{self.node.name}/{hint}")

    def constant(self, data: Array | list[int], hint: str = "constant") -> OnnxValue:
        array = np.array(data, np.int64) if isinstance(data, list) else np.asarray(data)
        return named_constant(self.graph, array, f"{self.node.name}/{hint}")

    def call(self, op_type: str, *operands: Operand, **attributes: Any) -> OnnxValue:
        return self._add("", op_type, operands, 1, attributes)[0]

    def again(self, *operands: Operand, **attributes: Any) -> list[OnnxValue]:
        """The node's own operator, with these attributes changed."""
        return self._add(self.node.domain, self.node.op_type, operands, len(self.outputs), self.attributes | attributes)

    def _add(
        self, domain: str, op_type: str, operands: Iterable[Operand], count: int, attributes: dict[str, Any]
    ) -> list[OnnxValue]:
        name = self.fresh(op_type)
        inputs = [x if isinstance(x, OnnxValue | None) else self.constant(x) for x in operands]
        outputs = [OnnxValue(name=self.graph.context.names.claim(f"{name}_output_{n}")) for n in range(count)]
        self.graph.append(OnnxNode(op_type, inputs, outputs, attributes, name, domain))
        return outputs

    def reshape(self, x: Operand, shape: Sequence[int]) -> OnnxValue:
        return self.call("Reshape", x, list(shape))

    def cast(self, x: Operand, to: DType) -> OnnxValue:
        return self.call("Cast", x, to=code_of(to))

    def slice(self, x: OnnxValue, axis: int, start: int, stop: int) -> OnnxValue:
        if x.data is not None:
            return self.constant(x.data[(slice(None),) * axis + (slice(start, stop),)], "part")
        return self.call("Slice", x, [start], [stop], [axis])

    def concat(self, parts: Sequence[Operand], axis: int) -> OnnxValue:
        return self.call("Concat", *parts, axis=axis) if len(parts) > 1 else self.call("Identity", *parts)

    def seam(self, result: OnnxValue) -> OnnxValue:
        """Marks the node just written as one that only converts. See `Candidate.seams`."""
        self._seams.add(str(self.graph[-1].name))
        return result

    def finish(self, results: OnnxValue | Sequence[OnnxValue], sentence: str) -> Candidate:
        """The last node of the original's operator, or else the last of all, inherits its name."""
        results = [results] if isinstance(results, OnnxValue) else results
        require(len(results) == len(self.outputs))
        for result, output in zip(results, self.outputs, strict=True):
            heir = result if result.producer() and not result.is_graph_output() else self.call("Identity", result)
            heir.tensor_type = output.tensor_type
            output.hand_over_to(heir)
        self.node.discard()
        if heirs := [node for node in reversed(self.graph.nodes) if node.name not in self._seams]:
            next((node for node in heirs if node.op_type == self.node.op_type), heirs[0]).name = self.node.name
        self.graph.opset_imports[""] = self.opset
        fold_constants(self.graph)
        change = Change(sentence.format(op=self.node.op_type), self.gives_up)
        return Candidate(self.graph, Counter([change]), frozenset(self._seams))


Writer: TypeAlias = Callable[[Patch], "OnnxValue | Sequence[OnnxValue]"]


class Rewrite(NamedTuple):
    sentence: str
    """What it did, for the user. `{op}` stands for the node's op type."""
    ops: tuple[str, ...]
    """The standard operators that it may fit. Empty for any operator of any domain."""
    write: Writer
    """Returns the values that stand for the node's results, or raises `InapplicableError`."""

    def apply(self, part: OnnxGraph) -> Candidate | None:
        """`part` holds one node."""
        if self.ops and (part[0].op_type not in self.ops or part[0].domain):
            return None
        patch = Patch(part)
        try:
            return patch.finish(self.write(patch), self.sentence)
        except InapplicableError:
            return None


class RewriteTable(list[Rewrite]):
    """Of two rewrites that the target likes equally, the earlier one is kept."""

    def add(self, ops: str, sentence: str) -> Callable[[Writer], Writer]:
        def register(write: Writer) -> Writer:
            self.append(Rewrite(sentence, tuple(ops.split()), write))
            return write

        return register
