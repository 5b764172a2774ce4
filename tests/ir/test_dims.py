"""The dimension algebra, held to plain integers."""

import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorglass.ir import dims

RANGES = {"a": (0, dims.MAX_SIZE), "b": (0, dims.MAX_SIZE), "c": (1, 8), "d": (-5, 5)}
SYMBOLS = {name: dims.symbol(name, *limits) for name, limits in RANGES.items()}


def as_condition(a):
    return dims.at_most(2, a)


def safe_broadcast(a, b):
    return dims.select(dims.can_broadcast(a, b), dims.broadcast(a, b), 0)


# Each operation on dimensions, and on integers.
OPERATIONS = {
    "add": (operator.add, operator.add),
    "sub": (operator.sub, operator.sub),
    "mul": (operator.mul, operator.mul),
    "floordiv": (dims.floordiv, lambda a, b: a // b if b else 0),
    "mod": (lambda a, b: a % dims.maximum(b, 1), lambda a, b: a % max(b, 1)),
    "ceildiv": (lambda a, b: dims.ceildiv(a, dims.maximum(b, 1)), lambda a, b: -(-a // max(b, 1))),
    "min": (dims.minimum, min),
    "max": (dims.maximum, max),
    "clamp": (lambda a, b: dims.clamp(a, -2, b), lambda a, b: min(max(a, -2), b)),
    "equal": (dims.equal, lambda a, b: int(a == b)),
    "at_most": (dims.at_most, lambda a, b: int(a <= b)),
    "either": (lambda a, b: dims.either(as_condition(a), as_condition(b)), lambda a, b: int(a >= 2 or b >= 2)),
    "both": (lambda a, b: dims.both(as_condition(a), as_condition(b)), lambda a, b: int(a >= 2 and b >= 2)),
    "select": (lambda a, b: dims.select(as_condition(a), b, -a), lambda a, b: b if a >= 2 else -a),
    "broadcast": (safe_broadcast, lambda a, b: b if a in (1, b) else a if b == 1 else 0),
}
numbers = st.integers(-6, 12)
names = st.sampled_from(list(OPERATIONS))
trees = st.recursive(
    st.sampled_from(list(SYMBOLS)) | numbers,
    lambda inner: (
        st.tuples(names, inner, inner) | st.tuples(st.sampled_from(["floordiv", "add", "mul"]), inner, numbers)
    ),
    max_leaves=8,
)
points = st.fixed_dictionaries(
    {name: st.integers(low, min(high, 12)) | st.integers(low, high) for name, (low, high) in RANGES.items()}
)


def evaluate(tree, leaves, on_integers):
    if not isinstance(tree, tuple):
        return leaves.get(tree, tree)
    name, *operands = tree
    return OPERATIONS[name][on_integers](*(evaluate(operand, leaves, on_integers) for operand in operands))


def symbolic(tree):
    return evaluate(tree, SYMBOLS, on_integers=False)


def plain(tree, point):
    return evaluate(tree, point, on_integers=True)


def substituted(dim, point):
    return dims.substitute(dim, {dims.as_symbol(SYMBOLS[name]): value for name, value in point.items()})


@settings(max_examples=500)
@given(st.tuples(names, trees, trees), st.lists(points, min_size=3, max_size=3))
def test_values_and_bounds(tree, some_points):
    dim = symbolic(tree)
    low, high = dims.bounds(dim)
    for point in some_points:
        assert low <= substituted(dim, point) == plain(tree, point) <= high


@given(trees, trees, st.sampled_from(["min", "max", "add", "floordiv"]), points)
def test_what_is_proved_is_true(first, second, name, point):
    for a, b in ((first, second), ((name, first, second), first), (first, (name, first, second))):
        assert not dims.provably_at_most(symbolic(a), symbolic(b)) or plain(a, point) <= plain(b, point)


@given(trees, trees)
def test_exact_quotient(first, second):
    a, b = symbolic(first), symbolic(second)
    assert dims.exact_quotient(a * b, b) == (None if b == 0 else a)
    quotient = dims.exact_quotient(a, b)
    assert quotient is None or quotient * b == a


@given(trees, points)
def test_substituting_in_steps(tree, point):
    partly = substituted(symbolic(tree), {"a": SYMBOLS["b"] // 2, "c": point["c"]})
    assert dims.symbols(partly) <= dims.symbols(SYMBOLS["b"], SYMBOLS["d"])
    assert substituted(partly, point) == plain(tree, {**point, "a": point["b"] // 2})


def test_nested_division_by_constants():
    n = SYMBOLS["a"]
    for shift, first, more, second in (
        (s, f, m, d) for s in (-3, 0, 5) for f in (2, 3) for m in (-4, 1) for d in (2, 6)
    ):
        dim = ((2 * n + shift) // first + more) // second
        assert all(substituted(dim, {"a": a}) == ((2 * a + shift) // first + more) // second for a in range(40))


def test_the_normal_form_shows_equal_sizes_to_be_equal():
    a, b = SYMBOLS["a"], SYMBOLS["b"]
    assert (a + b) * (a - b) == a * a - b * b
    assert a - a == 0 and isinstance(a - a, int)
    assert (a * 384) // 12 == dims.product([a, 32])
    assert a // 2 // 2 == a // 4
    assert dims.broadcast(dims.broadcast(a, b), a) == dims.broadcast(b, a)
    assert dims.provably_at_most(dims.minimum(a, 512), a)


def test_a_symbol_has_no_truth():
    with pytest.raises(TypeError):
        bool(SYMBOLS["a"])


def test_estimates_stay_within_bounds():
    assert dims.estimate(SYMBOLS["a"] + SYMBOLS["c"], typical=100) == 108


def test_text():
    a, b = SYMBOLS["a"], SYMBOLS["b"]
    assert dims.format_shape([3, 2 * a * b - 1, (a + 1) // 2, -a]) == "[3, 2*a*b - 1, (a + 1)//2, -a]"
