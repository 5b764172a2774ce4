"""What to do about a cause. A remedy's command repeats the user's own, so it can be pasted wherever it is shown."""

from __future__ import annotations

import os
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tensorglass.sources.model_source import Source
from tensorglass.targets.data_sizes import HEAVY_OPERATORS, MOST_PADDED_ROWS
from tensorglass.targets.roots import (
    BY_VALUE,
    NON_CONSTANT_INPUT,
    NOT_INFERRED,
    RANKLESS,
    inputs_behind_parameters,
    rankless_inputs,
    tensors_of,
)
from tensorglass.targets.target import Rule, Target
from tensorglass.targets.view import Node, View

REPAIRED_FOR = "tensorglass.repaired_for"
"""A key of a repaired graph's metadata, which holds the target's description."""
_MOST_LISTED = 8
_REPAIRABLE = ("unsupported-operator", "rank", "size-limit", "dtype", "empty-tensor", "subgraph-order")
"""The causes for which there are rewrites."""


class Command(NamedTuple):
    """As text, it is the command that repairs the model."""

    model: str
    target: Sequence[str]
    pins: Mapping[tuple[str, str], str]
    """The text after the equals sign, by option and name."""
    is_spent: bool = False
    """A repair has been tried on this model, so only a new pin could make it do more."""

    @staticmethod
    def of(
        source: Source,
        target: Target,
        shapes: Mapping[str, Sequence[int]] | None,
        dims: Mapping[str, int] | None,
        values: Mapping[str, Any] | None,
    ) -> Command:
        pins = {("--shape", name): ",".join(map(str, shape)) for name, shape in (shapes or {}).items()}
        pins |= {("--dim", name): str(size) for name, size in (dims or {}).items()}
        pins |= {("--value", name): _spelled(np.asarray(value)) for name, value in (values or {}).items()}
        return Command(
            os.fspath(source) if isinstance(source, str | os.PathLike) else "MODEL", target.arguments(), pins
        )

    def pinning(self, option: str, pins: Mapping[str, str]) -> Command:
        """With some more pins of one option."""
        more = {(option, name): text for name, text in pins.items()}
        return self._replace(pins={**self.pins, **more}, is_spent=self.is_spent and not more)

    def __str__(self) -> str:
        words = [word for (option, name), text in self.pins.items() for word in (option, f"{name}={text}")]
        output = "fixed-2.onnx" if Path(self.model).name == "fixed.onnx" else "fixed.onnx"
        return shlex.join(["tensorglass", "place", self.model, *self.target, *words, "--fix", "-o", output])


def _spelled(value: np.ndarray[Any, Any]) -> str:
    is_listed = value.ndim <= 1 and 0 < value.size <= _MOST_LISTED
    return ",".join(str(number).lower() for number in value.flat) if is_listed else "F.npy"


def remedy_for(view: View, nodes: Sequence[Node], rule: Rule, command: Command) -> str:
    """`nodes` leaves out those that a size which depends on data keeps on the CPU in any case."""
    if not nodes:
        return "none would help, since these nodes also have sizes that depend on data"
    if all(node.op_type == "Size" for node in nodes):
        return "none is needed, since these nodes do no work"
    if rule.cause in (NON_CONSTANT_INPUT, "subgraph"):
        deciding = (node for node in nodes if node.op_type not in ("Loop", "Scan"))
        if names := [name for node in deciding for name in inputs_behind_parameters(view, node)]:
            return _pinning_values(view, names, command)
        if any(x.is_input and x.onnx.const_value is not None for node in nodes for x in node.reads):
            return f"make constants of the initializers that are listed as inputs too: {command}"
    if rule.cause not in _REPAIRABLE or all(node.onnx.bodies for node in nodes):
        return rule.remedy
    attempt = "no repair applies" if command.is_spent else f"a repair may do it: {command}"
    return "; ".join(filter(None, (rule.remedy, attempt)))


def remedy_for_shapes(view: View, nodes: Collection[Node], reason: str, command: Command) -> str:
    sizes, tensors = view.data_sizes, [x.name for node in nodes for x in tensors_of(node) if not x.is_static]
    if reason == RANKLESS:
        return f"state it: {command.pinning('--shape', dict.fromkeys(rankless_inputs(view), 'N,N,...'))}"
    if reason == BY_VALUE:
        return _pinning_values(
            view, [name for tensor in tensors for name in sizes.inputs_behind_shape(tensor)], command
        )
    if reason == NOT_INFERRED:
        if command.is_spent or sizes.values.keys().isdisjoint(tensors):
            return f"state the shape of {tensors[0]!r} in the model's value_info, if it is fixed"
        return f"write the shapes into the model: {command}"
    heavy = [node for node in view.nodes if node in nodes and node.op_type in HEAVY_OPERATORS]
    if not heavy:
        return "leave these nodes on the CPU, as ONNX Runtime does: no convolution or matmul is among them"
    bounds = {node: sizes.limits.most(rows[1]) for node in heavy if (rows := sizes.rows(node.writes[0].name))}
    if not command.is_spent and any(most <= MOST_PADDED_ROWS for most in bounds.values()):
        return f"pad the rows of its convolutions and matmuls to a fixed count: {command}"
    if loose := next((node for node, most in bounds.items() if most > MOST_PADDED_ROWS), None):
        return (
            f"leave these nodes on the CPU, or export the model with a TopK or a Slice that keeps at most "
            f"{MOST_PADDED_ROWS:,} rows before {loose.layers[0]!r}, so that they can be padded"
        )
    return f"leave these nodes on the CPU, as ONNX Runtime does: padding does not help {heavy[0].layers[0]!r}"


def _pinning_values(view: View, names: Iterable[str], command: Command) -> str:
    inputs = {tensor.name: tensor for tensor in view.inputs}
    pins = {name: ",".join("X" * inputs[name].size) if (inputs[name].rank or 0) <= 1 else "F.npy" for name in names}
    return f"pin {listed(list(map(repr, pins)))}: {command.pinning('--value', pins)}"


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
