"""Elementwise arithmetic, comparison and logic."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from tensorglass.formats.composite import arithmetic
from tensorglass.formats.composite.operands import is_infinite, widen
from tensorglass.formats.torch.operators.scalars import as_tensor, is_number
from tensorglass.formats.torch.registry import Scalar, aten
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value

_SAME_NAME = "abs acos acosh asin asinh atan atanh cos cosh erf exp expm1 log log1p neg sin sinh sqrt tan tanh"
_UNARY: dict[str, Callable[[Value], Value]] = {
    **{name: functools.partial(tb.apply, name) for name in _SAME_NAME.split()},
    "bitwise_not": functools.partial(tb.apply, "not"),
    "ceil": lambda x: tb.ceil(x) if x.dtype.is_float else x,
    "floor": lambda x: tb.floor(x) if x.dtype.is_float else x,
    "round.default": lambda x: tb.rint(x) if x.dtype.is_float else x,
    "trunc": lambda x: _truncate(x) if x.dtype.is_float else x,
    "exp2": lambda x: tb.power(2, x),
    "log10": lambda x: tb.log(x) / math.log(10),
    # In float64, so that a power of two gives a whole number.
    "log2": lambda x: tb.log(tb.cast(x, DType.F64)) / math.log(2),
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / tb.sqrt(x),
    "sign": lambda x: x if x.dtype is DType.BOOL else tb.cast(x > 0, x.dtype) - tb.cast(x < 0, x.dtype),
}
for _name, _function in _UNARY.items():
    aten(_name, promote="result")(_function)


def _binary(function: Callable[[Value, Value], Value], a: Scalar, b: Scalar, *, result: DType) -> Value:
    """Either operand may be a number."""
    return function(as_tensor(a, result.wide), as_tensor(b, result.wide))


def _truncate(x: Value) -> Value:
    return tb.where(x < 0, tb.ceil(x), tb.floor(x))


def _multiply(a: Value, b: Value) -> Value:
    return a & b if a.dtype is DType.BOOL else a * b


def _scaled(x: Scalar, alpha: Scalar, dtype: DType) -> Value:
    return as_tensor(x, dtype) if is_number(alpha, 1) else _multiply(as_tensor(x, dtype), as_tensor(alpha, dtype))


@aten("add", promote="result")
def add(a: Value, b: Scalar, alpha: Scalar) -> Value:
    return tb.apply("or" if a.dtype is DType.BOOL else "add", a, _scaled(b, alpha, a.dtype))


@aten("sub", promote="result")
def subtract(a: Value, b: Scalar, alpha: Scalar) -> Value:
    return a - _scaled(b, alpha, a.dtype)


@aten("rsub", promote="result")
def subtract_from(a: Value, b: Scalar, alpha: Scalar) -> Value:
    return as_tensor(b, a.dtype) - _scaled(a, alpha, a.dtype)


@aten("div", promote="result", note="An integer divided by zero gives 0, where PyTorch raises an error.")
def divide(a: Value, b: Scalar, rounding_mode: str | None = None) -> Value:
    divisor = as_tensor(b, a.dtype)
    if rounding_mode == "floor":
        return _floor_divide(a, divisor)
    return _truncate(a / divisor) if rounding_mode == "trunc" and a.dtype.is_float else a / divisor


def _floor_divide(a: Value, b: Value) -> Value:
    """As in Python, where 1 // 0.1 is 9 although 1 / 0.1 rounds to 10."""
    rest = tb.apply("fmod", a, b)
    rounded_up = tb.cast(((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0)), a.dtype)
    if not a.dtype.is_float:
        return a / b - rounded_up
    quotient = (a - rest) / b - rounded_up
    whole = tb.floor(quotient)
    whole = tb.where(quotient - whole > 0.5, whole + 1, whole)
    return tb.where(
        tb.equal(b, 0), a / b, tb.where(tb.equal(quotient, 0), arithmetic.copy_sign(quotient, a / b), whole)
    )


def _power(base: Value, exponent: Value) -> Value:
    return base | tb.apply("not", exponent) if base.dtype is DType.BOOL else tb.power(base, exponent)


@aten("pow.Tensor_Scalar", promote="result")
def power_of_number(base: Value, exponent: Scalar) -> Value:
    """PyTorch takes these roots by `sqrt`, which differs from `pow` at -inf."""
    if is_number(exponent, 0.5):
        return tb.sqrt(base)
    return 1 / tb.sqrt(base) if is_number(exponent, -0.5) else _power(base, as_tensor(exponent, base.dtype))


_BINARY: dict[str, Callable[[Value, Value], Value]] = {
    **{f"bitwise_{name}": functools.partial(tb.apply, name) for name in ("and", "or", "xor")},
    **{f"__{name}__": functools.partial(tb.apply, name) for name in ("and", "or", "xor")},
    **dict.fromkeys(("bitwise_left_shift", "__lshift__"), functools.partial(tb.apply, "shift_left")),
    **dict.fromkeys(("bitwise_right_shift", "__rshift__"), functools.partial(tb.apply, "shift_right")),
    "atan2": arithmetic.angle,
    "copysign": arithmetic.copy_sign,
    "floor_divide": _floor_divide,
    "fmod": functools.partial(tb.apply, "fmod"),
    "maximum": tb.maximum,
    "minimum": tb.minimum,
    "mul": _multiply,
    "pow": _power,
    "remainder": functools.partial(tb.apply, "mod"),
}
for _name, _operation in _BINARY.items():
    aten(_name, promote="result")(functools.partial(_binary, _operation))


def _comparison(function: Callable[[Value, Value], Value], a: Value, b: Scalar) -> Value:
    dtype = DType.U8 if a.dtype is DType.BOOL else a.dtype
    return function(tb.cast(a, dtype), as_tensor(b, dtype))


_COMPARISONS: dict[str, Callable[[Value, Value], Value]] = {
    "eq": tb.equal,
    "ne": lambda a, b: tb.apply("not", tb.equal(a, b)),
    "lt": lambda a, b: a < b,
    "le": lambda a, b: a <= b,
    "gt": lambda a, b: a > b,
    "ge": lambda a, b: a >= b,
}
for _name, _operation in _COMPARISONS.items():
    aten(_name, promote="common")(functools.partial(_comparison, _operation))


def _logical(name: str, *operands: Value) -> Value:
    return tb.apply(name, *(tb.cast(x, DType.BOOL) for x in operands))


for _name in ("and", "or", "xor", "not"):
    aten(f"logical_{_name}")(functools.partial(_logical, _name))


@aten("isnan")
def is_nan(x: Value) -> Value:
    return tb.isnan(x) if x.dtype.is_float else tb.full(x.shape, False, DType.BOOL)


@aten("isinf")
def is_inf(x: Value) -> Value:
    return is_infinite(x) if x.dtype.is_float else tb.full(x.shape, False, DType.BOOL)


@aten("signbit")
def sign_bit(x: Value) -> Value:
    return arithmetic.sign_bit(widen(x))


@aten("round.decimals", promote="result")
def round_to_decimals(x: Value, decimals: int) -> Value:
    unit = 10.0 ** abs(decimals)
    return tb.rint(x * unit) / unit if decimals >= 0 else tb.rint(x / unit) * unit


@aten("clamp", "hardtanh", promote="result")
def clamp(x: Value, low: Scalar | None, high: Scalar | None) -> Value:
    x = x if low is None else tb.maximum(x, as_tensor(low, x.dtype))
    return x if high is None else tb.minimum(x, as_tensor(high, x.dtype))


@aten("where.self")
def where(condition: Value, a: Value, b: Value, *, result: DType) -> Value:
    return tb.where(tb.cast(condition, DType.BOOL), tb.cast(a, result), tb.cast(b, result))


@aten("masked_fill")
def masked_fill(x: Value, mask: Value, value: Scalar) -> Value:
    return tb.where(tb.cast(mask, DType.BOOL), as_tensor(value, x.dtype), x)
