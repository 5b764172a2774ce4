"""Finds the functions that exporters take apart, in each of their spellings."""

from __future__ import annotations

import math

from tensorglass.ir import build as tb
from tensorglass.ir import ops
from tensorglass.ir.graph import Node, Value
from tensorglass.ir.scalar import GELU_TANH_CUBIC, GELU_TANH_SCALE
from tensorglass.passes import patterns
from tensorglass.passes.patterns import Pattern, call, constant, scalar, var
from tensorglass.passes.rule import Outcome, as_result, rewrite

x, epsilon = var("x"), scalar("epsilon")


def _mean(of: Pattern) -> Pattern:
    return patterns.node(ops.Reduce, of, op="mean", kind="mean")


def _root(of: Pattern) -> Pattern:
    return call("sqrt", of) | call("pow", of, 0.5)


def _inverse_root(of: Pattern) -> Pattern:
    return 1 / _root(of) | call("pow", of, -0.5)


_erf = call("erf", x / math.sqrt(2))
_erfc = call("sub", 1, call("erf", call("neg", x) / math.sqrt(2) | x / -math.sqrt(2)))


@rewrite(0.5 * x * (1 + _erf | _erfc) | x * (0.5 + 0.5 * _erf))
def gelu(node: Node, x: Value) -> Outcome:
    return as_result(node, tb.apply("gelu", x))


_cubic = (
    GELU_TANH_SCALE * (x + GELU_TANH_CUBIC * x * x * x)
    | GELU_TANH_SCALE * x * (1 + GELU_TANH_CUBIC * x * x)
    | x * (GELU_TANH_SCALE + GELU_TANH_SCALE * GELU_TANH_CUBIC * x * x)
)


@rewrite(0.5 * x * (1 + call("tanh", _cubic)))
def gelu_tanh(node: Node, x: Value) -> Outcome:
    return as_result(node, tb.apply("gelu_tanh", x))


def _norm(x: Value, mean: ops.Reduce, epsilon: Value, centered: bool) -> Value | None:
    assert epsilon.scalar is not None
    return tb.norm(x, mean.axes, epsilon.scalar, centered) if x.dtype.is_float and epsilon.rank <= x.rank else None


_deviation = x - _mean(x)
# Flax takes the variance from the first two moments. The norm's two passes give the same number with less rounding.
_moments = _mean(x * x) - _mean(x) * _mean(x)
_variance = _mean(_deviation * _deviation) | call("max", 0, _moments) | call("max", _moments, 0)
_inverse_deviation = _inverse_root(_variance + epsilon)


@rewrite(call("div", _deviation, _root(_variance + epsilon)) | _deviation * _inverse_deviation)
def layer_norm(node: Node, x: Value, mean: ops.Reduce, epsilon: Value) -> Outcome:
    norm = _norm(x, mean, epsilon, centered=True)
    return norm and as_result(node, norm)


_gain = _inverse_deviation * constant("scale")


@rewrite(x * _gain + (constant("bias") - _mean(x) * _gain) | _deviation * _gain)
def scaled_layer_norm(
    node: Node, x: Value, mean: ops.Reduce, epsilon: Value, scale: Value, bias: Value | None = None
) -> Outcome:
    """TensorFlow and Flax multiply the scale into the inverse deviation."""
    norm = _norm(x, mean, epsilon, centered=True)
    return norm and as_result(node, norm * scale + bias if bias else norm * scale)


_mean_square = _mean(x * x) + epsilon


@rewrite(call("div", x, _root(_mean_square)) | x * _inverse_root(_mean_square))
def rms_norm(node: Node, x: Value, mean: ops.Reduce, epsilon: Value) -> Outcome:
    norm = _norm(x, mean, epsilon, centered=False)
    return norm and as_result(node, norm)


@rewrite(x * _inverse_root(_mean_square) * constant("scale"))
def scaled_rms_norm(node: Node, x: Value, mean: ops.Reduce, epsilon: Value, scale: Value) -> Outcome:
    norm = _norm(x, mean, epsilon, centered=False)
    return norm and as_result(node, norm * scale)


_power = call("exp", x - patterns.node(ops.Reduce, x, op="largest", kind="max"))


@rewrite(call("div", _power, patterns.node(ops.Reduce, _power, op="total", kind="sum")))
def softmax(node: Node, x: Value, largest: ops.Reduce, total: ops.Reduce) -> Outcome:
    return tb.softmax(x, total.axes[0]) if largest.axes == total.axes and len(total.axes) == 1 else None


RULES = (gelu, gelu_tanh, layer_norm, scaled_layer_norm, rms_norm, scaled_rms_norm, softmax)
