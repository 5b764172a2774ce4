"""The linear models and the support vector machines of ai.onnx.ml."""

from __future__ import annotations

import numpy as np

from tensorglass.formats.composite.operands import fitting
from tensorglass.formats.composite.strings import Strings
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.operators.ml_scores import (
    best_label,
    both_classes,
    either_label,
    rows_of,
    transform_of,
    transformed,
)
from tensorglass.formats.onnx.registry import classical
from tensorglass.ir import build as tb
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect

_LEAST_PROBABILITY, _COUPLING_ROUNDS, _COUPLING_TOLERANCE = 1e-7, 100, 0.005
"""As in LIBSVM."""


def _matrix(node: OnnxCall, name: str, rows: int) -> Array:
    numbers = np.array(node.reals(name), np.float32)
    expect(rows > 0 and len(numbers) % rows == 0, f"its {len(numbers)} {name} don't make {rows} equal rows")
    return numbers.reshape(rows, -1)


def _affine(x: Value, weights: Array, intercepts: tuple[float, ...]) -> Value:
    y = tb.matmul(x, tb.constant(weights.T))
    return y + fitting(tb.constant(intercepts, DType.F32), y.shape) if intercepts else y


@classical("LinearRegressor")
def linear_regressor(node: OnnxCall) -> Value:
    weights = _matrix(node, "coefficients", node.integer("targets", 1))
    return transformed(_affine(rows_of(node[0]), weights, node.reals("intercepts", ())), transform_of(node))


@classical("LinearClassifier")
def linear_classifier(node: OnnxCall) -> tuple[Value | Strings, Value]:
    labels, intercepts = node.one_of("classlabels_strings", "classlabels_ints"), node.reals("intercepts", ())
    weights, transform = _matrix(node, "coefficients", len(intercepts or labels)), transform_of(node)
    scores = _affine(rows_of(node[0]), weights, intercepts)
    if len(weights) == len(labels):
        return best_label(scores, labels), transformed(scores, transform)
    expect(len(weights) == 1, f"it has {len(weights)} intercepts, but {len(labels)} labels")
    return either_label(scores > 0.0, labels), both_classes(scores, True, transform)


def _kernel(node: OnnxCall, x: Value, count: int) -> Value:
    """The kernel function of each row with each support vector."""
    vectors, (gamma, offset, degree) = _matrix(node, "support_vectors", count), node.reals("kernel_params", [0.0] * 3)
    kind = node.choice("kernel_type", "LINEAR", "POLY", "RBF", "SIGMOID")
    if kind == "RBF":
        # Expanding the square into a matmul would cancel away the distance between close points far from the origin.
        gaps = tb.unsqueeze(tb.assume_shape(x, (x.shape[0], vectors.shape[1])), 2) - tb.constant(vectors.T)
        return tb.exp(tb.reduce("sum", gaps * gaps, [1], keep=False) * -gamma)
    dots = _affine(x, vectors, ())
    if kind == "LINEAR":
        return dots
    return tb.power(dots * gamma + offset, degree) if kind == "POLY" else tb.tanh(dots * gamma + offset)


@classical("SVMRegressor")
def svm_regressor(node: OnnxCall) -> Value:
    x, count = rows_of(node[0]), node.integer("n_supports", 0)
    y = _affine(_kernel(node, x, count) if count else x, _matrix(node, "coefficients", 1), node.reals("rho")[:1])
    return tb.where(y > 0.0, 1.0, -1.0) if node.flag("one_class") else y


@classical("SVMClassifier")
def svm_classifier(node: OnnxCall) -> tuple[Value | Strings, Value]:
    x, labels = rows_of(node[0]), node.one_of("classlabels_strings", "classlabels_ints")
    counts, transform = node.integers("vectors_per_class", ()), transform_of(node)
    if not sum(counts):
        weights = _matrix(node, "coefficients", len(labels))
        scores = _affine(x, weights, node.reals("rho")[:1])
        if len(labels) != 2 or node.reals("prob_a", ()):
            return best_label(scores, labels), transformed(scores, transform)
        first, second = tb.split(scores, 1, [1, 1])
        best = tb.maximum(first, second)
        is_second = (second > first) | (best >= 0.5 if (weights >= 0).all() else best > 0.0)
        return either_label(is_second, labels), transformed(scores, transform)

    # There is a decision between each two classes, by the vectors of both.
    coefficients = _matrix(node, "coefficients", len(labels) - 1)
    fits = len(counts) == len(labels) and sum(counts) == coefficients.shape[1] and min(counts) >= 0
    expect(fits, "its vectors_per_class don't fit its labels and its coefficients")
    expect(len(node.reals("rho")) >= len(labels) * (len(labels) - 1) // 2, "it needs a rho for each two classes")
    owners, (firsts, seconds) = np.repeat(np.arange(len(labels)), counts), np.triu_indices(len(labels), 1)
    weights = coefficients[seconds - 1] * (owners == firsts[:, None]) + coefficients[firsts] * (
        owners == seconds[:, None]
    )
    decisions = _affine(_kernel(node, x, len(owners)), weights, node.reals("rho")[: len(firsts)])
    wins = tb.cast(decisions > 0.0, DType.F32)
    label = best_label(tb.reduce("sum", _against_each_other(wins, len(labels)), [2], keep=False), labels)
    if node.reals("prob_a", ()):
        slopes, offsets = (tb.constant(node.reals(name), DType.F32) for name in ("prob_a", "prob_b"))
        odds = tb.clip(tb.sigmoid(-(decisions * slopes + offsets)), _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        return label, transformed(_coupled(_against_each_other(odds, len(labels)), len(labels)), transform)
    if len(labels) == 2:
        return label, both_classes(decisions, transform != "NONE", transform)
    return label, transformed(decisions, transform)


def _against_each_other(pairs: Value, classes: int) -> Value:
    """[row, i, j] is the chance that class i beats class j, from those for i < j. The diagonal is 0."""
    firsts, seconds = np.triu_indices(classes, 1)
    places = np.full((classes, classes), 2 * len(firsts))
    places[firsts, seconds], places[seconds, firsts] = np.arange(2 * len(firsts)).reshape(2, -1)
    return tb.gather(tb.pad_axis(tb.concat([pairs, 1.0 - pairs], 1), 1, 0, 1), tb.constant(places), 1)


def _coupled(chances: Value, classes: int) -> Value:
    """Wu, Lin and Weng's second method. LIBSVM stops well before it converges, so each row must stop there too."""
    against = tb.swap_last_axes(chances)
    diagonal = tb.reduce("sum", against * against, [2])
    q = tb.where(tb.constant(np.eye(classes, dtype=bool)), diagonal, -(against * chances))

    def gradient(p: Value) -> Value:
        qp = tb.reduce("sum", q * tb.unsqueeze(p, 1), [2], keep=False)
        return qp - tb.reduce("sum", p * qp, [1])

    def improve(index: Dim, carried: list[Value]) -> tuple[None, list[Value], list[Value]]:
        (p,) = carried
        step = -tb.narrow(gradient(p), 1, index, 1) / tb.index_axis(diagonal, 1, index)
        return None, [tb.where(tb.equal(tb.iota(classes), index), p + step, p) / (step + 1.0)], []

    def improve_all(_: Dim, carried: list[Value]) -> tuple[Value, list[Value], list[Value]]:
        (p,) = carried
        is_unsettled = tb.reduce("max", tb.absolute(gradient(p)), [1]) >= _COUPLING_TOLERANCE / classes
        (improved,), _stacks = tb.loop(classes, [p], improve)
        go_on = tb.reduce("sum", tb.cast(is_unsettled, DType.F32)) > 0.0
        return go_on, [tb.where(is_unsettled, improved, p)], []

    return tb.loop(_COUPLING_ROUNDS, [tb.full(chances.shape[:2], 1 / classes, DType.F32)], improve_all)[0][0]
