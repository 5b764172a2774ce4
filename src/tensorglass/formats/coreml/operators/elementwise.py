"""Arithmetic, comparisons and activations."""

from __future__ import annotations

from typing import Literal

from tensorglass.formats.composite import (
    activations,
)
from tensorglass.formats.composite.operands import fitting_along, widen
from tensorglass.formats.coreml.operators.arguments import alike
from tensorglass.formats.coreml.registry import Call, operation
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value

_UNARY = (
    "abs",
    "acos",
    "asin",
    "atan",
    "atanh",
    "cos",
    "cosh",
    "erf",
    "exp",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "sqrt",
    "tan",
    "tanh",
)
_BINARY = {
    **{name: name for name in ("add", "sub", "mul", "mod", "pow", "equal", "less", "less_equal")},
    "real_div": "div",
    "maximum": "max",
    "minimum": "min",
    "logical_and": "and",
    "logical_or": "or",
    "logical_xor": "xor",
}


@operation(*_UNARY)
def unary(call: Call, x: Value) -> Value:
    return tb.apply(call.type, x)


@operation("ceil", "floor", "round")
def rounding(call: Call, x: Value) -> Value:
    return tb.apply(call.type, x) if x.dtype.is_float else x


@operation(*_BINARY)
def binary(call: Call, x: Value, y: Value) -> Value:
    return tb.apply(_BINARY[call.type], x, y)


@operation("greater")
def greater(x: Value, y: Value) -> Value:
    return x > y


@operation("greater_equal")
def greater_equal(x: Value, y: Value) -> Value:
    return x >= y


@operation("not_equal")
def not_equal(x: Value, y: Value) -> Value:
    return ~tb.equal(x, y)


@operation("logical_not")
def logical_not(x: Value) -> Value:
    return ~x


@operation("floor_div")
def floor_div(x: Value, y: Value) -> Value:
    if x.dtype.is_float:
        return tb.cast(tb.floor(widen(x) / widen(y)), x.dtype)
    is_size = x.known is not None and y.known is not None and x.size == y.size == 1
    if is_size and dims.bounds(divisor := tb.dims_of(y)[0])[0] > 0:
        return tb.full(tb.broadcast_shape(x.shape, y.shape), tb.dims_of(x)[0] // divisor, x.dtype)
    return (x - x % y) / y


@operation("select")
def select(cond: Value, a: Value, b: Value) -> Value:
    return tb.where(tb.cast(cond, DType.BOOL), a, b)


@operation("identity")
def identity(x: Value) -> Value:
    return x


@operation("cast")
def cast(x: Value, dtype: DType) -> Value:
    return tb.cast(x, dtype)


@operation("clip")
def clip(x: Value, alpha: Value, beta: Value) -> Value:
    return tb.clip(x, alike(alpha, x), alike(beta, x))


@operation("threshold")
def threshold(x: Value, alpha: Value) -> Value:
    return tb.maximum(x, alike(alpha, x))


@operation("square")
def square(x: Value) -> Value:
    return x * x


@operation("exp2")
def exp2(x: Value) -> Value:
    return tb.power(2, x)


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


@operation("relu")
def relu(x: Value) -> Value:
    return tb.maximum(x, 0)


@operation("relu6")
def relu6(x: Value) -> Value:
    return tb.clip(x, 0, 6)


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


@operation("silu")
def silu(x: Value) -> Value:
    return activations.swish(x)


@operation("linear_activation")
def linear_activation(x: Value, alpha: float, beta: float = 0) -> Value:
    return x * alpha + beta


@operation("scaled_tanh")
def scaled_tanh(x: Value, alpha: float = 1, beta: float = 1) -> Value:
    return tb.tanh(x * beta) * alpha


@operation("sigmoid_hard")
def sigmoid_hard(x: Value, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return activations.hard_sigmoid(x, alpha, beta)


@operation("softplus")
def softplus(x: Value) -> Value:
    return activations.softplus(x)


@operation("softplus_parametric")
def softplus_parametric(x: Value, alpha: Value, beta: Value) -> Value:
    outer, inner = (fitting_along(alike(parameter, x), x, 1) for parameter in (alpha, beta))
    return activations.softplus(x * inner) * outer


@operation("softsign")
def softsign(x: Value) -> Value:
    return x / (tb.absolute(x) + 1)


@operation("softmax")
def softmax(x: Value, axis: int = -1) -> Value:
    return tb.softmax(x, axis)
