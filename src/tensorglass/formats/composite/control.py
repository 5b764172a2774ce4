"""Branches and loops over sequences and optionals as well as tensors.

The IR passes only tensors, so each of those is taken apart on its way in and put together on its way out. Where two
that meet are laid out differently, both are given a layout that covers both, and the body is traced again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tensorglass.errors import ModelError, ShapeError
from tensorglass.formats.composite.sequences import Listed, Stacked, expect_one_rank, stacked
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim, Shape
from tensorglass.ir.graph import Value

Datum: TypeAlias = "Value | Listed | Stacked | Maybe"
Branch = Callable[[], Sequence[Datum]]
LoopBody = Callable[[Dim, list[Datum]], tuple[Value | None, Sequence[Datum], Sequence[Value]]]


@dataclass(frozen=True)
class Maybe:
    is_present: Value
    element: Datum | None
    """None if it is never present."""

    @staticmethod
    def of(element: Datum | None) -> Maybe:
        return element if isinstance(element, Maybe) else Maybe(tb.constant(element is not None), element)

    def get(self) -> Datum:
        message = "the optional is empty"
        if self.element is None:
            raise ShapeError(message)
        tb.require(tb.condition_of(self.is_present), message)
        return self.element


def as_tensors(data: Sequence[Datum]) -> list[Value]:
    tensors = [datum for datum in data if isinstance(datum, Value)]
    _require_match(len(tensors) == len(data), "its body gives a sequence or an optional where a tensor is needed")
    return tensors


class _LayoutChanged(Exception):
    def __init__(self, data: list[Datum]) -> None:
        self.data = data


def condition_of(value: Value) -> Dim:
    """As `tb.condition_of`, but a condition that an enclosing branch has decided is recognised when computed anew."""
    builder = tb.current()
    for earlier, elements in builder.bound.items():
        if earlier.type == value.type and len(elements) == 1:
            (condition,) = elements
            is_decided = condition in builder.checked or 1 - condition in builder.checked
            if is_decided and _computed_alike(earlier, value):
                return condition
    return tb.condition_of(value)


def _computed_alike(first: Value, second: Value) -> bool:
    pending, seen = [(first, second)], set()
    while pending:
        a, b = map(_outermost, pending.pop())
        if a is not b and (a, b) not in seen:
            seen.add((a, b))
            x, y = a.producer, b.producer
            if not (x and y and x.op.is_pure and x.op == y.op and len(x.inputs) == len(y.inputs)):
                return False
            pending += zip(x.inputs, y.inputs, strict=True)
    return True


def _outermost(value: Value) -> Value:
    while outer := tb.enclosing_value(value):
        value = outer
    return value


def branch(condition: Dim, if_true: Branch, if_false: Branch) -> list[Datum]:
    """As `tb.if_`."""
    latest: list[Datum] | None = None

    def traced(body: Branch) -> list[Value]:
        nonlocal latest
        latest = list(body()) if latest is None else _fit(body(), latest)
        return _take_apart(latest)

    while True:
        try:
            results = tb.if_(condition, lambda: traced(if_true), lambda: traced(if_false))
        except _LayoutChanged as change:
            latest = change.data
        else:
            assert latest is not None
            return _put_together(latest, results)


def repeat(limit: Dim, initial: Sequence[Datum], body: LoopBody) -> tuple[list[Datum], list[Value]]:
    """As `tb.loop`."""

    def traced(index: Dim, carried: list[Value]) -> tuple[Value | None, list[Value], Sequence[Value]]:
        go_on, following, items = body(index, _put_together(initial, carried))
        return go_on, _take_apart(_fit(following, initial)), items

    while True:
        try:
            last, stacks = tb.loop(limit, _take_apart(initial), traced)
        except _LayoutChanged as change:
            initial = list(map(_cover, initial, change.data))
        else:
            return _put_together(initial, last), stacks


def _fit(data: Sequence[Datum], others: Sequence[Datum]) -> list[Datum]:
    _require_match(len(data) == len(others), f"its body gives {len(data)} values where {len(others)} are expected")
    fitted = list(map(_cover, data, others))
    if list(map(_layout, fitted)) != list(map(_layout, others)):
        raise _LayoutChanged(fitted)
    return fitted


def _cover(datum: Datum, other: Datum) -> Datum:
    """`datum` in a layout that can hold `other` too. Of `other`, which is in another graph, only types are used."""
    if isinstance(datum, Maybe) or isinstance(other, Maybe):
        mine, theirs = Maybe.of(datum), Maybe.of(other).element
        if theirs is None:
            return mine
        return Maybe(mine.is_present, _cover(mine.element or _filler(theirs), theirs))
    if isinstance(datum, Value) or isinstance(other, Value):
        _require_match(type(datum) is type(other), "a tensor and a sequence can't take the same place")
        return datum
    _require_match(datum.dtype is other.dtype, f"a sequence of {other.dtype} turns into one of {datum.dtype}")
    if isinstance(datum, Listed) and isinstance(other, Listed) and datum.length == other.length:
        return datum
    shapes = [*_item_shapes(other), *_item_shapes(datum)]
    expect_one_rank(shapes)
    return stacked(datum, _in_reach(shapes[0]), other.ragged_axes)


def _require_match(condition: bool, message: str) -> None:
    """Not a ShapeError, which would be taken for a branch that only the current shapes rule out."""
    if not condition:
        raise ModelError(message)


def _item_shapes(sequence: Listed | Stacked) -> list[Shape]:
    return [item.shape for item in sequence.items] if isinstance(sequence, Listed) else [sequence.item_shape]


def _filler(like: Datum) -> Datum:
    """Stands in an optional that is empty."""
    if isinstance(like, Listed | Stacked):
        return Listed(like.dtype)
    return Maybe.of(None) if isinstance(like, Maybe) else tb.full(_in_reach(like.shape), 0, like.dtype)


def _in_reach(shape: Shape) -> Shape:
    """With 0 for each size that only some other graph knows."""
    bound = tb.bound_symbols()
    return tuple(size if dims.symbols(size) <= bound else 0 for size in shape)


def _layout(datum: Datum | None) -> object:
    match datum:
        case Listed():
            return "listed", datum.length
        case Stacked():
            return "stacked", datum.ragged_axes
        case Maybe():
            return "maybe", _layout(datum.element)
    return type(datum)


def _take_apart(data: Sequence[Datum | None]) -> list[Value]:
    tensors: list[Value] = []
    for datum in data:
        match datum:
            case Value():
                tensors.append(datum)
            case Listed():
                tensors += datum.items
            case Stacked():
                tensors += [datum.data, *(datum.sizes[axis] for axis in sorted(datum.sizes))]
            case Maybe():
                tensors += _take_apart([datum.is_present, datum.element])
    return tensors


def _put_together(like: Sequence[Datum], tensors: Sequence[Value]) -> list[Datum]:
    supply = iter(tensors)
    return [_next_like(datum, supply) for datum in like]


def _next_like(like: Datum, supply: Iterator[Value]) -> Datum:
    match like:
        case Listed():
            return Listed(like.dtype, tuple(next(supply) for _ in like.items))
        case Stacked():
            return Stacked(next(supply), {axis: next(supply) for axis in sorted(like.sizes)})
        case Maybe():
            return Maybe(next(supply), like.element and _next_like(like.element, supply))
    return next(supply)
