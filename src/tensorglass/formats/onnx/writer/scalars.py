"""The scalar functions."""

from __future__ import annotations

import math

from tensorglass.formats.onnx.editing.graph import OnnxValue
from tensorglass.formats.onnx.tensors import code_of
from tensorglass.formats.onnx.writer import quantization
from tensorglass.formats.onnx.writer.scope import OnnxWriter, spelling
from tensorglass.ir import ops
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value

_PREDICATES = {"equal": "Equal", "less": "Less", "less_equal": "LessOrEqual", "isnan": "IsNaN"}
_LOGIC = ("not", "and", "or", "xor")


@spelling(ops.Pointwise)
def pointwise(scope: OnnxWriter, op: ops.Pointwise, *inputs: Value) -> OnnxValue:
    name, to = op.name, op.region.dtype
    x, *rest = (scope[value] for value in inputs)
    match name:
        case "cast":
            return _cast(scope, x, to)
        case "bitcast":
            return scope.call("BitCast", x, gives=to, to=code_of(to))
        case "quantize" | "dequantize":
            return quantization.convert(scope, name, x, *rest)
        case "select":
            return scope.compute("Where", x, *rest, like=1)
        case "gelu" | "gelu_tanh":
            return scope.compute("Gelu", x, approximate="tanh" if name == "gelu_tanh" else None)
        case "div" | "mod" | "fmod" if to.is_integer:
            return _integer_division(scope, name, x, *rest)
        case "fmod":
            return scope.compute("Mod", x, *rest, fmod=1)
        case "mod":
            return _floored_remainder(scope, x, *rest)
        case "expm1" | "log1p":
            return scope.cast((_expm1 if name == "expm1" else _log1p)(scope, scope.cast(x, to.wide)), to)
        case "shift_left" | "shift_right":
            return _shift(scope, name.removeprefix("shift_").upper(), x, *rest)
    if name in _PREDICATES:
        return scope.compute(_PREDICATES[name], x, *rest, gives=DType.BOOL)
    if name in _LOGIC:
        return (
            scope.call(name.title(), x, *rest)
            if to is DType.BOOL
            else scope.compute(f"Bitwise{name.title()}", x, *rest)
        )
    return scope.compute(name.title(), x, *rest)


def _cast(scope: OnnxWriter, x: OnnxValue, to: DType) -> OnnxValue:
    if x.element.is_float and to.is_integer and to.bits < 32:
        # The IR saturates, as a resized uint8 image needs, but Cast is undefined out of range.
        wide = scope.cast(x, x.element.wide)
        x = scope.call("Clip", wide, *(scope.constant(end, wide.element) for end in to.wide.finite_range))
        x = scope.cast(x, to.wide)
    return scope.cast(x, to)


def _integer_division(scope: OnnxWriter, name: str, a: OnnxValue, b: OnnxValue) -> OnnxValue:
    """A divisor of zero stops a runtime. In the IR it gives zero, and the wrapping of indices relies on that."""
    if b.data is None or not b.data.all():
        zero = scope.constant(0, b.element)
        is_zero = scope.compute("Equal", b, zero, gives=DType.BOOL)
        a = scope.compute("Where", is_zero, zero, a, like=1) if name == "div" else a
        b = scope.compute("Where", is_zero, scope.constant(1, b.element), b, like=1)
    return scope.compute("Div", a, b) if name == "div" else scope.compute("Mod", a, b, fmod=int(name == "fmod"))


def _floored_remainder(scope: OnnxWriter, a: OnnxValue, b: OnnxValue) -> OnnxValue:
    rest = scope.compute("Mod", a, b, fmod=1)
    signs = scope.compute("Mul", scope.compute("Sign", rest), scope.compute("Sign", b))
    differ = scope.compute("Less", signs, scope.constant(0, a.element), gives=DType.BOOL)
    return scope.compute("Where", differ, scope.compute("Add", rest, b), rest, like=1)


def _expm1(scope: OnnxWriter, x: OnnxValue) -> OnnxValue:
    """Near zero, dividing by the logarithm of the rounded power cancels that rounding."""
    one, power = scope.constant(1, x.element), scope.call("Exp", x)
    plain = scope.call("Sub", power, one)
    corrected = scope.call("Mul", plain, scope.call("Div", x, scope.call("Log", power)))
    near = scope.call("Where", scope.call("Equal", power, one, gives=DType.BOOL), x, corrected, gives=x.element)
    is_near = scope.call("Less", scope.call("Abs", x), one, gives=DType.BOOL)
    return scope.call("Where", is_near, near, plain, gives=x.element)


def _log1p(scope: OnnxWriter, x: OnnxValue) -> OnnxValue:
    """Multiplying by x / ((x + 1) - 1) cancels the rounding error of x + 1."""
    one = scope.constant(1, x.element)
    total = scope.call("Add", x, one)
    corrected = scope.call("Mul", scope.call("Log", total), scope.call("Div", x, scope.call("Sub", total, one)))
    ends = (scope.call("Equal", total, end, gives=DType.BOOL) for end in (one, scope.constant(math.inf, x.element)))
    return scope.call("Where", scope.call("Or", *ends), x, corrected, gives=x.element)


def _shift(scope: OnnxWriter, direction: str, x: OnnxValue, count: OnnxValue) -> OnnxValue:
    """BitShift takes only unsigned types, and is undefined for a count past the width."""
    dtype, zero = x.element, scope.constant(0, x.element)
    sign = None
    if dtype.kind == "signed" and direction == "RIGHT":
        sign = scope.compute("Neg", scope.cast(scope.compute("Less", x, zero, gives=DType.BOOL), dtype))
        x = scope.compute("BitwiseXor", x, sign)
    bits = DType.U64 if dtype.bits == 64 else DType.U32
    amount = scope.cast(count, bits)
    result = scope.cast(scope.call("BitShift", scope.cast(x, bits), amount, direction=direction), dtype)
    if amount.data is None or (amount.data >= bits.bits).any():
        inside = scope.compute("Less", amount, scope.constant(bits.bits, bits), gives=DType.BOOL)
        result = scope.compute("Where", inside, result, zero, like=1)
    return scope.compute("BitwiseXor", result, sign) if sign else result
