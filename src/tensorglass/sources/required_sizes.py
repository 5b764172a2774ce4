"""Finds the symbolic input sizes for which a model accepts only one value, so that seeded inputs can have it."""

from __future__ import annotations

from collections.abc import Collection

from tensorglass.collector import collector_paused
from tensorglass.errors import Error
from tensorglass.ir import dims
from tensorglass.sources.model_source import ModelSource
from tensorglass.sources.pins import Variant


def required_sizes(source: ModelSource, variant: Variant, given: Collection[str] = ()) -> dict[str, int]:
    """Each symbol that can have only one value, as attention's weights fix the head size of its cache.

    Reading takes time, so it is done only if an input that is not `given` has a size to choose besides its first.
    """
    shapes = [spec.shape or () for spec in variant.inputs if spec.name not in given]
    if source.artefact or not any(isinstance(size, str) for shape in shapes for size in shape[1:]):
        return {}
    return dict(source.remember(lambda: _demanded_by_checks(source, variant), "required sizes", variant.key()))


def _demanded_by_checks(source: ModelSource, variant: Variant) -> dict[str, int]:
    from tensorglass.ir import ops

    try:
        with collector_paused():
            graph = source.read(variant)
    except Error:  # another engine may run what we can't read
        return {}
    found = {}
    for node in graph.nodes:
        atom = dims.as_atom(node.op.condition) if isinstance(node.op, ops.Check) else None
        if atom and atom.name == "is_zero" and len(symbols := dims.symbols(gap := atom.args[0])) == 1:
            (symbol,) = symbols
            at_zero, at_one = (dims.substitute(gap, {symbol: size}) for size in (0, 1))
            if isinstance(slope := at_one - at_zero, int) and slope and gap == at_zero + slope * symbol.dim:
                found[symbol.name] = max(dims.static([-at_zero])[0] // slope, 0)
    return found
