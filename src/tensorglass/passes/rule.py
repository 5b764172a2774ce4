"""What a rewrite rule is. A rule only proposes; the driver keeps types, provenance and the log."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from tensorglass.ir import build as tb
from tensorglass.ir import ops
from tensorglass.ir.graph import Node, Value
from tensorglass.passes.patterns import Pattern, Root


class Declined(NamedTuple):
    """The rule's pattern is there, but rewriting would be wrong or would not pay."""

    reason: str


Outcome: TypeAlias = Value | Mapping[Value, Value] | Declined | None
"""A replacement for the node's result, replacements for several values, a refusal, or None for no match."""


class Rule(NamedTuple):
    name: str
    roots: tuple[Root, ...]
    """The op classes and scalar functions at which it can fire."""
    apply: Callable[[Node], Outcome]
    """Runs inside a builder. What it builds goes just before the node, or is dropped if the rule does not fire."""


class Pass(NamedTuple):
    """Rules that are applied together, earlier ones first, until none fires."""

    name: str
    rules: tuple[Rule, ...]


def rule(*roots: Root) -> Callable[[Callable[..., Outcome]], Rule]:
    """For a function of the node, its op, and then its inputs."""
    return lambda function: Rule(function.__name__, roots, lambda node: function(node, node.op, *node.inputs))


def rewrite(pattern: Pattern) -> Callable[[Callable[..., Outcome]], Rule]:
    """For a function of the node, and of the pattern's variables by name."""

    def make(function: Callable[..., Outcome]) -> Rule:
        def apply(node: Node) -> Outcome:
            found: dict[str, Any]
            for found in pattern.match(node.output, {}):
                if (outcome := function(node, **found)) is not None:
                    return outcome
            return None

        return Rule(function.__name__, pattern.roots, apply)

    return make


def as_result(node: Node, value: Value) -> Value:
    """`value` in the shape of the node's result, to which an operand that the rule drops may have broadcast it."""
    return tb.broadcast_to(value, node.output.shape)


def roots_of(op: ops.Op) -> tuple[Root, ...]:
    function = op.region.function if isinstance(op, ops.Pointwise) else None
    return (*type(op).__mro__, *([function] if function else []))
