"""Elementwise arithmetic, comparison and logic."""

from __future__ import annotations

import functools
import math

from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.formats.composite.operands import is_infinite, widen
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.registry import operator
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value

_SAME_NAME = (
    "Abs Acos Acosh Add And Asin Asinh Atan Atanh Ceil Cos Cosh Div Equal Exp Expm1 Floor Less Log Log1p Mul Neg Not "
    "Or Round Sigmoid Sign Sin Sinh Sqrt Sub Tan Tanh Xor"
)
_SCALAR_FUNCTIONS = {
    **{name: name.lower() for name in _SAME_NAME.split()},
    **{f"Bitwise{name}": name.lower() for name in ("And", "Not", "Or", "Xor")},
    "IsNaN": "isnan",
    "LessOrEqual": "less_equal",
    "Where": "select",
}
_FOLDS = {"Sum": "add", "Mean": "add", "Min": "min", "Max": "max"}


@operator(*(name for name in _SCALAR_FUNCTIONS if name not in ("Equal", "Where")))
@operator("Equal", strings="compare")
@operator("Where", strings="move")
def scalar_function(node: OnnxCall) -> Value:
    if node.has("axis"):
        raise UnsupportedError("broadcasting along an axis ended with opset 6; convert the model to a newer opset")
    return tb.apply(_SCALAR_FUNCTIONS[node.op_type], *node.inputs)


@operator("Greater", "GreaterOrEqual")
def greater(node: OnnxCall) -> Value:
    return node[0] > node[1] if node.op_type == "Greater" else node[0] >= node[1]


@operator(*_FOLDS)
def fold(node: OnnxCall) -> Value:
    total = functools.reduce(functools.partial(tb.apply, _FOLDS[node.op_type]), node.inputs)
    return total / len(node.inputs) if node.op_type == "Mean" else total


@operator("Reciprocal")
def reciprocal(node: OnnxCall) -> Value:
    return 1 / node[0]


@operator("Erf")
def erf(node: OnnxCall) -> Value:
    x = node[0]
    return tb.cast(tb.apply("erf", x if x.dtype.is_float else widen(x)), x.dtype)


@operator("Pow")
def power(node: OnnxCall) -> Value:
    base, exponent = node[0], node[1]
    if base.dtype is exponent.dtype or _is_small_whole_number(exponent):
        common = base.dtype
    elif base.dtype.is_integer and exponent.dtype.is_integer:
        common = DType.I64
    else:
        common = DType.F32 if base.dtype.wide is exponent.dtype.wide is DType.F32 else DType.F64
    return tb.cast(tb.power(tb.cast(base, common), tb.cast(exponent, common)), base.dtype)


def _is_small_whole_number(x: Value) -> bool:
    """Every type that a base can have holds such a constant exactly."""
    data = tb.try_evaluate(x) if x.size == 1 else None
    return data is not None and float(data.item()) in range(128)


@operator("Mod")
def modulo(node: OnnxCall) -> Value:
    return tb.apply("fmod" if node.flag("fmod") else "mod", node[0], node[1])


@operator("BitShift")
def bit_shift(node: OnnxCall) -> Value:
    direction = node.text("direction")
    if direction not in ("LEFT", "RIGHT"):
        raise ModelError(f"direction={direction!r} is not LEFT or RIGHT")
    return tb.apply(f"shift_{direction.lower()}", node[0], node[1])


@operator("Clip", note="A bound that is left out lets infinity through.")
def clip(node: OnnxCall) -> Value:
    x = node[0]
    for position, name, limit in ((1, "min", tb.maximum), (2, "max", tb.minimum)):
        if bound := node.optional(position):
            x = limit(x, tb.reshape(bound, ()))
        elif node.has(name):
            x = limit(x, node.real(name))
    return x


@operator("IsInf")
def is_inf(node: OnnxCall) -> Value:
    x, positive, negative = node[0], node.flag("detect_positive", True), node.flag("detect_negative", True)
    if positive != negative:
        return tb.equal(widen(x), math.inf if positive else -math.inf)
    return is_infinite(x) if positive else tb.full(x.shape, False, DType.BOOL)
