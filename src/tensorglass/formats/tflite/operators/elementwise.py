"""Operators that treat each element alone."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tensorglass.formats.composite import (
    activations,
    arithmetic,
)
from tensorglass.formats.composite.operands import widen
from tensorglass.formats.tflite import tensors
from tensorglass.formats.tflite.layout import pointwise
from tensorglass.formats.tflite.operators.arguments import activated
from tensorglass.formats.tflite.registry import (
    Complex,
    Datum,
    TfliteCall,
    as_value,
    operator,
)
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect


def _square(x: Value) -> Value:
    return x * x


def _shift_right(x: Value, count: Value) -> Value:
    return x >> tb.clip(count, 0, x.dtype.bits - 1)


_SCALAR_FUNCTIONS = ("abs", "ceil", "cos", "exp", "floor", "log", "neg", "round", "sign", "sin", "sqrt", "tanh")
_UNARY: dict[str, str | Callable[[Value], Value]] = {
    **{name.upper(): name for name in _SCALAR_FUNCTIONS},
    "ELU": lambda x: activations.elu(x, 1),
    "HARD_SWISH": activations.hard_swish,
    "LOGICAL_NOT": "not",
    "LOGISTIC": "sigmoid",
    "RELU": activations.relu,
    "RELU6": lambda x: tb.clip(x, 0, 6),
    "RELU_0_TO_1": lambda x: tb.clip(x, 0, 1),
    "RELU_N1_TO_1": lambda x: tb.clip(x, -1, 1),
    "RSQRT": lambda x: 1 / tb.sqrt(x),
    "SQUARE": _square,
}
_BINARY: dict[str, str | Callable[[Value, Value], Value]] = {
    "ATAN2": arithmetic.angle,
    "BITWISE_XOR": "xor",
    "EQUAL": "equal",
    "FLOOR_DIV": arithmetic.floor_divide,
    "FLOOR_MOD": "mod",
    "GREATER": lambda a, b: a > b,
    "GREATER_EQUAL": lambda a, b: a >= b,
    "LESS": "less",
    "LESS_EQUAL": "less_equal",
    "LOGICAL_AND": "and",
    "LOGICAL_OR": "or",
    "NOT_EQUAL": lambda a, b: ~tb.equal(a, b),
    "POW": "pow",
    "PRELU": activations.leaky_relu,
    "RIGHT_SHIFT": _shift_right,
    "SQUARED_DIFFERENCE": lambda a, b: _square(a - b),
    "STABLEHLO_ADD": "add",
    "STABLEHLO_AND": "and",
    "STABLEHLO_MAXIMUM": "max",
    "STABLEHLO_MINIMUM": "min",
    "STABLEHLO_MULTIPLY": "mul",
    "STABLEHLO_SHIFT_LEFT": "shift_left",
}


@operator(*_UNARY)
def unary(call: TfliteCall, x: Value) -> Value:
    return pointwise(_UNARY[call.operation.type], x)


@operator(*_BINARY)
def binary(call: TfliteCall, a: Value, b: Value) -> Value:
    return pointwise(_BINARY[call.operation.type], a, b)


@operator("ADD", "SUB", "MUL", "DIV")
def binary_then_activation(call: TfliteCall, a: Value, b: Value) -> Value:
    return activated(call, pointwise(call.operation.type.lower(), a, b))


@operator("MAXIMUM", "MINIMUM", takes="codes")
def extreme(call: TfliteCall, a: Value, b: Value) -> Value:
    return pointwise("max" if call.operation.type == "MAXIMUM" else "min", a, b)


@operator("ADD_N")
def add_n(call: TfliteCall, first: Value, *others: Value) -> Value:
    return pointwise(lambda *terms: sum(terms[1:], terms[0]), first, *others)


@operator("LEAKY_RELU")
def leaky_relu(call: TfliteCall, x: Value) -> Value:
    return pointwise(lambda x: activations.leaky_relu(x, call.options.alpha), x)


@operator("GELU")
def gelu(call: TfliteCall, x: Value) -> Value:
    return pointwise("gelu_tanh" if call.options.approximate else "gelu", x)


@operator("SELECT", "SELECT_V2", takes="codes")
def select(call: TfliteCall, condition: Value, a: Value, b: Value) -> Value:
    """To SELECT, a vector of conditions runs along the first axis."""
    if call.operation.type == "SELECT" and condition.rank == 1 and a.rank > 1:
        condition = tb.along(condition, 0, a.rank)
    return pointwise("select", condition, a, b)


@operator("CAST", takes="anything")
def cast(call: TfliteCall, x: Datum) -> Datum:
    real = x.real if isinstance(x, Complex) else as_value(x)
    if call.output.type == "complex64":
        imaginary = x.imaginary if isinstance(x, Complex) else tb.full(real.shape, 0, DType.F32)
        return Complex(tb.cast(real, DType.F32), tb.cast(imaginary, DType.F32))
    return pointwise(lambda x: tb.cast(x, call.dtype()), real)


@operator("BITCAST", takes="codes")
def bitcast(call: TfliteCall, x: Value) -> Value:
    """A wide element is as many narrow ones along a last axis, with the least significant first."""
    narrow, wide = sorted((x.dtype.bits, call.dtype().bits))
    if narrow != wide:
        part, whole = DType.named(f"uint{narrow}"), DType.named(f"uint{wide}")
        shifts = tb.constant(np.arange(0, wide, narrow), whole)
        if x.dtype.bits == wide:
            x = tb.cast(tb.unsqueeze(tb.apply("bitcast", x, to=whole), -1) >> shifts, part)
        else:
            parts = tb.assume_shape(tb.apply("bitcast", x, to=part), (*x.shape[:-1], wide // narrow))
            x = tb.reduce("sum", tb.cast(parts, whole) << shifts, [-1], keep=False)
    return tb.apply("bitcast", x, to=call.dtype())


@operator("DEQUANTIZE")
def dequantize(call: TfliteCall, x: Value) -> Value:
    """Codes have been dequantized already, which leaves float16."""
    return tb.cast(x, DType.F32)


@operator("QUANTIZE")
def quantize(call: TfliteCall, x: Value) -> Value:
    return tensors.quantize(x if x.dtype.is_float else tensors.dequantize(x, call.tensor(0)), call.output)


@operator("DENSIFY", takes="codes")
def densify(call: TfliteCall, x: Value) -> Value:
    """A sparse constant is filled in as it is loaded."""
    return x


@operator("FAKE_QUANT")
def fake_quant(call: TfliteCall, x: Value) -> Value:
    """The range is moved a little, so that 0 is one of its steps."""
    options = call.options
    expect(
        2 <= options.bits <= 16 and options.min < options.max, "it needs 2 to 16 bits, and a minimum below its maximum"
    )
    steps = 2**options.bits - 1 - options.narrow_range
    scale = (options.max - options.min) / steps
    zero = min(max(math.floor(-options.min / scale + 0.5), 0), steps)
    return pointwise(lambda x: (tb.floor(tb.clip(x * (1 / scale) + zero, 0, steps) + 0.5) - zero) * scale, x)


@operator("BUCKETIZE")
def bucketize(call: TfliteCall, x: Value) -> Value:
    x = widen(x)
    passed = ~(tb.unsqueeze(x, -1) < tb.constant(call.options.boundaries, x.dtype))
    return tb.reduce("sum", tb.cast(passed, DType.I32), [-1], keep=False)
