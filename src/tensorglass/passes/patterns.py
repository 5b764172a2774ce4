"""Patterns that read as algebra: `0.5 * x * (1 + erf(x / SQRT2))`.

Sums match in either order. Products match in any order and grouping, with their scalar constants multiplied out.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from tensorglass.ir import ops
from tensorglass.ir.graph import Value

Root: TypeAlias = type | str
Bindings: TypeAlias = dict[str, Any]
Matcher: TypeAlias = Callable[[Value, Bindings], Iterator[Bindings]]
Term: TypeAlias = "Pattern | float"

_PRODUCT_DEPTH = 4


class Pattern:
    def __init__(self, match: Matcher, roots: tuple[Root, ...] = ()) -> None:
        self.match, self.roots = match, roots
        self.factors: tuple[Pattern, ...] = (self,)
        self.coefficient = 1.0

    def __or__(self, other: Pattern) -> Pattern:
        roots = tuple(dict.fromkeys(self.roots + other.roots))
        return Pattern(lambda v, found: itertools.chain(self.match(v, found), other.match(v, found)), roots)

    def __add__(self, other: Term) -> Pattern:
        return call("add", self, other) | call("add", other, self)

    def __sub__(self, other: Term) -> Pattern:
        return call("sub", self, other)

    def __mul__(self, other: Term) -> Pattern:
        if isinstance(other, Pattern):
            return _product(self.factors + other.factors, self.coefficient * other.coefficient)
        return _product(self.factors, self.coefficient * other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, other: Term) -> Pattern:
        return call("div", self, other) | self * (1 / other) if isinstance(other, Pattern) else self * (1 / other)

    def __rtruediv__(self, other: float) -> Pattern:
        return call("div", other, self)

    def named(self, name: str) -> Pattern:
        """Also bind the value that this matches."""
        return Pattern(lambda v, found: _match_all([var(name), self], [v, v], found), self.roots)


def var(name: str, accepts: Callable[[Value], bool] = lambda _: True) -> Pattern:
    """Any value, and the same one wherever the name recurs."""

    def match(value: Value, found: Bindings) -> Iterator[Bindings]:
        if found.get(name, value) is value and accepts(value):
            yield {**found, name: value}

    return Pattern(match)


def constant(name: str) -> Pattern:
    return var(name, lambda value: value.is_constant)


def scalar(name: str) -> Pattern:
    return var(name, lambda value: value.scalar is not None)


def number(wanted: float) -> Pattern:
    return Pattern(lambda v, found: iter([found] if v.scalar is not None and _close(v.scalar, wanted, v) else []))


def call(function: str, *args: Term) -> Pattern:
    patterns = [arg if isinstance(arg, Pattern) else number(arg) for arg in args]

    def match(value: Value, found: Bindings) -> Iterator[Bindings]:
        operands = operands_of(value, function)
        return _match_all(patterns, operands, found) if operands else iter(())

    return Pattern(match, (function,))


def node(kind: type[ops.Op], /, *args: Pattern, op: str | None = None, **attributes: object) -> Pattern:
    """A node of this kind with these attributes. `op` names its op; ops of the same name must be equal."""

    def match(value: Value, found: Bindings) -> Iterator[Bindings]:
        made = value.made_by(kind)
        if not made or len(made[1]) != len(args) or any(getattr(made[0], k) != v for k, v in attributes.items()):
            return
        if op is None or found.get(op, made[0]) == made[0]:
            yield from _match_all(args, made[1], {**found, op: made[0]} if op else found)

    return Pattern(match, (kind,))


def operands_of(value: Value, function: str) -> list[Value] | None:
    """If `value` is this one scalar function of some operands, those operands."""
    made = value.made_by(ops.Pointwise)
    return made[1] if made and made[0].region.function == function else None


def _match_all(patterns: Sequence[Pattern], values: Sequence[Value], found: Bindings) -> Iterator[Bindings]:
    if not patterns:
        yield found
        return
    for extended in patterns[0].match(values[0], found):
        yield from _match_all(patterns[1:], values[1:], extended)


def _product(factors: tuple[Pattern, ...], coefficient: float) -> Pattern:
    def match(value: Value, found: Bindings) -> Iterator[Bindings]:
        for values, scale in _factorings(value, len(factors), _PRODUCT_DEPTH):
            if len(values) == len(factors) and _close(scale, coefficient, value):
                for order in dict.fromkeys(itertools.permutations(values)):
                    yield from _match_all(factors, order, found)

    pattern = Pattern(match, ("mul", "div"))
    pattern.factors, pattern.coefficient = factors, coefficient
    return pattern


def _factorings(value: Value, most: int, depth: int) -> Iterator[tuple[tuple[Value, ...], float]]:
    """The ways to write `value` as a number times at most `most` other values."""
    if value.scalar is not None:
        yield (), value.scalar
    if most:
        yield (value,), 1.0
    if not depth or not value.dtype.is_float:
        return
    if operands := operands_of(value, "mul"):
        for left, a in _factorings(operands[0], most, depth - 1):
            for right, b in _factorings(operands[1], most - len(left), depth - 1):
                yield left + right, a * b
    elif (operands := operands_of(value, "div")) and (divisor := operands[1].scalar):
        for values, scale in _factorings(operands[0], most, depth - 1):
            yield values, scale / divisor


def _close(got: float, wanted: float, like: Value) -> bool:
    """Equal but for the rounding of a stored constant."""
    return math.isclose(got, wanted, rel_tol={16: 4e-3, 32: 1e-6}.get(like.dtype.bits, 1e-14) * like.dtype.is_float)
