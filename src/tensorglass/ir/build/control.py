"""Building branches and loops from Python functions, which may read any enclosing value."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from tensorglass.errors import ShapeError, UnsupportedError
from tensorglass.ir import dims, ops, partial
from tensorglass.ir.build.basics import constant, current, fresh_symbol, require, sizes
from tensorglass.ir.build.builder import Builder
from tensorglass.ir.build.shapes import concat, move_axis, reshape
from tensorglass.ir.dims import Atom, Dim
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Graph, Node, Value
from tensorglass.ir.types import TensorType, expect, replace_at

Branch = Callable[[], Sequence[Value]]
LoopBody = Callable[[Dim, list[Value]], tuple[Value | None, Sequence[Value], Sequence[Value]]]
"""From the index and the carried values: whether to go on (None for always), the next ones, and items to stack."""


class BranchRankError(ShapeError):
    """Two branches give results of different ranks, which no one type describes.

    The way out is to branch on the same condition around the code that uses the results too.
    """

    def __init__(self, message: str, condition: Dim) -> None:
        super().__init__(message)
        self.condition = condition


def decided(condition: Dim, message: str) -> bool:
    """Whether a condition on which a rank hangs holds here. Raises `BranchRankError` if that is still open."""
    if (outcome := _outcome(condition)) is None:
        raise BranchRankError(message, condition)
    return outcome


def _outcome(condition: Dim) -> bool | None:
    checked = current().checked
    if condition == 1 or (condition != 0 and condition in checked):
        return True
    return False if condition == 0 or 1 - condition in checked else None


def if_(condition: Dim, if_true: Branch, if_false: Branch) -> list[Value]:
    """A branch whose shapes conflict becomes a check that it is not taken."""
    if (outcome := _outcome(condition)) is not None:
        return list(if_true() if outcome else if_false())
    traced: list[tuple[Builder, Sequence[Value]]] = []
    failures: list[tuple[Dim, ShapeError]] = []
    for taken, branch in ((condition, if_true), (1 - condition, if_false)):
        try:
            with _assuming(taken) as builder:
                traced.append((builder, branch()))
        except BranchRankError:
            raise
        except ShapeError as error:
            failures.append((taken, error))
    if not failures:
        return _merge(condition, *traced[0], *traced[1])
    taken, failure = failures[0]
    if not traced:
        raise failure
    require(1 - taken, f"the inputs lead into a branch that does not fit their shapes: {failure}")
    _inline(traced[0][0])
    return list(traced[0][1])


@contextmanager
def _assuming(fact: Dim) -> Iterator[Builder]:
    """Builds a nested graph that runs only when `fact` holds."""
    with current().nested() as builder:
        builder.checked.add(fact)
        yield builder


def _inline(inner: Builder) -> None:
    outer = current()
    for value, stand_in in inner.captures.items():
        stand_in.replace_with(value)
    for node in inner.nodes:
        for value in node.outputs:
            value.graph = outer.graph
    outer.nodes += inner.nodes
    outer.checked |= inner.checked
    outer.bound |= inner.bound


def _merge(
    condition: Dim, first: Builder, firsts: Sequence[Value], second: Builder, seconds: Sequence[Value]
) -> list[Value]:
    expect(len(firsts) == len(seconds), "the branches give different numbers of results")
    pairs = list(zip(firsts, seconds, strict=True))
    for a, b in pairs:
        expect(a.dtype is b.dtype, f"one branch gives {a.type} and the other {b.type}")
        if a.rank != b.rank:
            raise BranchRankError(f"one branch gives {a.type} and the other {b.type}", condition)
    merged = {pair: shared for pair in pairs if (shared := _shared(*pair))}
    differing = [pair for pair in dict.fromkeys(pairs) if pair not in merged]

    fresh: dict[tuple[Dim, Dim], Dim] = {}
    results = []
    for a, b in differing:
        both = list(zip(a.shape, b.shape, strict=True))
        fresh |= {pair: fresh_symbol() for pair in dict.fromkeys(both) if pair[0] != pair[1] and pair not in fresh}
        results.append(a.type.with_shape([fresh.get(pair, pair[0]) for pair in both]))

    for side, builder in enumerate((first, second)):
        builder.graph.exit.set_inputs([builder.local(pair[side]) for pair in differing])
    captured = list({**first.captures, **second.captures})
    for builder in (first, second):
        builder.graph.inputs = [builder.captures.get(v) or Value(v.type, builder.graph) for v in captured]
    node = current().add(ops.If(tuple(results), tuple(fresh.values()), condition, first.graph, second.graph), captured)
    for pair, output in zip(differing, node.outputs, strict=True):
        output.known = _known_in_both(*pair)
        merged[pair] = output
    return [merged[pair] for pair in pairs]


def _shared(a: Value, b: Value) -> Value | None:
    """A value outside the branches that both results equal."""
    if a is b:
        return a
    both_constant = partial.is_numeric(a.known) and partial.is_numeric(b.known)
    return constant(a.data) if both_constant and a.type == b.type and a.data.tobytes() == b.data.tobytes() else None


def _known_in_both(a: Value, b: Value) -> Array | None:
    """The elements on which two lists of sizes agree."""
    if a.known is None or b.known is None or a.type != b.type or object not in (a.known.dtype, b.known.dtype):
        return None
    agreed = [x if x == y else None for x, y in zip(partial.elements(a).flat, partial.elements(b).flat, strict=True)]
    return None if all(item is None for item in agreed) else np.array(agreed, object).reshape(a.known.shape)


def loop(limit: Dim, initial: Sequence[Value], body: LoopBody) -> tuple[list[Value], list[Value]]:
    """The last carried values and the stacks. `limit` is not negative. `body` may be called more than once."""
    index = fresh_symbol(0, max(1, min(dims.bounds(limit)[1], dims.INT64_MAX) - 1))
    types = [value.type for value in initial]
    varying: set[Dim] = set()
    while True:
        with _assuming(dims.at_most(index + 1, limit)) as builder:
            _trace_body(builder, index, types, body)
        following = [value.type for value in builder.graph.outputs[1 : 1 + len(types)]]
        widened = [_widen(old, new, varying) for old, new in zip(types, following, strict=True)]
        if widened == types:
            break
        types = widened

    graph = builder.graph
    inner = dims.symbols(index, *varying) | _defined_in(graph)
    with builder:
        axes = _stack_instead_of_joining(graph, index, initial, inner)
    kept = [position for position in range(len(types)) if position not in axes]
    types = [types[position] for position in kept]
    go_on, items = graph.outputs[0], [item.type for item in graph.outputs[1 + len(types) :]]
    # Each group has its own symbols: a carried value has moved on by an iteration from an item of the same size.
    carried, carried_symbols = _seen_from_outside(types, inner)
    items, item_symbols = _seen_from_outside(items, inner)
    runs_to_limit = partial.is_numeric(go_on.known) and bool(go_on.data)
    counted = [fresh_symbol()] if items and not runs_to_limit else []
    stacks = [item.with_shape([counted[0] if counted else limit, *item.shape]) for item in items]
    op = ops.Loop((*carried, *stacks), (*carried_symbols, *counted, *item_symbols), index, limit, len(types), graph)
    outputs = list(current().add(op, [*(initial[position] for position in kept), *builder.captures]).outputs)
    last, end = dict(zip(kept, outputs, strict=False)), len(outputs) - len(axes)
    for (position, axis), stack in zip(axes.items(), outputs[end:], strict=True):
        shape = replace_at(stack.shape[1:], axis, stack.shape[0] * stack.shape[axis + 1])
        first, added = initial[position], reshape(move_axis(stack, 0, axis), shape)
        last[position] = added if first.shape[axis] == 0 else concat([first, added], axis)
    return [last[position] for position in sorted(last)], outputs[len(kept) : end]


def _stack_instead_of_joining(body: Graph, index: Dim, initial: Sequence[Value], inner: set[Atom]) -> dict[int, int]:
    """A carried value that is only ever extended would be copied whole in each iteration, which takes quadratic time.

    The body is changed to give the new parts as its last items. Returns the position and the axis of each such value.
    """
    axes, items = {}, []
    for position, first in enumerate(initial):
        carried, joins = body.inputs[position], _extensions(body, position)
        if not joins:
            continue
        assert isinstance(joins[0].op, ops.Concat)
        axis, parts = joins[0].op.axis, [part for join in joins for part in join.inputs[1:]]
        if not dims.symbols(*(size for part in parts for size in part.shape)).isdisjoint(inner):
            continue
        items.append(concat(parts, axis))
        axes[position] = axis
        for join in joins:
            join.set_inputs([])
            body.nodes.remove(join)
        if carried.shape[axis] != first.shape[axis]:
            # The body may still ask for the length.
            length = first.shape[axis] + index * items[-1].shape[axis]
            with Builder(body, nodes=[]) as prologue:
                prologue.provenance = joins[0].provenance
                prologue.add(ops.Bind((carried.shape[axis],)), [sizes([length])])
            body.nodes[:0] = prologue.nodes
    body.inputs = [value for position, value in enumerate(body.inputs) if position not in axes]
    body.exit.set_inputs([value for position, value in enumerate(body.outputs, -1) if position not in axes] + items)
    return axes


def _extensions(body: Graph, position: int) -> list[Node]:
    """The concatenations that lead from a carried value to its successor, if nothing else reads any of those."""
    value, joins = body.inputs[position], list[Node]()
    while (user := value.sole_use) and user.inputs.count(value) == 1:
        if user is body.exit and body.outputs[1 + position] is value:
            return joins
        if not isinstance(user.op, ops.Concat) or user.inputs[0] is not value or (joins and user.op != joins[0].op):
            break
        value, joins = user.output, [*joins, user]
    return []


def _trace_body(builder: Builder, index: Dim, types: Sequence[TensorType], body: LoopBody) -> None:
    go_on, following, items = body(index, [builder.graph.add_input(type) for type in types])
    expect(len(following) == len(types), f"a loop carries {len(types)} values, but its body gives {len(following)}")
    outputs = [constant(True) if go_on is None else reshape(go_on, ()), *following, *items]
    expect(outputs[0].dtype.kind == "bool", f"a loop's condition must be bool, not {outputs[0].dtype}")
    builder.graph.exit.set_inputs([builder.local(value) for value in outputs])


def _widen(old: TensorType, new: TensorType, varying: set[Dim]) -> TensorType:
    """A type for a carried value that covers both, with a new member of `varying` for each size that changed."""
    expect(old.dtype is new.dtype, f"a loop turns a carried {old} into {new}")
    if old.rank != new.rank:
        raise UnsupportedError(f"a loop turns a carried {old} into {new}, but a tensor's rank can't vary")
    shape = []
    for before, after in zip(old.shape, new.shape, strict=True):
        size = before if before == after or before in varying else fresh_symbol()
        if size != before:
            varying.add(size)
        shape.append(size)
    return old.with_shape(shape)


def _seen_from_outside(types: Sequence[TensorType], inner: set[Atom]) -> tuple[list[TensorType], list[Dim]]:
    """The types with a fresh symbol for each size that only the body knows, and those symbols."""
    hidden = dict.fromkeys(size for type in types for size in type.shape if dims.symbols(size) & inner)
    fresh: dict[Dim, Dim] = {size: fresh_symbol() for size in hidden}
    return [type.with_shape([fresh.get(size, size) for size in type.shape]) for type in types], list(fresh.values())


def bound_symbols() -> set[Atom]:
    """The symbols that shapes and earlier nodes have given a value, here and in the enclosing graphs."""
    found: set[Atom] = set()
    builder: Builder | None = current()
    while builder:
        found |= _defined_in(builder.graph) | dims.symbols(*(d for value in builder.graph.inputs for d in value.shape))
        builder = builder.parent
    return found


def _defined_in(graph: Graph) -> set[Atom]:
    return dims.symbols(*(symbol for node in graph.nodes for symbol in node.op.defines))
