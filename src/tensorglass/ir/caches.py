"""Finds the outputs that are an input with more appended, as a decoder's keys and values are."""

from __future__ import annotations

from typing import NamedTuple

from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Atom
from tensorglass.ir.graph import Graph, Value


class KvCache(NamedTuple):
    """The positions of an input and an output that can be one array, which grows along `axis`."""

    past: int
    present: int
    axis: int


def find_caches(graph: Graph) -> list[KvCache]:
    known = dims.symbols(*(size for value in graph.inputs for size in value.shape))
    found: dict[Value, KvCache] = {}
    for position, output in enumerate(graph.outputs):
        if graph.outputs.count(output) == 1 and (extended := _extends(output, known)):
            past, axis = extended
            if dims.as_symbol(past.shape[axis]) and past not in graph.outputs:
                found.setdefault(past, KvCache(graph.inputs.index(past), position, axis))
    return list(found.values())


def _extends(value: Value, known: set[Atom]) -> tuple[Value, int] | None:
    """The input of its graph that `value` starts with, and along which axis."""
    node = value.producer
    if node is None:
        return None
    if isinstance(node.op, ops.Concat):
        first = node.inputs[0]
        while (made := first.made_by(ops.Slice)) and _only_retypes(made[0], made[1][0], node.op.axis):
            first = made[1][0]
        is_input = first.producer is None and not first.is_constant
        return (first, node.op.axis) if is_input and dims.symbols(*value.shape) <= known else None
    if not isinstance(node.op, ops.If):
        return None
    # A merged decoder: one branch appends, and the other ignores the past, which it may therefore overwrite.
    position = node.outputs.index(value)
    for appending, other in (node.op.bodies, node.op.bodies[::-1]):
        if extended := _extends(appending.outputs[position], known):
            captured = appending.inputs.index(extended[0])
            past = node.inputs[captured]
            is_safe = not other.inputs[captured].uses and dims.symbols(*other.outputs[position].shape) <= known
            if is_safe and past.producer is None and past.sole_use:
                return past, extended[1]
    return None


def _only_retypes(view: ops.Slice, x: Value, axis: int) -> bool:
    """As `build.assume_shape` does, which renames symbolic sizes after checking them."""
    sizes = zip(x.shape, view.sizes, strict=True)
    is_whole = view.sizes[axis] == x.shape[axis] and all(old == new or dims.as_symbol(old) for old, new in sizes)
    return is_whole and set(view.starts) == {0} and set(view.steps) == {1}
