"""Normalisations and softmax."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from tensorglass.errors import UnsupportedError
from tensorglass.formats.composite import norms
from tensorglass.formats.composite.operands import fitting_along, split_axis, widen
from tensorglass.formats.torch.operators.matmul import IN_TRAINING
from tensorglass.formats.torch.operators.scalars import with_an_axis
from tensorglass.formats.torch.registry import aten
from tensorglass.ir import build as tb
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value

Optional = Value | None
_NOT_TRAINING = "Not while it updates running statistics."


def _affine(y: Value, *parameters: Optional) -> Value:
    return norms.affine(y, *(p and tb.cast(p, y.dtype) for p in parameters))


def _per_channel(y: Value, weight: Optional, bias: Optional) -> Value:
    return _affine(y, *(p and fitting_along(p, y, 1) for p in (weight, bias)))


@aten("native_layer_norm")
def native_layer_norm(x: Value, shape: Sequence[Dim], weight: Optional, bias: Optional, epsilon: float) -> list[Value]:
    return [layer_norm(x, shape, weight, bias, epsilon), *norms.statistics(x, range(-len(shape), 0), epsilon)]


@aten("layer_norm")
def layer_norm(x: Value, shape: Sequence[Dim], weight: Optional, bias: Optional, epsilon: float, *_: bool) -> Value:
    return _affine(tb.norm(x, range(-len(shape), 0), epsilon, centered=True), weight, bias)


@aten("rms_norm")
def rms_norm(x: Value, shape: Sequence[Dim], weight: Optional, epsilon: float | None) -> Value:
    epsilon = float(np.finfo(x.dtype.wide.numpy).eps) if epsilon is None else epsilon
    return _affine(tb.norm(x, range(-len(shape), 0), epsilon, centered=False), weight, None)


@aten("group_norm")
def group_norm(x: Value, count: int, weight: Optional, bias: Optional, epsilon: float, *_: bool) -> Value:
    return _per_channel(norms.group_norm(x, count, epsilon), weight, bias)


@aten("native_group_norm")
def native_group_norm(
    x: Value, weight: Optional, bias: Optional, batch: Dim, _channels: Dim, _area: Dim, count: int, epsilon: float
) -> list[Value]:
    statistics = norms.statistics(split_axis(x, 1, count), range(2, x.rank + 1), epsilon)
    return [group_norm(x, count, weight, bias, epsilon), *(tb.reshape(s, (batch, count)) for s in statistics)]


@aten("batch_norm", note=_NOT_TRAINING)
def batch_norm(
    x: Value,
    weight: Optional,
    bias: Optional,
    mean: Optional,
    variance: Optional,
    uses_input_stats: bool,
    _momentum: float,
    epsilon: float,
    *_: bool,
    per_instance: bool = False,
) -> Value:
    if mean is None or variance is None:
        axes = range(2, x.rank) if per_instance else [0, *range(2, x.rank)]
        return _per_channel(tb.norm(x, axes, epsilon, centered=True), weight, bias)
    if uses_input_stats:
        raise UnsupportedError(IN_TRAINING)
    x = widen(x)
    scale, shift, mean, variance = (
        fitting_along(tb.cast(p, x.dtype), x, 1)
        for p in (weight or tb.scalar(1, x.dtype), bias or tb.scalar(0, x.dtype), mean, variance)
    )
    return norms.affine(x, *norms.batch_norm_affine(scale, shift, mean, variance, epsilon))


aten("instance_norm", note=_NOT_TRAINING)(functools.partial(batch_norm, per_instance=True))


@aten("native_batch_norm", "_native_batch_norm_legit_functional", note=_NOT_TRAINING)
def native_batch_norm(
    x: Value,
    weight: Optional,
    bias: Optional,
    mean: Optional,
    variance: Optional,
    uses_input_stats: bool,
    momentum: float,
    epsilon: float,
) -> list[Value]:
    y = batch_norm(x, weight, bias, mean, variance, uses_input_stats, momentum, epsilon)
    if not uses_input_stats:
        return [y, *[tb.full((0,), 0, x.dtype)] * 2]
    return [y, *(tb.reshape(s, x.shape[1:2]) for s in norms.statistics(x, [0, *range(2, x.rank)], epsilon))]


@aten("_native_batch_norm_legit_no_training")
def batch_norm_in_inference(
    x: Value, weight: Optional, bias: Optional, mean: Value, variance: Value, momentum: float, epsilon: float
) -> list[Value]:
    return native_batch_norm(x, weight, bias, mean, variance, False, momentum, epsilon)


@aten("_native_batch_norm_legit.no_stats")
def batch_norm_without_statistics(
    x: Value, weight: Optional, bias: Optional, uses_input_stats: bool, momentum: float, epsilon: float
) -> list[Value]:
    return native_batch_norm(x, weight, bias, None, None, uses_input_stats, momentum, epsilon)


@aten("softmax.int", "_softmax")
def softmax(x: Value, axis: int, _type: object, *, result: DType, log: bool = False) -> Value:
    return tb.reshape(tb.softmax(with_an_axis(tb.cast(x, result)), axis, log), x.shape)


aten("log_softmax.int", "_log_softmax")(functools.partial(softmax, log=True))


@aten("_safe_softmax")
def safe_softmax(x: Value, axis: int, _type: object, *, result: DType) -> Value:
    """A row that is wholly masked gives zeros."""
    x = tb.cast(x, result)
    return tb.where(tb.equal(tb.reduce("max", x, [axis]), -math.inf), 0, tb.softmax(x, axis))
