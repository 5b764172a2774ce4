"""Activations and matmuls that ONNX Runtime's optimiser fuses, taken apart again."""

from __future__ import annotations

from collections.abc import Callable

from tensorglass.errors import UnsupportedError
from tensorglass.formats.composite import activations
from tensorglass.formats.composite.operands import fitting, widen
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.operators import convolution, matmul
from tensorglass.formats.onnx.registry import OPERATORS, contributed
from tensorglass.ir import build as tb
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect

_CONV_ACTIVATIONS: dict[str, tuple[Callable[..., Value], int]] = {
    "Clip": (tb.clip, 2),
    "HardSigmoid": (activations.hard_sigmoid, 2),
    "HardSwish": (activations.hard_swish, 0),
    "LeakyRelu": (activations.leaky_relu, 1),
    "Relu": (activations.relu, 0),
    "Sigmoid": (tb.sigmoid, 0),
    "Tanh": (tb.tanh, 0),
}
"""Each with the number of its parameters."""
_GEMM_ACTIVATIONS = "Elu HardSigmoid LeakyRelu Relu Selu Sigmoid Softplus Softsign Tanh ThresholdedRelu"


@contributed("Gelu", "BiasGelu", "FastGelu")
def gelu(node: OnnxCall) -> Value:
    x, bias = node[0], node[1] if node.op_type == "BiasGelu" else node.optional(1)
    return tb.apply("gelu_tanh" if node.op_type == "FastGelu" else "gelu", x + fitting(bias, x.shape) if bias else x)


@contributed("QuickGelu")
def quick_gelu(node: OnnxCall) -> Value:
    return tb.cast(activations.swish(widen(node[0]), node.real("alpha", 1.702)), node[0].dtype)


@contributed("FusedMatMul", "TransposeMatMul")
def fused_matmul(node: OnnxCall) -> Value:
    def operand(x: Value, name: str) -> Value:
        x = tb.move_axis(x, 0, -2) if node.flag(f"transBatch{name}") else x
        return tb.swap_last_axes(x) if node.flag(f"trans{name}") and x.rank > 1 else x

    y, alpha = tb.matmul(operand(node[0], "A"), operand(node[1], "B")), node.real("alpha", 1)
    return y if alpha == 1 else tb.cast(widen(y) * alpha, y.dtype)


@contributed("FusedGemm")
def fused_gemm(node: OnnxCall) -> Value:
    y, name, prefix = matmul.gemm(node), node.choice("activation", "", *_GEMM_ACTIVATIONS.split()), "activation_"
    if not name:
        return y
    activation = node.with_inputs(y, op_type=name)
    activation.attributes = {
        key.removeprefix(prefix): a for key, a in node.attributes.items() if key.startswith(prefix)
    }
    result: Value = OPERATORS["", name].convert(activation)
    return result


@contributed("FusedConv")
def fused_conv(node: OnnxCall) -> Value:
    y, name, parameters = convolution.conv(node), node.text("activation", ""), node.reals("activation_params", ())
    if residual := node.optional(3):
        y += tb.assume_shape(residual, y.shape)
    if not name:
        return y
    if name not in _CONV_ACTIVATIONS:
        raise UnsupportedError(f"activation={name!r} is not one of {', '.join(_CONV_ACTIVATIONS)}")
    function, count = _CONV_ACTIVATIONS[name]
    expect(len(parameters) == count, f"{name} takes {count} parameters, not {len(parameters)}")
    return tb.cast(function(widen(y), *parameters), y.dtype)
