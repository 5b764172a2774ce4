"""A row of the table: a rule, with the formats and releases in which it holds."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

from tensorglass.targets.coreml import operators
from tensorglass.targets.coreml.settings import NEWEST, OLDEST, Settings
from tensorglass.targets.view import Node, Size, ViewTensor

Verdict: TypeAlias = bool | str | None
Check: TypeAlias = Callable[[Node, Settings], Verdict]

PIN = "export the model with fixed sizes"
FOLD = "make it an initializer"
USE_PROGRAM = "use ModelFormat=MLProgram (--model-format MLProgram)"


@dataclass(frozen=True)
class Row:
    cause: str
    reason: str
    source: str
    """A file under onnxruntime/core/providers/coreml, and a function."""
    remedy: str
    ops: frozenset[str] | None
    model_format: str | None
    releases: range
    check: Check

    @property
    def name(self) -> str:
        return self.check.__name__

    def holds(self, settings: Settings) -> bool:
        return self.model_format in (None, settings.model_format) and settings.release in self.releases


ROWS: list[Row] = []
"""Filled as the modules of rules are imported."""


def rows_for(op: str, settings: Settings) -> list[Row]:
    """The rows that a node is judged by. Those of a builder count only where the provider has that builder."""
    has_builder = operators.supports(op, settings)
    return [row for row in ROWS if row.holds(settings) and (row.ops is None or (has_builder and op in row.ops))]


def rule(
    cause: str,
    reason: str,
    source: str,
    remedy: str,
    ops: str | None = None,
    *,
    only: str | None = None,
    since: int = OLDEST,
    until: int = NEWEST,
) -> Callable[[Check], Check]:
    """Adds a row for a function that says whether a node is refused. `ops` are separated by spaces."""
    op_types = None if ops is None else frozenset(ops.split())

    def add(check: Check) -> Check:
        ROWS.append(Row(cause, reason, source, remedy, op_types, only, range(since, until + 1), check))
        return check

    return add


def builder(stem: str, function: str = "IsOpSupportedImpl") -> str:
    return f"builders/impl/{stem}_op_builder.cc: {function}"


def first(tensors: Iterable[ViewTensor | None], is_wrong: Callable[[ViewTensor], object]) -> str | None:
    """Describes the first of the tensors that is wrong."""
    return next((repr(tensor) for tensor in tensors if tensor and is_wrong(tensor)), None)


def variable(node: Node, *positions: int) -> str | None:
    """Describes the first of these inputs that is given and is not a constant."""
    return first(map(node.input, positions), lambda tensor: not tensor.is_constant)


def dynamic(node: Node) -> str | None:
    """Describes the first input, if it has a size that is not a number."""
    return first(node.inputs[:1], lambda tensor: tensor.shape is not None and not tensor.is_static)


def rank_outside(node: Node, *ranks: int, position: int = 0) -> str | None:
    """An unknown rank passes, here and elsewhere: a general rule refuses it."""
    return first([node.input(position)], lambda tensor: tensor.rank not in (None, *ranks))


def shape_of(node: Node, position: int = 0) -> tuple[Size, ...]:
    """The shape of an input, which is empty if there is none or it is unknown."""
    tensor = node.input(position)
    return (tensor.shape or ()) if tensor else ()


def integers(node: Node, position: int) -> list[int] | None:
    value = node.constant(position)
    return None if value is None else [int(item) for item in value.flat]


def changed(node: Node, **allowed: object) -> str | None:
    """Describes the first attribute that the node states with another value than the one allowed."""
    stated = ((name, node.attributes.get(name, value)) for name, value in allowed.items())
    return next((f"{name} is {value!r}" for name, value in stated if value != allowed[name]), None)
