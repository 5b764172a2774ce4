"""Checks the tables of an ensemble of decision trees, and turns every kind of test into an interval."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.graph import Value

Combine = Literal["sum", "min", "max"]

MAX_TABLE = 2**30
"""The most elements in the table of leaf values or of roots. Both are dense, so a small file could ask for any size."""
_FEW_COLUMNS = 256


class Test(enum.IntEnum):
    LEQ, LT, GTE, GT, EQ, NEQ, MEMBER = range(7)


class Branches(NamedTuple):
    """An element of each array for each inner node. A child or a root is the number of one, or `~n` for leaf n."""

    features: Array
    tests: Array
    thresholds: Array
    if_true: Array
    if_false: Array
    missing_is_true: Array
    members: Mapping[int, Array] = {}
    """The set of each node that tests for membership."""


class Votes(NamedTuple):
    """What the leaves give to the targets. A leaf may have any number of votes."""

    leaves: Array
    targets: Array
    weights: Array


class _Intervals(NamedTuple):
    features: Array
    bounds: Array
    children: Array


def scores(x: Value, roots: Array, branches: Branches, votes: Votes, leaves: int, targets: int, how: Combine) -> Value:
    """[rows, targets], in the type of the weights. A target that gets no vote is 0."""
    _require_within(np.concatenate([roots, branches.if_true, branches.if_false]), -leaves, len(branches.tests), "node")
    _require_within(votes.targets, 0, targets, "target")
    _require_within(branches.features, 0, 2**31, "feature")
    _require_within(branches.tests, 0, len(Test), "kind of test")
    if not len(roots) or targets < 1:
        raise ModelError("it needs at least one tree and one target")
    x, features = _columns(x, branches.features)
    inner = _intervals(_chains_as_sets(branches._replace(features=features), roots), x.dtype.numpy)

    # From here on the leaves come first, with one more that has no vote.
    leaves += 1
    roots, children = (np.where(nodes < 0, ~nodes, nodes + leaves) for nodes in (roots, inner.children))
    children = np.concatenate([np.arange(leaves).repeat(2).reshape(-1, 2), children])
    depth, least, greatest = _survey(children, leaves, votes, targets)
    by_target = bool((least[roots] >= greatest[roots]).all())
    grouped = _grouped(roots, np.maximum(greatest[roots], 0), targets, leaves - 1) if by_target else roots[None]

    identity = {"sum": 0.0, "min": np.inf, "max": -np.inf}[how]
    values = _table((leaves, 1 if by_target else targets), identity, votes.weights.dtype)
    combine: np.ufunc = {"sum": np.add, "min": np.minimum, "max": np.maximum}[how]
    combine.at(values, (votes.leaves, votes.targets * (not by_target)), votes.weights)
    result = tb.emit(
        ops.Forest(how, depth),
        x,
        tb.constant(grouped, DType.I32),
        tb.constant(np.pad(inner.features, (leaves, 0)), DType.I32),
        tb.constant(np.pad(inner.bounds, ((leaves, 0), (0, 0)))),
        tb.constant(children, DType.I32),
        tb.constant(values),
    )
    result = tb.reshape(result, (x.shape[0], targets))
    return result if how == "sum" else tb.where(tb.equal(result, identity), 0.0, result)


def _require_within(numbers: Array, low: int, stop: int, what: str) -> None:
    if ((numbers < low) | (numbers >= stop)).any():
        raise ModelError(f"its trees refer to a {what} that does not exist")


def _table(shape: tuple[int, int], fill: float, dtype: np.dtype[np.generic]) -> Array:
    if shape[0] * shape[1] > MAX_TABLE:
        raise UnsupportedError(f"its trees need a table of {shape[0]} by {shape[1]}, past the limit of 2**30 elements")
    return np.full(shape, fill, dtype)


def _columns(x: Value, features: Array) -> tuple[Value, Array]:
    """Drops the columns that no tree tests, if those are most of them, and renumbers the features to match."""
    needed = int(features.max(initial=0)) + 1
    tb.require(dims.at_most(needed, x.shape[1]), "the trees read {} features, but the input is {}", needed, x.shape)
    used = np.unique(features)
    if len(used) and dims.provably_at_most(max(_FEW_COLUMNS, 4 * len(used)), x.shape[1]):
        return tb.gather(x, tb.constant(used), 1), np.searchsorted(used, features)
    return x, features


def _chains_as_sets(branches: Branches, roots: Array) -> Branches:
    """LightGBM's converter spells a set of categories as a chain of tests for equality, which is slow to walk."""
    features, tests, thresholds, if_true, if_false, missing_is_true, members = branches
    named = np.concatenate([roots, if_true, if_false])
    parents, after = np.bincount(named[named >= 0], minlength=len(tests)), np.maximum(if_false, 0)
    goes_on = (tests == Test.EQ) & (if_false >= 0) & (tests[after] == Test.EQ) & (parents[after] == 1)
    goes_on &= (features[after] == features) & (if_true[after] == if_true)
    tests, if_false, missing_is_true, members = tests.copy(), if_false.copy(), missing_is_true.copy(), dict(members)
    for head in np.setdiff1d(np.flatnonzero(goes_on), after[goes_on]).tolist():
        chain = [head]
        while goes_on[chain[-1]]:
            chain.append(after[chain[-1]])
        tests[head], members[head], missing_is_true[head] = Test.MEMBER, thresholds[chain], missing_is_true[chain].any()
        if_false[chain] = if_false[chain[-1]]  # nothing leads to the others any more
    return Branches(features, tests, thresholds, if_true, if_false, missing_is_true, members)


def _intervals(branches: Branches, dtype: np.dtype[np.generic]) -> _Intervals:
    """Turns each test into an interval. NaN is in none, so a test that NaN passes is negated and its children swap."""
    tests, thresholds = branches.tests, branches.thresholds
    is_turned = branches.missing_is_true.astype(bool) | (tests == Test.NEQ)
    is_lower = np.isin(tests, (Test.LEQ, Test.LT)) != is_turned
    is_strict = np.isin(tests, (Test.LT, Test.GT)) != is_turned
    is_point = tests >= Test.EQ
    outwards = np.where(is_lower, -np.inf, np.inf).astype(dtype)
    with np.errstate(all="ignore"):
        edge = thresholds.astype(dtype)
        holds = np.where(is_lower, edge < thresholds, edge > thresholds) | ((edge == thresholds) & ~is_strict)
        is_empty = np.where(is_point, edge != thresholds, np.isnan(edge) | (~holds & (edge == outwards)))
        edge = np.where(holds | is_point, edge, np.nextafter(edge, outwards))
    bounds = np.sort(np.stack([edge, np.where(is_point, edge, outwards)], 1), 1)
    children = np.stack([branches.if_false, branches.if_true], 1)
    children[is_turned] = children[is_turned, ::-1]
    # Nothing compares with a threshold of NaN, so there the turned test is false of every number.
    is_total = np.isnan(thresholds) & is_turned & ~is_point
    bounds[is_empty] = -np.inf, np.inf
    children[is_empty & ~is_total, 1] = children[is_empty & ~is_total, 0]

    inner = _Intervals(branches.features, bounds, children)
    sets = {node: thresholds[node : node + 1] for node in np.flatnonzero((tests == Test.EQ) & is_turned).tolist()}
    return _with_searches(inner, branches, sets | dict(branches.members))


def _with_searches(inner: _Intervals, branches: Branches, sets: dict[int, Array]) -> _Intervals:
    """Each of these nodes becomes the top of a binary search of its set."""
    added: list[tuple[int, tuple[float, float], tuple[int, int]]] = []

    def add(feature: int, low: float, high: float, outside: int, inside: int) -> int:
        added.append((feature, (low, high), (outside, inside)))
        return len(inner.features) + len(added) - 1

    def search(feature: int, members: list[float], no: int, yes: int) -> int:
        if len(members) <= 1:
            return add(feature, members[0], members[0], no, yes) if members else no
        lower, upper = members[: len(members) // 2], members[len(members) // 2 :]
        inside = search(feature, upper, no, yes) if len(upper) > 1 else yes
        return add(feature, upper[0], upper[-1], search(feature, lower, no, yes), inside)

    for node, given in sets.items():
        no, yes = branches.if_false[node], branches.if_true[node]
        with np.errstate(all="ignore"):
            members = np.unique(given[given.astype(inner.bounds.dtype) == given]).tolist()
        top = search(inner.features[node], members, no, yes)
        if members and not branches.missing_is_true[node]:
            _, inner.bounds[node], inner.children[node] = added.pop()
        else:
            inner.bounds[node] = -np.inf, np.inf
            inner.children[node] = yes if branches.missing_is_true[node] else no, top
    columns = zip(inner, zip(*added, strict=True), strict=True)
    return _Intervals(*(np.concatenate([old, np.array(new, old.dtype)]) for old, new in columns)) if added else inner


def _survey(children: Array, leaves: int, votes: Votes, targets: int) -> tuple[int, Array, Array]:
    """The longest path, and the least and the greatest target that is voted for under each node."""
    parents = np.bincount(children[leaves:].ravel(), minlength=len(children))
    levels, level = [], leaves + np.flatnonzero(parents[leaves:] == 0)
    while len(level):
        levels.append(level)
        below, counts = np.unique(children[level], return_counts=True)
        parents[below] -= counts
        level = below[(parents[below] == 0) & (below >= leaves)]
    if parents.any():
        raise ModelError("one of its trees has a cycle")
    least, greatest = np.full(len(children), targets), np.full(len(children), -1)
    np.minimum.at(least, votes.leaves, votes.targets)
    np.maximum.at(greatest, votes.leaves, votes.targets)
    for level in reversed(levels):
        least[level], greatest[level] = least[children[level]].min(1), greatest[children[level]].max(1)
    return len(levels), least, greatest


def _grouped(roots: Array, owners: Array, targets: int, filler: int) -> Array:
    """Boosting gives each tree one target. Then each target has a row of its own trees, in their order."""
    order = np.argsort(owners, kind="stable")
    places = np.arange(len(roots)) - np.searchsorted(owners[order], owners[order])
    grouped = _table((targets, int(places.max()) + 1), filler, roots.dtype)
    grouped[owners[order], places] = roots[order]
    return grouped
