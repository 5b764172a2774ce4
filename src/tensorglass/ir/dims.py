"""Symbolic dimensions: integer polynomials over symbols and a few opaque functions.

A static dimension is a plain `int`. Polynomials are kept in one normal form, so `==` means "provably
equal" and never lies, though two equal quantities may compare unequal. A condition is a dimension too:
1 when it holds and 0 when it doesn't.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

MAX_SIZE = 2**48
"""No axis is longer, and no tensor has more bytes."""
INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1
_MOST_FUNCTIONS, MOST_TERMS = 24, 24

Dim: TypeAlias = "int | Expr"
Shape: TypeAlias = "tuple[Dim, ...]"
Monomial: TypeAlias = "tuple[Atom, ...]"


class Atom:
    """A factor that polynomial arithmetic can't look into: a symbol, or a function of dimensions."""

    __slots__ = ("args", "functions", "high", "key", "low", "name", "symbols")

    def __init__(self, name: str, args: tuple[Dim, ...], low: int, high: int) -> None:
        self.name, self.args, self.low, self.high = name, args, low, high
        # One string gives atoms an order, equality and a cached hash.
        self.key: str = f"~{name}({','.join(map(_key, args))})" if args else f"{name!r}{low}:{high}"
        self.symbols: frozenset[Atom] = frozenset(symbols(*args) if args else [self])
        self.functions: int = 1 + _count_functions(*args) if args else 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.key == other.key

    def __lt__(self, other: Atom) -> bool:
        return self.key < other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        if self.name == "floordiv" and self.args:
            return "({}//{})".format(*(f"({a})" if _is_compound(a) else a for a in self.args))
        return f"{self.name}({', '.join(map(str, self.args))})" if self.args else _printable(self.name)

    @property
    def dim(self) -> Expr:
        return Expr((((self,), 1),))


class Expr:
    """A polynomial that is not a constant. Build one with `symbol` and arithmetic."""

    __slots__ = ("_hash", "high", "low", "terms")
    __array_ufunc__ = None

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]) -> None:
        self.terms = terms
        self._hash = hash(terms)
        self.low = self.high = 0
        for monomial, coefficient in terms:
            low = high = coefficient
            for atom in monomial:
                corners = (low * atom.low, low * atom.high, high * atom.low, high * atom.high)
                low, high = min(corners), max(corners)
            self.low += low
            self.high += high

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.terms == other.terms

    def __hash__(self) -> int:
        return self._hash

    def __bool__(self) -> bool:
        raise TypeError(f"the truth of {self} is not known until run time")

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Expr):
            return NotImplemented
        return _polynomial([*self.terms, *terms(other)])

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Expr):
            return NotImplemented
        return _polynomial((tuple(sorted(m + n)), c * d) for m, c in self.terms for n, d in terms(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other if isinstance(other, int | Expr) else NotImplemented

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return floordiv(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - floordiv(self, other) * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - floordiv(other, self) * self

    def __repr__(self) -> str:
        text = ""
        for monomial, coefficient in self.terms:
            scale = [abs(coefficient)] if abs(coefficient) != 1 or not monomial else []
            text += (" - " if coefficient < 0 else " + ") + "*".join(map(str, [*scale, *monomial]))
        text = text[3:] if text[1] == "+" else "-" + text[3:]
        atom = as_atom(self)
        return text[1:-1] if atom and atom.args and atom.name == "floordiv" else text


def symbol(name: str, low: int = 0, high: int = MAX_SIZE) -> Expr:
    """A run-time integer. The default bounds are those of a size."""
    return Atom(name, (), low, high).dim


def terms(dim: Dim) -> tuple[tuple[Monomial, int], ...]:
    if isinstance(dim, Expr):
        return dim.terms
    return (((), dim),) if dim else ()


def as_atom(dim: Dim) -> Atom | None:
    match terms(dim):
        case (((atom,), 1),):
            return atom
    return None


def as_symbol(dim: Dim) -> Atom | None:
    atom = as_atom(dim)
    return atom if atom and not atom.args else None


def symbols(*dims: Dim) -> set[Atom]:
    return {s for dim in dims if isinstance(dim, Expr) for m, _ in dim.terms for atom in m for s in atom.symbols}


def bounds(dim: Dim) -> tuple[int, int]:
    return (dim.low, dim.high) if isinstance(dim, Expr) else (dim, dim)


def is_unwieldy(dim: Dim) -> bool:
    """Whether to stop building on it. A size that uses the previous one twice doubles in length with each layer."""
    return len(terms(dim)) > MOST_TERMS or any(atom.functions > _MOST_FUNCTIONS for m, _ in terms(dim) for atom in m)


def provably_at_most(a: Dim, b: Dim) -> bool:
    gap = b - a
    if bounds(gap)[0] >= 0:
        return True
    # Intervals forget that min(n, 512) and n move together, so try each argument in the function's place.
    for atom, coefficient in _lone_functions(gap, "min", "max"):
        if atom.name == ("min" if coefficient < 0 else "max"):
            rest = gap - atom.dim * coefficient
            if any(bounds(rest + argument * coefficient)[0] >= 0 for argument in atom.args):
                return True
    return False


def total(dims: Iterable[Dim]) -> Dim:
    """The sum, in which the parts of an axis make it whole again: `min(n, 3) + max(n - 3, 0)` is n."""
    result = _polynomial(term for dim in dims for term in terms(dim))
    for atom, coefficient in _lone_functions(result, "min"):
        for a, b in (atom.args, atom.args[::-1]):
            other = result + (a - maximum(a - b, 0) - atom.dim) * coefficient
            if _count_functions(other) < _count_functions(result):
                result = other
    return result


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def floordiv(a: Dim, b: Dim) -> Dim:
    """Python's `//`, except that a divisor of zero gives zero, so that size arithmetic can't trap."""
    if isinstance(b, Expr):
        if b.low > 0 and (quotient := exact_quotient(a, b)) is not None:
            return quotient
        low, high = bounds(a)
        reach = max(-low, high)
        return _apply("floordiv", (a, b), 0 if low >= 0 and b.low >= 0 else -reach, reach)
    if b <= 0:
        return floordiv(-a, -b) if b else 0
    if isinstance(a, int):
        return a // b
    whole = _polynomial((m, c // b) for m, c in a.terms if not m or c % b == 0)
    rest = a - whole * b
    common = math.gcd(b, *(c for m, c in terms(rest) if m))
    rest, b = _polynomial((m, c // common) for m, c in terms(rest)), b // common
    constant = dict(terms(rest)).get((), 0)
    inner = as_atom(rest - constant)
    divisor = inner.args[1] if inner and inner.args and inner.name == "floordiv" else None
    if inner and isinstance(divisor, int) and divisor * b <= MAX_SIZE:
        return whole + floordiv(inner.args[0] + constant * divisor, divisor * b)
    low, high = bounds(rest)
    return whole + _apply("floordiv", (rest, b), low // b, high // b)


def ceildiv(a: Dim, b: Dim) -> Dim:
    """For a positive divisor."""
    return floordiv(a + b - 1, b)


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """The polynomial q for which q*b is a, if there is one."""
    if b == 0:
        return None
    (divisor, scale), *_ = terms(b)
    quotient: Dim = 0
    while a != 0:
        (monomial, coefficient), *_ = terms(a)
        left = list(monomial)
        for atom in divisor:
            if atom not in left:
                return None
            left.remove(atom)
        if coefficient % scale:
            return None
        step = _polynomial([(tuple(left), coefficient // scale)])
        quotient, a = quotient + step, a - step * b
    return quotient


def minimum(a: Dim, b: Dim) -> Dim:
    if provably_at_most(a, b):
        return a
    if provably_at_most(b, a):
        return b
    if flat := _flattened("min", a, b) or _flattened("min", b, a):
        return minimum(*flat)
    return _apply("min", _sorted(a, b), *map(min, bounds(a), bounds(b)))


def maximum(a: Dim, b: Dim) -> Dim:
    if provably_at_most(a, b):
        return b
    if provably_at_most(b, a):
        return a
    if flat := _flattened("max", a, b) or _flattened("max", b, a):
        return maximum(*flat)
    return _apply("max", _sorted(a, b), *map(max, bounds(a), bounds(b)))


def _flattened(name: str, nested: Dim, other: Dim) -> tuple[Dim, Dim] | None:
    """Simpler arguments, if `other` hides one of an inner min or max: `max(max(n, 0) - 2, 0)` is `max(n - 2, 0)`."""
    for atom, coefficient in _lone_functions(nested, name):
        sides = [nested + (argument - atom.dim) * coefficient for argument in atom.args]
        for kept, hidden in (sides, sides[::-1]):
            if coefficient > 0 and bounds(hidden - other if name == "min" else other - hidden)[0] >= 0:
                return kept, other
    return None


def clamp(dim: Dim, low: Dim, high: Dim) -> Dim:
    return minimum(maximum(dim, low), high)


def broadcast(a: Dim, b: Dim) -> Dim:
    """The size that `a` and `b` broadcast to. Meaningful only where `can_broadcast` holds."""
    if a == 1 or a == b:
        return b
    if b == 1:
        return a
    for x, y in (_sorted(a, b), _sorted(a, b)[::-1]):
        atom = as_atom(x)
        if equal(x, 1) == 0 or (atom and atom.name == "broadcast" and y in atom.args):
            return x
    return _apply("broadcast", _sorted(a, b), min(bounds(a)[0], bounds(b)[0]), max(bounds(a)[1], bounds(b)[1]))


def can_broadcast(a: Dim, b: Dim) -> Dim:
    return either(equal(a, b), either(equal(a, 1), equal(b, 1)))


def equal(a: Dim, b: Dim) -> Dim:
    gap = a - b
    low, high = bounds(gap)
    if isinstance(gap, int) or low > 0 or high < 0:
        return int(gap == 0)
    return _apply("is_zero", (gap if gap.terms[0][1] > 0 else -gap,), 0, 1)


def at_most(a: Dim, b: Dim) -> Dim:
    if provably_at_most(a, b):
        return 1
    if provably_at_most(b + 1, a):
        return 0
    return _apply("is_natural", (b - a,), 0, 1)


def either(a: Dim, b: Dim) -> Dim:
    return maximum(a, b)


def both(a: Dim, b: Dim) -> Dim:
    return minimum(a, b)


def select(condition: Dim, if_true: Dim, if_false: Dim) -> Dim:
    if isinstance(condition, int) or if_true == if_false:
        return if_false if condition == 0 else if_true
    (a, b), (c, d) = bounds(if_true), bounds(if_false)
    return _apply("select", (condition, if_true, if_false), min(a, c), max(b, d))


FUNCTIONS: Mapping[str, Callable[..., Dim]] = {
    "floordiv": floordiv,
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
    "is_zero": lambda a: equal(a, 0),
    "is_natural": lambda a: at_most(0, a),
    "select": select,
}


def substitute(dim: Dim, values: Mapping[Atom, Dim]) -> Dim:
    """Replace symbols, and simplify. With an integer for each symbol, this evaluates."""
    if isinstance(dim, int):
        return dim

    def of_atom(atom: Atom) -> Dim:
        if not atom.args:
            return values.get(atom, atom.dim)
        return FUNCTIONS[atom.name](*(substitute(argument, values) for argument in atom.args))

    return _polynomial(term for m, c in dim.terms for term in terms(product(map(of_atom, m)) * c))


def estimate(dim: Dim, typical: int = 64) -> int:
    """A plausible value, for cost models."""
    value = substitute(dim, {s: min(max(typical, s.low), s.high) for s in symbols(dim)})
    assert isinstance(value, int)
    return value


def is_static(dims: Iterable[Dim]) -> bool:
    return all(isinstance(dim, int) for dim in dims)


def static(dims: Iterable[Dim]) -> tuple[int, ...]:
    """The same dimensions, which the caller knows to be static, typed as such."""
    result = tuple(dims)
    assert is_static(result), result
    return result  # type: ignore[return-value]


def format_shape(shape: Iterable[object]) -> str:
    return f"[{', '.join(_printable(str(size)) for size in shape)}]"


def _printable(name: str) -> str:
    """A model names its sizes, and must not start a line or steer a terminal by them."""
    return name if name.isprintable() else repr(name)


def _polynomial(parts: Iterable[tuple[Monomial, int]]) -> Dim:
    total: dict[Monomial, int] = {}
    for monomial, coefficient in parts:
        total[monomial] = total.get(monomial, 0) + coefficient
    # Graded order: `exact_quotient` needs the leading term of a product to be the product of leading terms.
    kept = sorted(((m, c) for m, c in total.items() if c), key=lambda term: (-len(term[0]), term[0]))
    return Expr(tuple(kept)) if kept and kept[0][0] else total.get((), 0)


def _lone_functions(dim: Dim, *names: str) -> list[tuple[Atom, int]]:
    """The terms that are a multiple of one of these functions."""
    return [(m[0], c) for m, c in terms(dim) if len(m) == 1 and m[0].args and m[0].name in names]


def _count_functions(*dims: Dim) -> int:
    return sum(atom.functions for dim in dims for monomial, _ in terms(dim) for atom in monomial)


def _apply(name: str, args: tuple[Dim, ...], low: int, high: int) -> Dim:
    return low if low == high else Atom(name, args, low, high).dim


def _key(dim: Dim) -> str:
    return "+".join(f"{c}{''.join(atom.key for atom in m)}" for m, c in terms(dim))


def _sorted(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    return (a, b) if (isinstance(a, int), _key(a)) <= (isinstance(b, int), _key(b)) else (b, a)


def _is_compound(dim: Dim) -> bool:
    return isinstance(dim, Expr) and as_symbol(dim) is None
