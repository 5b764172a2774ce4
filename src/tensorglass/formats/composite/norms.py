"""Normalisations. Each is a bare norm, then a multiply and an add that can fuse or fold."""

from __future__ import annotations

from collections.abc import Sequence

from tensorglass.formats.composite.operands import fitting, fitting_along, split_axis, widen
from tensorglass.formats.composite.reductions import moments
from tensorglass.ir import build as tb
from tensorglass.ir.graph import Operand, Value


def affine(y: Value, scale: Value | None, bias: Value | None) -> Value:
    y = y * fitting(scale, y.shape) if scale else y
    return y + fitting(bias, y.shape) if bias else y


def affine_per_channel(y: Value, scale: Value | None, bias: Value | None) -> Value:
    return affine(y, *(vector and fitting_along(vector, y, 1) for vector in (scale, bias)))


def instance_norm(x: Value, epsilon: float) -> Value:
    return tb.norm(x, range(2, x.rank), epsilon, centered=True)


def group_norm(x: Value, groups: int, epsilon: float) -> Value:
    return tb.reshape(instance_norm(split_axis(x, 1, groups), epsilon), x.shape)


def batch_norm_affine(scale: Operand, bias: Operand, mean: Value, variance: Value, epsilon: float) -> list[Value]:
    """The scale and the bias that a batch norm with stored statistics amounts to."""
    factor = scale / tb.sqrt(variance + epsilon)
    return [factor, bias - mean * factor]


def statistics(x: Value, axes: Sequence[int], epsilon: float, centered: bool = True) -> list[Value]:
    """What a norm subtracts, and what it then multiplies by."""
    mean, variance = moments(widen(x), axes)
    if not centered:
        mean, variance = tb.full(mean.shape, 0, mean.dtype), variance + mean * mean
    return [mean, 1 / tb.sqrt(variance + epsilon)]
