"""The tree ensembles of ai.onnx.ml."""

from __future__ import annotations

import numpy as np

from tensorglass.errors import ModelError
from tensorglass.formats.composite import trees
from tensorglass.formats.composite.operands import fitting
from tensorglass.formats.composite.strings import Strings
from tensorglass.formats.composite.trees import Branches, Test, Votes
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.operators import ml_scores
from tensorglass.formats.onnx.operators.ml_scores import rows_of, transform_of, transformed
from tensorglass.formats.onnx.registry import classical
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect

_PAGE = "[Trees and classical models](classical.md) lists the cases that the specification leaves open."
_LEAF = -1
_MODES = {"LEAF": _LEAF} | {f"BRANCH_{test.name}": test.value for test in Test if test is not Test.MEMBER}
_AGGREGATES: dict[str, trees.Combine] = {"AVERAGE": "sum", "SUM": "sum", "MIN": "min", "MAX": "max"}


def _integers(node: OnnxCall, count: int, *names: str) -> list[Array]:
    return [_of_length(np.array(node.integers(name, ()), np.int64), count, name) for name in names]


def _of_length(numbers: Array, count: int, name: str) -> Array:
    expect(len(numbers) == count, f"its {name} has {len(numbers)} elements, but must have {count}")
    return numbers


def _reals(node: OnnxCall, name: str) -> Array:
    exact = f"{name}_as_tensor"
    return node.tensor(exact).ravel() if node.has(exact) else np.array(node.reals(name, ()), np.float32)


def _missing_is_true(node: OnnxCall, count: int) -> Array:
    name = "nodes_missing_value_tracks_true"
    return _of_length(np.array(node.integers(name, ()) or [0] * count) != 0, count, name)


def _features(node: OnnxCall) -> Value:
    return rows_of(node[0], DType.F64 if node[0].dtype is DType.F64 else DType.F32)


class _Numbering:
    """Finds nodes by the ids of their tree and of themselves, which may be any integers."""

    def __init__(self, tree_ids: Array, node_ids: Array) -> None:
        self._trees, self._nodes = np.unique(tree_ids), np.unique(node_ids)
        self._keys, self._positions = np.unique(self._key(tree_ids, node_ids), return_index=True)
        expect(len(self._keys) == len(node_ids), "two nodes of one tree have the same id")
        self._ids = tree_ids, node_ids

    def _key(self, tree_ids: Array, node_ids: Array) -> Array:
        return np.searchsorted(self._trees, tree_ids) * len(self._nodes) + np.searchsorted(self._nodes, node_ids)

    def __call__(self, tree_ids: Array, node_ids: Array) -> Array:
        found: Array = self._positions.take(np.searchsorted(self._keys, self._key(tree_ids, node_ids)), mode="clip")
        for wrong in np.flatnonzero((self._ids[0][found] != tree_ids) | (self._ids[1][found] != node_ids)):
            raise ModelError(f"its tree {tree_ids[wrong]} has no node {node_ids[wrong]}")
        return found


def _listed_trees(node: OnnxCall, prefix: str, targets: Array, count: int, aggregate: str) -> Value:
    """The scores of the older operators, which list leaves among the nodes. A tree's first node is its root."""
    x, names = _features(node), node.texts("nodes_modes")
    if unknown := set(names) - _MODES.keys():
        raise ModelError(f"{min(unknown)!r} is not a mode of a node")
    modes = np.array([_MODES[name] for name in names], np.int64)
    lists = ("nodes_treeids", "nodes_nodeids", "nodes_featureids", "nodes_truenodeids", "nodes_falsenodeids")
    tree_ids, node_ids, features, *children = _integers(node, len(modes), *lists)
    position_of, is_inner = _Numbering(tree_ids, node_ids), modes != _LEAF
    numbers = np.where(is_inner, np.cumsum(is_inner) - 1, -np.cumsum(~is_inner))
    if_true, if_false = (numbers[position_of(tree_ids[is_inner], ids[is_inner])] for ids in children)
    thresholds = _of_length(_reals(node, "nodes_values"), len(modes), "nodes_values")[is_inner]
    missing = _missing_is_true(node, len(modes))[is_inner]
    branches = Branches(features[is_inner], modes[is_inner], thresholds, if_true, if_false, missing)

    weights = _of_length(_reals(node, f"{prefix}_weights"), len(targets), f"{prefix}_weights").astype(x.dtype.numpy)
    voters = numbers[position_of(*_integers(node, len(targets), f"{prefix}_treeids", f"{prefix}_nodeids"))]
    counted = np.flatnonzero(voters < 0)
    if prefix == "target" and count == 1:  # ONNX Runtime takes a leaf's first vote alone, and skl2onnx relies on it
        counted = counted[np.unique(voters[counted], return_index=True)[1]]
    votes = Votes(~voters[counted], targets[counted], weights[counted])
    roots = numbers[np.sort(np.unique(tree_ids, return_index=True)[1])]
    return _aggregated(x, roots, branches, votes, int((~is_inner).sum()), count, aggregate)


def _aggregated(x: Value, roots: Array, branches: Branches, votes: Votes, leaves: int, count: int, how: str) -> Value:
    scores = trees.scores(x, roots, branches, votes, leaves, count, _AGGREGATES[how])
    return scores / float(len(roots)) if how == "AVERAGE" else scores


def _plus(scores: Value, base: Array) -> Value:
    return scores + fitting(tb.constant(base, scores.dtype), scores.shape) if len(base) else scores


@classical("TreeEnsembleRegressor", note=_PAGE)
def tree_ensemble_regressor(node: OnnxCall) -> Value:
    targets = np.array(node.integers("target_ids"), np.int64)
    aggregate = node.choice("aggregate_function", "SUM", "AVERAGE", "MIN", "MAX")
    scores = _listed_trees(node, "target", targets, node.integer("n_targets"), aggregate)
    return tb.cast(transformed(_plus(scores, _reals(node, "base_values")), transform_of(node)), DType.F32)


@classical("TreeEnsembleClassifier", note=_PAGE)
def tree_ensemble_classifier(node: OnnxCall) -> tuple[Value | Strings, Value]:
    labels, base = node.one_of("classlabels_strings", "classlabels_int64s"), _reals(node, "base_values")
    classes, transform = np.array(node.integers("class_ids"), np.int64), transform_of(node)
    voted = np.unique(classes).tolist()
    is_probability = bool((_reals(node, "class_weights") >= 0).all()) and transform != "LOGISTIC"
    threshold = 0.5 if is_probability else 0.0
    if len(labels) == 2 and voted == [0] and len(base) < 2:  # exporters write the second class's score this way
        score = _plus(_listed_trees(node, "class", classes, 1, "SUM"), base)
        both = ml_scores.both_classes(score, is_probability, transform)
        return ml_scores.either_label(score > threshold, labels), tb.cast(both, DType.F32)
    base = np.pad(base, (0, max(len(labels) - len(base), 0))) if len(base) else base
    scores = _plus(_listed_trees(node, "class", classes, len(labels), "SUM"), base)
    if len(labels) == 2 and len(voted) == 1:
        label = ml_scores.either_label(tb.narrow(scores, 1, voted[0], 1) > threshold, labels)
    else:
        label = ml_scores.best_label(scores, labels)
    return label, tb.cast(transformed(scores, transform), DType.F32)


@classical("TreeEnsemble")
def tree_ensemble(node: OnnxCall) -> Value:
    x, modes = _features(node), node.tensor("nodes_modes").ravel().astype(np.int64)

    def children(side: str) -> Array:
        ids, is_leaf = _integers(node, len(modes), f"nodes_{side}nodeids", f"nodes_{side}leafs")
        expect(bool((ids >= 0).all()), f"its nodes_{side}nodeids must not be negative")
        return np.where(is_leaf, ~ids, ids)

    listed = node.tensor("membership_values").ravel() if node.has("membership_values") else np.zeros(0)
    sets = [group[:-1] for group in np.split(listed, np.flatnonzero(np.isnan(listed)) + 1)[:-1]]
    expect(len(sets) == (modes == Test.MEMBER).sum(), "each test of membership needs a set, which ends in NaN")
    members = dict(zip(np.flatnonzero(modes == Test.MEMBER).tolist(), sets, strict=True))
    (features,), missing = _integers(node, len(modes), "nodes_featureids"), _missing_is_true(node, len(modes))
    thresholds = _of_length(node.tensor("nodes_splits").ravel(), len(modes), "nodes_splits")
    branches = Branches(features, modes, thresholds, children("true"), children("false"), missing, members)

    weights = node.tensor("leaf_weights").ravel().astype(x.dtype.numpy)
    votes = Votes(np.arange(len(weights)), _integers(node, len(weights), "leaf_targetids")[0], weights)
    roots, count = np.array(node.integers("tree_roots"), np.int64), node.integer("n_targets")
    aggregate = _numbered(node, "aggregate_function", tuple(_AGGREGATES), 1)
    scores = _aggregated(x, roots, branches, votes, len(weights), count, aggregate)
    return tb.cast(transformed(scores, _numbered(node, "post_transform", ml_scores.TRANSFORMS, 0)), node[0].dtype)


def _numbered(node: OnnxCall, name: str, choices: tuple[str, ...], default: int) -> str:
    number = node.integer(name, default)
    expect(0 <= number < len(choices), f"its {name} must be from 0 to {len(choices) - 1}, not {number}")
    return choices[number]
