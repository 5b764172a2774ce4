"""Activations. Each is built as the ONNX reader builds it, so that the same fusions apply."""

from __future__ import annotations

from collections.abc import Callable

from tensorglass.formats.composite import activations
from tensorglass.formats.torch.operators.scalars import as_tensor, is_number
from tensorglass.formats.torch.registry import Scalar, aten
from tensorglass.ir import build as tb
from tensorglass.ir.graph import Value

_PLAIN: dict[str, Callable[[Value], Value]] = {
    "hardsigmoid": activations.hard_sigmoid,
    "hardswish": activations.hard_swish,
    "log_sigmoid": lambda x: -activations.softplus(-x),
    "mish": activations.mish,
    "relu": activations.relu,
    "relu6": lambda x: tb.clip(x, 0, 6),
    "sigmoid": tb.sigmoid,
    "silu": activations.swish,
}
for _name, _function in _PLAIN.items():
    aten(_name, promote="result")(_function)


def _times(x: Value, factor: Scalar) -> Value:
    return x if is_number(factor, 1) else x * as_tensor(factor, x.dtype)


@aten("gelu", promote="result")
def gelu(x: Value, approximate: str) -> Value:
    return tb.apply("gelu_tanh" if approximate == "tanh" else "gelu", x)


@aten("leaky_relu", promote="result")
def leaky_relu(x: Value, slope: Scalar) -> Value:
    return activations.leaky_relu(x, as_tensor(slope, x.dtype))


@aten("prelu", promote="result")
def parametric_relu(x: Value, slopes: Value) -> Value:
    return activations.leaky_relu(x, tb.along(slopes, 1, x.rank) if x.rank > 1 else tb.reshape(slopes, ()))


@aten("elu", promote="result")
def elu(x: Value, alpha: Scalar, scale: Scalar, input_scale: Scalar) -> Value:
    return _times(tb.where(x < 0, _times(tb.apply("expm1", _times(x, input_scale)), alpha), x), scale)


@aten("softplus", promote="result")
def softplus(x: Value, beta: Scalar, threshold: Scalar) -> Value:
    scaled = _times(x, beta)
    return tb.where(scaled > as_tensor(threshold, x.dtype), x, activations.softplus(scaled) / as_tensor(beta, x.dtype))


@aten("glu", promote="result")
def gated_unit(x: Value, axis: int) -> Value:
    values, gates = tb.split(x, axis, [x.shape[axis] // 2] * 2)
    return values * tb.sigmoid(gates)
