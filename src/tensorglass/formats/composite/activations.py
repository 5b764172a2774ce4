"""Activations that are not one scalar function. None overflows where its result is finite."""

from __future__ import annotations

from tensorglass.ir import build as tb
from tensorglass.ir.graph import Operand, Value


def relu(x: Value) -> Value:
    return tb.maximum(x, 0)


def leaky_relu(x: Value, alpha: Operand) -> Value:
    return tb.where(x < 0, x * alpha, x)


def elu(x: Value, alpha: float) -> Value:
    return tb.where(x < 0, tb.apply("expm1", x) * alpha, x)


def celu(x: Value, alpha: float) -> Value:
    return tb.maximum(x, 0) + tb.minimum(tb.apply("expm1", x / alpha) * alpha, 0)


def hard_sigmoid(x: Value, alpha: float = 1 / 6, beta: float = 0.5) -> Value:
    return tb.clip(x * alpha + beta, 0, 1)


def hard_swish(x: Value) -> Value:
    return x * hard_sigmoid(x)


def softsign(x: Value) -> Value:
    return x / (tb.absolute(x) + 1)


def scaled_tanh(x: Value, alpha: float, beta: float) -> Value:
    return tb.tanh(x * beta) * alpha


def swish(x: Value, alpha: float = 1) -> Value:
    return x * tb.sigmoid(x if alpha == 1 else x * alpha)


def softplus(x: Value) -> Value:
    return tb.maximum(x, 0) + tb.apply("log1p", tb.exp(-tb.absolute(x)))


def mish(x: Value) -> Value:
    """tanh(log(1 + e)) is n / (n + 2) for n = e * (e + 2). Past x = 20 that is 1, even in float64."""
    e = tb.exp(tb.minimum(x, 20))
    n = e * (e + 2)
    return x * (n / (n + 2))
