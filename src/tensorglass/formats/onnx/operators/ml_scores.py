"""What the classifiers and regressors of ai.onnx.ml share. Where the specification is silent, ONNX Runtime decides."""

from __future__ import annotations

import math

import numpy as np

from tensorglass.formats.composite import lookups, strings
from tensorglass.formats.composite.reductions import best_index
from tensorglass.formats.composite.strings import Strings
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.registry import classical
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")

_ZERO, _WINITZKI = 1e-7, 0.147


def rows_of(x: Value, dtype: DType = DType.F32) -> Value:
    """A vector is one row."""
    expect(x.rank in (1, 2), f"the input must have one axis or two, but it is {x.type}")
    return tb.cast(tb.unsqueeze(x, 0) if x.rank == 1 else x, dtype)


def transform_of(node: OnnxCall) -> str:
    return node.choice("post_transform", *TRANSFORMS)


def transformed(scores: Value, transform: str) -> Value:
    """A lone score takes no transform but PROBIT."""
    if transform == "PROBIT":
        return _probit(scores)
    if transform == "NONE" or scores.shape[1] == 1:
        return scores
    if transform == "LOGISTIC":
        return tb.sigmoid(scores)
    return tb.softmax(
        scores if transform == "SOFTMAX" else tb.where(tb.absolute(scores) <= _ZERO, -math.inf, scores), 1
    )


def _probit(p: Value) -> Value:
    """By Winitzki's approximation of the inverse error function, as in ONNX's reference and in ONNX Runtime."""
    x = p * 2.0 - 1.0
    logarithm = tb.log((1.0 - x) * (1.0 + x))
    middle = logarithm * 0.5 + 2 / (math.pi * _WINITZKI)
    size = tb.sqrt((tb.sqrt(middle * middle - logarithm * (1 / _WINITZKI)) - middle) * 2.0)
    return tb.where(x < 0.0, -size, size)


def both_classes(score: Value, is_probability: bool, transform: str) -> Value:
    """The scores of two classes, from the score of the second. A softmax transform is not applied to them."""
    first = 1.0 - score if is_probability and transform != "LOGISTIC" else -score
    both = tb.where(tb.constant([True, False]), first, score)
    return both if transform.startswith("SOFTMAX") else transformed(both, transform)


def best_label(scores: Value, labels: Array) -> Value | Strings:
    expect(scores.shape[1] == len(labels), f"it has {scores.shape[1]} classes, but {len(labels)} labels")
    return strings.take(labels, tb.squeeze(best_index(scores, 1, largest=True), 1))


def either_label(is_second: Value, labels: Array) -> Value | Strings:
    expect(len(labels) == 2, f"it has two classes, but {len(labels)} labels")
    return strings.take(labels, tb.cast(tb.squeeze(is_second, 1), DType.I64))


@classical("ZipMap")
def zip_map(node: OnnxCall) -> lookups.Records:
    """ONNX Runtime's maps are sorted, and some callers take their values in order."""
    keys, values = node.one_of("classlabels_strings", "classlabels_int64s"), rows_of(node[0])
    values, (ordered, from_end) = tb.assume_shape(values, (values.shape[0], len(keys))), np.unique(keys[::-1], True)
    is_ordered = np.array_equal(ordered, keys)
    return lookups.Records(
        ordered, values if is_ordered else tb.gather(values, tb.constant(len(keys) - 1 - from_end), 1)
    )
