"""The input sizes that a model leaves symbolic in name only, which seeded inputs must have."""

from __future__ import annotations

import json
from collections.abc import Collection
from contextlib import suppress

from tensorglass.engine.origin import Origin
from tensorglass.engine.pins import Variant
from tensorglass.errors import Error
from tensorglass.ir import dims
from tensorglass.runtime.cache import Cache, compiler_identity, key_of


def required_sizes(origin: Origin, variant: Variant, given: Collection[str] = ()) -> dict[str, int]:
    """Each symbol that can have only one value, as attention's weights fix the head size of its cache.

    Reading takes time, so it is done only if an input that is not `given` has a size to choose besides its first.
    """
    shapes = [spec.shape or () for spec in variant.inputs if spec.name not in given]
    if origin.artefact or not any(isinstance(size, str) for shape in shapes for size in shape[1:]):
        return {}
    cache = Cache(enabled=origin.digest is not None)
    key = key_of(compiler_identity(), origin.digest, variant.key(), "required sizes")
    if stored := cache.read("programs", key):
        return dict(json.loads(stored))
    found = {}
    with suppress(Error):  # another engine may run what we can't read
        found = _demanded_by_checks(origin, variant)
    cache.write("programs", key, json.dumps(found).encode())
    return found


def _demanded_by_checks(origin: Origin, variant: Variant) -> dict[str, int]:
    from tensorglass.engine import compiler
    from tensorglass.ir import ops

    with compiler.collector_paused():
        graph = compiler.read(origin, variant)
    found = {}
    for node in graph.nodes:
        atom = dims.as_atom(node.op.condition) if isinstance(node.op, ops.Check) else None
        if atom and atom.name == "is_zero" and len(symbols := dims.symbols(gap := atom.args[0])) == 1:
            (symbol,) = symbols
            at_zero, at_one = (dims.substitute(gap, {symbol: size}) for size in (0, 1))
            if isinstance(slope := at_one - at_zero, int) and slope and gap == at_zero + slope * symbol.dim:
                found[symbol.name] = max(dims.static([-at_zero])[0] // slope, 0)
    return found
