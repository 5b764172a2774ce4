"""The input sizes that a model leaves symbolic in name only."""

from __future__ import annotations

from tensorglass.ir import dims, ops
from tensorglass.ir.graph import Graph


def required_sizes(graph: Graph) -> dict[str, int]:
    """Each symbol that a check allows only one value, as attention's weights do to the head size of its cache."""
    found = {}
    for node in graph.nodes:
        atom = dims.as_atom(node.op.condition) if isinstance(node.op, ops.Check) else None
        if atom and atom.name == "is_zero" and len(symbols := dims.symbols(gap := atom.args[0])) == 1:
            (symbol,) = symbols
            at_zero, at_one = (dims.substitute(gap, {symbol: size}) for size in (0, 1))
            if isinstance(slope := at_one - at_zero, int) and slope and gap == at_zero + slope * symbol.dim:
                found[symbol.name] = dims.static([-at_zero])[0] // slope
    return found
