"""Branches and loops over sequences, optionals and tensors of varying rank, as well as plain tensors.

The IR passes only tensors, so each of those is taken apart on its way in and put together on its way out. Where two
that meet are laid out differently, both are given a layout that covers both, and the body is traced again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tensorglass.errors import ModelError, ShapeError, UnsupportedError
from tensorglass.formats.composite import strings
from tensorglass.formats.composite.ranks import AnyRank
from tensorglass.formats.composite.sequences import Listed, Stacked, expect_one_rank, stacked
from tensorglass.formats.composite.strings import Strings
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim, Shape
from tensorglass.ir.graph import Value

Datum: TypeAlias = "Value | Listed | Stacked | Maybe | AnyRank | Strings"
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
    """A tensor of varying rank is required to have its highest rank. Lower ones arise only where a size is 0 or 1."""
    if any(isinstance(datum, Strings) for datum in data):
        raise UnsupportedError("its body gives strings where only numbers are supported")
    message = "its body gives a value of another rank than usual, where that can't vary"
    fixed = (x.restricted([max(x.tensors)], message) if isinstance(x, AnyRank) else x for x in data)
    tensors = [datum for datum in fixed if isinstance(datum, Value)]
    _require_match(len(tensors) == len(data), "its body gives a sequence or an optional where a tensor is needed")
    return tensors


def of_any_rank(data: Sequence[Datum]) -> list[Datum]:
    """Lets each tensor meet one of another rank in `branch` or `repeat`."""
    return [_on_codes(lambda x: AnyRank.of(x) if isinstance(x, Value) else x, datum) for datum in data]


def simplest(data: Sequence[Datum]) -> list[Datum]:
    """Undoes `of_any_rank`, where no other rank was met."""
    return [_on_codes(lambda x: x.simplest() if isinstance(x, AnyRank) else x, datum) for datum in data]


def settled(datum: Datum) -> Datum:
    """As `AnyRank.settled`."""
    return _on_codes(lambda x: x.settled() if isinstance(x, AnyRank) else x, datum)


def _on_codes(function: Callable[[Datum], Datum], datum: Datum) -> Datum:
    return Strings(function(datum.codes), datum.words) if isinstance(datum, Strings) else function(datum)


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
    """As `tb.loop`. A `limit` of `dims.MAX_SIZE` stands for none."""
    is_endless = False

    def traced(index: Dim, carried: list[Value]) -> tuple[Value | None, list[Value], Sequence[Value]]:
        nonlocal is_endless
        go_on, following, items = body(index, _put_together(initial, carried))
        known = tb.try_evaluate(go_on) if go_on and limit == dims.MAX_SIZE else None
        is_endless = known is not None and bool(known.all())
        return go_on, _take_apart(_fit(following, initial)), items

    while True:
        try:
            last, stacks = tb.loop(limit, _take_apart(initial), traced)
        except _LayoutChanged as change:
            initial = list(map(_cover, initial, change.data))
        else:
            # Only the last trace can tell: the earlier ones take carried sizes and lengths for constants.
            if is_endless:
                raise ShapeError("it never ends: it has no trip count, and its condition is always true")
            return _put_together(initial, last), stacks


def _fit(data: Sequence[Datum], others: Sequence[Datum]) -> list[Datum]:
    _require_match(len(data) == len(others), f"its body gives {len(data)} values where {len(others)} are expected")
    fitted = list(map(_cover, data, others))
    if list(map(_layout, fitted)) != list(map(_layout, others)):
        raise _LayoutChanged(fitted)
    return fitted


def _cover(datum: Datum, other: Datum) -> Datum:
    """`datum` in a layout that can hold `other` too. Of `other`, which is in another graph, only types are used."""
    if isinstance(datum, Strings) or isinstance(other, Strings):
        own, others = _as_strings(datum), _as_strings(other)
        return Strings(_cover(own.codes, others.codes), own.words)
    if isinstance(datum, Maybe) or isinstance(other, Maybe):
        mine, theirs = Maybe.of(datum), Maybe.of(other).element
        if theirs is None:
            return mine
        return Maybe(mine.is_present, _cover(mine.element or _filler(theirs), theirs))
    if isinstance(datum, Value) and isinstance(other, Value):
        return datum
    if isinstance(datum, Value | AnyRank) and isinstance(other, Value | AnyRank):
        return _cover_ranks(AnyRank.of(datum), AnyRank.of(other))
    if isinstance(datum, Value | AnyRank) or isinstance(other, Value | AnyRank):
        raise ModelError("a tensor and a sequence can't take the same place")
    _require_match(datum.dtype is other.dtype, f"a sequence of {other.dtype} turns into one of {datum.dtype}")
    if isinstance(datum, Listed) and isinstance(other, Listed) and datum.length == other.length:
        return datum
    shapes = [*_item_shapes(other), *_item_shapes(datum)]
    expect_one_rank(shapes)
    return stacked(datum, _in_reach(shapes[0]), other.ragged_axes)


def _cover_ranks(mine: AnyRank, theirs: AnyRank) -> AnyRank:
    ranks = sorted({*mine.tensors, *theirs.tensors})
    return AnyRank(mine.rank, {rank: mine.tensors.get(rank) or _zeros_like(theirs.tensors[rank]) for rank in ranks})


def _require_match(condition: bool, message: str) -> None:
    """Not a ShapeError, which would be taken for a branch that only the current shapes rule out."""
    if not condition:
        raise ModelError(message)


def _as_strings(datum: Datum) -> Strings:
    if isinstance(datum, Maybe) and datum.element is None:
        return Strings(datum, strings.of("").words)
    if not isinstance(datum, Strings):
        raise ModelError("strings and numbers can't take the same place")
    return datum


def _item_shapes(sequence: Listed | Stacked) -> list[Shape]:
    return [item.shape for item in sequence.items] if isinstance(sequence, Listed) else [sequence.item_shape]


def _filler(like: Datum) -> Datum:
    """A placeholder for the contents of an empty optional."""
    if isinstance(like, Strings):
        return Strings(_filler(like.codes), strings.of("").words)
    if isinstance(like, Listed | Stacked):
        return Listed(like.dtype)
    if isinstance(like, AnyRank):
        return AnyRank.of(_zeros_like(next(iter(like.tensors.values()))))
    return Maybe.of(None) if isinstance(like, Maybe) else _zeros_like(like)


def _zeros_like(like: Value) -> Value:
    # The checks that keep its sizes from being negative are in the other graph.
    return tb.full([dims.maximum(size, 0) for size in _in_reach(like.shape)], 0, like.dtype)


def _in_reach(shape: Shape) -> Shape:
    """With 0 for each size that only some other graph knows."""
    bound = tb.bound_symbols()
    return tuple(size if dims.symbols(size) <= bound else 0 for size in shape)


def _layout(datum: Datum | None) -> object:
    match datum:
        case Strings():
            return "strings", _layout(datum.codes)
        case Listed():
            return "listed", datum.length
        case Stacked():
            return "stacked", datum.ragged_axes
        case Maybe():
            return "maybe", _layout(datum.element)
        case AnyRank():
            return "ranks", *datum.tensors
    return type(datum)


def _take_apart(data: Sequence[Datum | None]) -> list[Value]:
    tensors: list[Value] = []
    for datum in data:
        match datum:
            case Value():
                tensors.append(datum)
            case Strings():
                tensors += _take_apart([datum.codes, datum.words])
            case Listed():
                tensors += datum.items
            case Stacked():
                tensors += [datum.data, *(datum.sizes[axis] for axis in sorted(datum.sizes))]
            case Maybe():
                tensors += _take_apart([datum.is_present, datum.element])
            case AnyRank():
                tensors += [*datum.tensors.values(), *[datum.rank] * (len(datum.tensors) > 1)]
    return tensors


def _put_together(like: Sequence[Datum], tensors: Sequence[Value]) -> list[Datum]:
    supply = iter(tensors)
    return [_next_like(datum, supply) for datum in like]


def _next_like(like: Datum, supply: Iterator[Value]) -> Datum:
    match like:
        case Strings():
            return Strings(_next_like(like.codes, supply), next(supply))
        case Listed():
            return Listed(like.dtype, tuple(next(supply) for _ in like.items))
        case Stacked():
            return Stacked(next(supply), {axis: next(supply) for axis in sorted(like.sizes)})
        case Maybe():
            return Maybe(next(supply), like.element and _next_like(like.element, supply))
        case AnyRank():
            tensors = {rank: next(supply) for rank in like.tensors}
            return AnyRank(next(supply), tensors) if len(tensors) > 1 else AnyRank.of(*tensors.values())
    return next(supply)
