"""Arithmetic, comparisons and activations."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Literal

from tensorglass.formats.composite import (
    activations,
    arithmetic,
)
from tensorglass.formats.composite.operands import fitting_along, widen
from tensorglass.formats.coreml.operators.arguments import alike
from tensorglass.formats.coreml.registry import MilCall, operation
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value

_SAME_NAME = "abs acos asin atan atanh cos cosh erf exp sigmoid sign sin sinh sqrt tan tanh"
_UNARY: dict[str, Callable[[Value], Value]] = {
    **{name: functools.partial(tb.apply, name) for name in _SAME_NAME.split()},
    "exp2": lambda x: tb.power(2, x),
    "identity": lambda x: x,
    "logical_not": lambda x: ~x,
    "relu": activations.relu,
    "relu6": lambda x: tb.clip(x, 0, 6),
    "silu": activations.swish,
    "softplus": activations.softplus,
    "softsign": activations.softsign,
    "square": lambda x: x * x,
}
_BINARY: dict[str, Callable[[Value, Value], Value]] = {
    **{name: functools.partial(tb.apply, name) for name in ("add", "sub", "mul", "mod", "pow", "less", "less_equal")},
    **{f"logical_{name}": functools.partial(tb.apply, name) for name in ("and", "or", "xor")},
    "equal": tb.equal,
    "greater": lambda x, y: x > y,
    "greater_equal": lambda x, y: x >= y,
    "maximum": tb.maximum,
    "minimum": tb.minimum,
    "not_equal": lambda x, y: ~tb.equal(x, y),
    "real_div": lambda x, y: x / y,
}


@operation(*_UNARY)
def unary(call: MilCall, x: Value) -> Value:
    return _UNARY[call.type](x)


@operation("ceil", "floor", "round")
def rounding(call: MilCall, x: Value) -> Value:
    return tb.apply(call.type, x) if x.dtype.is_float else x


@operation(*_BINARY)
def binary(call: MilCall, x: Value, y: Value) -> Value:
    return _BINARY[call.type](x, y)


@operation("floor_div")
def floor_div(x: Value, y: Value) -> Value:
    return arithmetic.floor_divide(x, y)


@operation("select")
def select(cond: Value, a: Value, b: Value) -> Value:
    return tb.where(tb.cast(cond, DType.BOOL), a, b)


@operation("cast")
def cast(x: Value, dtype: DType) -> Value:
    return tb.cast(x, dtype)


@operation("clip")
def clip(x: Value, alpha: Value, beta: Value) -> Value:
    return tb.clip(x, alike(alpha, x), alike(beta, x))


@operation("threshold")
def threshold(x: Value, alpha: Value) -> Value:
    return tb.maximum(x, alike(alpha, x))


def _nudged(x: Value, epsilon: float) -> Value:
    """In float32, as an epsilon is often too small for float16."""
    return widen(x) + epsilon if epsilon else widen(x)


@operation("inverse")
def inverse(x: Value, epsilon: float = 1e-4) -> Value:
    return tb.cast(1 / _nudged(x, epsilon), x.dtype)


@operation("log")
def log(x: Value, epsilon: float = 1e-45) -> Value:
    return tb.cast(tb.log(_nudged(x, epsilon)), x.dtype)


@operation("rsqrt")
def rsqrt(x: Value, epsilon: float = 1e-12) -> Value:
    return tb.cast(1 / tb.sqrt(_nudged(x, epsilon)), x.dtype)


@operation("leaky_relu")
def leaky_relu(x: Value, alpha: float = 0.01) -> Value:
    return activations.leaky_relu(x, alpha)


@operation("clamped_relu")
def clamped_relu(x: Value, alpha: float, beta: float) -> Value:
    return tb.minimum(activations.leaky_relu(x, alpha), beta)


@operation("thresholded_relu")
def thresholded_relu(x: Value, alpha: float = 1) -> Value:
    return tb.where(x < alpha, 0, x)


@operation("prelu")
def prelu(x: Value, alpha: Value) -> Value:
    return activations.leaky_relu(x, fitting_along(alike(alpha, x), x, 1))


@operation("elu")
def elu(x: Value, alpha: float = 1) -> Value:
    return activations.elu(x, alpha)


@operation("gelu")
def gelu(x: Value, mode: Literal["EXACT", "TANH_APPROXIMATION", "SIGMOID_APPROXIMATION"] = "EXACT") -> Value:
    if mode == "SIGMOID_APPROXIMATION":
        return tb.cast(activations.swish(widen(x), 1.702), x.dtype)
    return tb.apply("gelu" if mode == "EXACT" else "gelu_tanh", x)


@operation("linear_activation")
def linear_activation(x: Value, alpha: float, beta: float = 0) -> Value:
    return x * alpha + beta


@operation("scaled_tanh")
def scaled_tanh(x: Value, alpha: float = 1, beta: float = 1) -> Value:
    return activations.scaled_tanh(x, alpha, beta)


@operation("sigmoid_hard")
def sigmoid_hard(x: Value, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return activations.hard_sigmoid(x, alpha, beta)


@operation("softplus_parametric")
def softplus_parametric(x: Value, alpha: Value, beta: Value) -> Value:
    outer, inner = (fitting_along(alike(parameter, x), x, 1) for parameter in (alpha, beta))
    return activations.softplus(x * inner) * outer


@operation("softmax")
def softmax(x: Value, axis: int = -1) -> Value:
    return tb.softmax(x, axis)
