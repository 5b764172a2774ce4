"""Activations, softmax, and the identity."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorglass.formats.composite import activations
from tensorglass.formats.composite.operands import fitting, merge_axes, widen
from tensorglass.formats.onnx.blocks import text_of
from tensorglass.formats.onnx.checks import CHECK_KEY, read_check
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.registry import operator
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.graph import Value

_SELU_ALPHA, _SELU_GAMMA = 1.67326319217681884765625, 1.05070102214813232421875

_FORMULAS: dict[str, Callable[[Value, OnnxCall], Value]] = {
    "Celu": lambda x, node: activations.celu(x, node.real("alpha", 1)),
    "Elu": lambda x, node: activations.elu(x, node.real("alpha", 1)),
    "HardSigmoid": lambda x, node: activations.hard_sigmoid(x, node.real("alpha", 0.2), node.real("beta", 0.5)),
    "HardSwish": lambda x, _: activations.hard_swish(x),
    "LeakyRelu": lambda x, node: activations.leaky_relu(x, node.real("alpha", 0.01)),
    "Mish": lambda x, _: activations.mish(x),
    "Selu": lambda x, node: activations.elu(x, node.real("alpha", _SELU_ALPHA)) * node.real("gamma", _SELU_GAMMA),
    "Shrink": lambda x, node: _shrink(x, node.real("lambd", 0.5), node.real("bias", 0)),
    "Softplus": lambda x, _: activations.softplus(x),
    "Softsign": lambda x, _: activations.softsign(x),
    "Swish": lambda x, node: activations.swish(x, node.real("alpha", 1)),
    "ThresholdedRelu": lambda x, node: tb.where(x > node.real("alpha", 1), x, 0),
}


@operator(*_FORMULAS)
def formula(node: OnnxCall) -> Value:
    return tb.cast(_FORMULAS[node.op_type](widen(node[0]), node), node[0].dtype)


def _shrink(x: Value, threshold: float, bias: float) -> Value:
    return tb.where(x < -threshold, x + bias, tb.where(x > threshold, x - bias, 0))


@operator("Relu")
def relu(node: OnnxCall) -> Value:
    return tb.maximum(node[0], 0)


@operator("PRelu")
def parametric_relu(node: OnnxCall) -> Value:
    return activations.leaky_relu(node[0], fitting(node[1], node[0].shape))


@operator("Gelu")
def gelu(node: OnnxCall) -> Value:
    return tb.apply("gelu_tanh" if node.choice("approximate", "none", "tanh") == "tanh" else "gelu", node[0])


@operator("GeGLU", "SwiGLU")
def gated_unit(node: OnnxCall) -> Value:
    gate = gelu(node) if node.op_type == "GeGLU" else activations.swish(node[0], node.real("alpha", 1))
    return gate * tb.assume_shape(node[1], gate.shape)


@operator("Softmax", "LogSoftmax", "Hardmax")
def softmax(node: OnnxCall) -> Value:
    x = node[0]
    axis = tb.axis_of(node.integer("axis", -1 if node.opset >= 13 else 1), x.rank)
    # Before opset 13, the axis and all after it count as one.
    rows = x if node.opset >= 13 else merge_axes(x, axis, x.rank - axis)
    y = _hardmax(rows, axis) if node.op_type == "Hardmax" else tb.softmax(rows, axis, log=node.op_type == "LogSoftmax")
    return tb.reshape(y, x.shape)


def _hardmax(x: Value, axis: int) -> Value:
    best = tb.top_indices(x, axis, dims.minimum(x.shape[axis], 1), largest=True)
    return tb.cast(tb.equal(tb.broadcast_to(best, x.shape), tb.iota(x.shape[axis], axis, x.rank)), x.dtype)


@operator("Identity")
def identity(node: OnnxCall) -> tuple[Any]:
    for entry in node.proto.metadata_props:
        if entry.key == CHECK_KEY:
            read_check(text_of(entry.value), node[0])
    return (node.operand(0),)
