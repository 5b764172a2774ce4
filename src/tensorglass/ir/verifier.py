"""Checks the invariants that passes rely on. A failure here is a fault of ours, never of the model."""

from __future__ import annotations

from collections.abc import Iterable

from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Atom
from tensorglass.ir.graph import Graph, Value


class InvalidGraphError(AssertionError):
    pass


def verify(graph: Graph, outer_symbols: Iterable[Atom] = ()) -> None:
    defined: set[Value] = set(graph.inputs)
    symbols = {*outer_symbols, *(s for value in graph.inputs for d in value.shape if (s := dims.as_symbol(d)))}
    for node in (*graph.nodes, graph.exit):
        _require(node.alive, f"{node} was removed but is still listed")
        for value in node.inputs:
            _require(value.is_constant or value in defined, f"{node} uses {value} before it is defined")
            _require(value.is_constant or node in value.uses, f"{value} does not know that {node} uses it")
        own = dims.symbols(node.op.index) if isinstance(node.op, ops.Loop) else set()
        for body in node.op.bodies:
            verify(body, symbols | own)
        symbols |= dims.symbols(*node.op.defines)
        needed = node.op.symbols() | dims.symbols(*(d for value in node.outputs for d in value.shape))
        _require(needed - own <= symbols, f"{node} uses the unbound symbols {needed - own - symbols}")
        types = node.op.result_types([value.type for value in node.inputs])
        _require(types == [value.type for value in node.outputs], f"{node} should give {types}")
        defined.update(node.outputs)
    for value in defined:
        for user in value.uses:
            _require(user.alive and value in user.inputs, f"{value} wrongly lists {user} as a use")


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise InvalidGraphError(message)
