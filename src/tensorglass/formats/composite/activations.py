"""Activations that are not one scalar function. None overflows where its result is finite."""

from __future__ import annotations

from tensorglass.ir import build as tb
from tensorglass.ir.graph import Operand, Value


def leaky_relu(x: Value, slope: Operand) -> Value:
    return tb.where(x < 0, x * slope, x)


def elu(x: Value, alpha: float) -> Value:
    return tb.where(x < 0, tb.apply("expm1", x) * alpha, x)


def celu(x: Value, alpha: float) -> Value:
    return tb.maximum(x, 0) + tb.minimum(tb.apply("expm1", x / alpha) * alpha, 0)


def hard_sigmoid(x: Value, slope: float = 1 / 6, offset: float = 0.5) -> Value:
    return tb.clip(x * slope + offset, 0, 1)


def swish(x: Value, alpha: float = 1) -> Value:
    return x * tb.sigmoid(x if alpha == 1 else x * alpha)


def softplus(x: Value) -> Value:
    return tb.maximum(x, 0) + tb.apply("log1p", tb.exp(-tb.absolute(x)))


def mish(x: Value) -> Value:
    """tanh(log(1 + e)) is n / (n + 2) for n = e * (e + 2). Past x = 20 that is 1, even in float64."""
    e = tb.exp(tb.minimum(x, 20))
    n = e * (e + 2)
    return x * (n / (n + 2))
