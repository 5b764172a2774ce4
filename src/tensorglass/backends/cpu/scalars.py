"""Each scalar function of the IR as vector instructions, with exactly the interpreter's meaning."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from tensorglass.backends.cpu import storage, vector_math
from tensorglass.backends.cpu.isa import InstructionSet
from tensorglass.backends.cpu.llvm.values import Val
from tensorglass.ir.dtypes import DType
from tensorglass.ir.scalar import GELU_TANH_CUBIC, GELU_TANH_SCALE, Region, RegionStep

F64 = DType.F64
_ROUNDER = 1.5 * 2**23
"""Adding it to a small float32 rounds that, and leaves the integer in the low bits."""


def emit_region(
    region: Region, inputs: Sequence[Val], constant: Callable[[float, DType], Val], isa: InstructionSet
) -> Val:
    values: list[Val] = []
    for step in region.steps:
        if step.function == "input":
            values.append(inputs[int(step.number)])
        elif step.function == "constant":
            values.append(constant(step.number, step.dtype.wide))
        elif (quantized := _undone_quantization(region, step)) is not None:
            x, scale, zero = (values[a] for a in quantized.args)
            inverse = _reciprocal(region.steps[quantized.args[1]], isa)
            rounded = _steps_from_zero(x, scale, inverse, zero, quantized.dtype) + _ROUNDER - _ROUNDER
            values.append(rounded * values[step.args[1]])
        else:
            operands = [region.steps[a] for a in step.args]
            values.append(_emit_step(step, operands, [values[a] for a in step.args], isa))
    return values[-1]


def _is_short_integer(dtype: DType) -> bool:
    return dtype.is_integer and dtype.bits <= 16


def _undone_quantization(region: Region, step: RegionStep) -> RegionStep | None:
    """If `step` dequantizes what the region has just quantized, that step. Such a pair can stay in floats."""
    source = region.steps[step.args[0]]
    is_pair = (source.function, step.function) == ("quantize", "dequantize") and source.args[2] == step.args[2]
    is_float32 = is_pair and region.steps[source.args[0]].dtype.wide is step.dtype.wide is DType.F32
    return source if is_float32 and _is_short_integer(source.dtype) else None


def _reciprocal(scale: RegionStep, isa: InstructionSet) -> float | None:
    """None unless multiplying is quicker than dividing, and no step of it can overflow or lose digits."""
    is_safe = scale.function == "constant" and scale.dtype is DType.F32 and 2.0**-60 < scale.number < 2.0**60
    return float(1 / np.float32(scale.number)) if is_safe and isa.divides_slowly else None


def _steps_from_zero(x: Val, scale: Val, inverse: float | None, zero: Val, dtype: DType) -> Val:
    """`x / scale`, kept within what the codes can hold, but not yet rounded. NaN gives the code 0."""
    f, origin = x.function, zero.to(x.dtype)

    def clamped(value: Val, unit: Val | float) -> Val:
        low, high = ((bound - origin) * unit for bound in dtype.finite_range)
        if dtype.kind == "signed":
            value = f.select(value.is_nan(), -origin * unit, value)
        return f.minimum(f.select(value > low, value, low), high)

    if inverse is None:
        return clamped(x / scale, 1.0)
    # One correction by the exact remainder gives the correctly rounded quotient (Brisebarre, Muller and Raina, 2004).
    x = clamped(x, scale)
    quotient = x * inverse
    return quotient.intrinsic("fma", -scale, x).intrinsic("fma", inverse, quotient)


def _emit_step(step: RegionStep, operands: Sequence[RegionStep], args: Sequence[Val], isa: InstructionSet) -> Val:
    name, x, f = step.function, args[0], args[0].function
    numbers = [s.number if s.function == "constant" else math.nan for s in operands]
    match name:
        case "cast":
            return cast(x, step.dtype, isa)
        case "bitcast":
            raw = storage.encode(x, operands[0].dtype, isa).bits_as(storage.raw_type(step.dtype))
            return storage.decode(raw, step.dtype, isa)
        case "quantize" if _is_short_integer(step.dtype) and x.dtype is DType.F32:
            steps = _steps_from_zero(x, args[1], _reciprocal(operands[1], isa), args[2], step.dtype)
            return ((steps + _ROUNDER).bits_as(DType.I32) + args[2].to(DType.I32)).to(step.dtype.wide)
        case "quantize":
            scaled = (x / args[1]).intrinsic("roundeven") if step.dtype.is_integer else x / args[1]
            low, high = step.dtype.finite_range
            return cast(f.minimum(f.maximum(scaled + args[2].to(x.dtype), low), high), step.dtype, isa)
        case "dequantize":
            exact = DType.I32 if x.dtype.is_integer else args[1].dtype
            return (x.to(exact) - args[2].to(exact)).to(args[1].dtype) * args[1]
        case "min" | "max" if not all(map(math.isnan, numbers)):
            # With a constant that is not NaN, this is one instruction.
            variable, bound = args if not math.isnan(numbers[1]) else args[::-1]
            return f.minimum(variable, bound) if name == "min" else f.maximum(variable, bound)
        case "pow" if abs(numbers[1]) == 0.5:
            root = f.select(x.equals(-math.inf), math.inf, abs(x.intrinsic("sqrt")))
            return root if numbers[1] > 0 else 1.0 / root
    result = apply(name, *args)
    return cast(result, step.dtype, isa) if step.dtype.is_integer and step.dtype.bits < 8 else result


def apply(name: str, *args: Val) -> Val:
    """A function whose result has the type of its operands, or is bool."""
    if name in vector_math.FUNCTIONS and args[0].dtype is DType.F32:
        return vector_math.FUNCTIONS[name](*args)
    return _FUNCTIONS[name](*args) if name in _FUNCTIONS else _from_library(name, *args)


def cast(x: Val, to: DType, isa: InstructionSet) -> Val:
    f = x.function
    if to is DType.BOOL:
        return x.differs(0)
    if x.dtype.is_float and to.is_integer:
        if to.bits <= 16:
            low, high = to.wide.finite_range
            x = f.select(x.is_nan(), 0, f.minimum(f.maximum(x, low), high)).to(DType.I32)
        else:
            x = x.saturated(to)
    wide = x.to(to.wide)
    return wide if to.wide is to else storage.decode(storage.encode(wide, to, isa), to, isa)


def _from_library(name: str, *args: Val) -> Val:
    """One call of the C library for each lane, in float64."""
    f = args[0].function
    operands = [operand.to(F64) for operand in f.matched(*args)]
    result = operands[0]
    for lane in range(result.lanes):
        result = result.with_lane(lane, f.call(name, [operand.lane(lane) for operand in operands], F64))
    return result.to(args[0].dtype)


def _unless_unusual(name: str, is_usual: Val, quick: Val, *args: Val) -> Val:
    """`quick`, with the C library's result in any lane for which it does not hold."""
    f = quick.function
    result = f.variable(quick)
    with f.when((~is_usual).fold_lanes(operator.or_)):
        result.value = f.select(is_usual, quick, _from_library(name, *args))
    return result.value


def _extreme(name: str) -> Callable[[Val, Val], Val]:
    def function(a: Val, b: Val) -> Val:
        f = a.function
        result = f.minimum(a, b) if name == "min" else f.maximum(a, b)
        return f.select(b.is_nan(), b, result) if a.dtype.is_float else result

    return function


def _safe_divisor(b: Val) -> Val:
    """Dividing by 0 traps, and so does dividing the least integer by -1."""
    return b.function.select(b.equals(0) | b.equals(-1) if b.dtype.kind == "signed" else b.equals(0), 1, b)


def _divide(a: Val, b: Val) -> Val:
    if a.dtype.is_float:
        return a / b
    f, quotient = a.function, a / _safe_divisor(b)
    return f.select(b.equals(0), 0, f.select(b.equals(-1), -a, quotient) if a.dtype.kind == "signed" else quotient)


def _fmod(a: Val, b: Val) -> Val:
    if a.dtype is not DType.F32:
        return _from_library("fmod", a, b) if a.dtype.is_float else a.remainder(_safe_divisor(b))
    # In float64 a short quotient is found exactly, and so is its product with the divisor.
    times = (a.to(F64) / b.to(F64)).intrinsic("trunc")
    rest = (a.to(F64) - times * b.to(F64)).to(DType.F32).intrinsic("copysign", a)
    return _unless_unusual("fmod", (abs(times) < 2.0**27) & (abs(b) < math.inf), rest, a, b)


def _mod(a: Val, b: Val) -> Val:
    f, remainder = a.function, _fmod(a, b)
    result = f.select(remainder.differs(0) & ((remainder < 0) ^ (b < 0)), remainder + b, remainder)
    return f.select(remainder.equals(0), remainder.intrinsic("copysign", b), result) if a.dtype.is_float else result


def _power(a: Val, b: Val) -> Val:
    if a.dtype is F64:
        return _from_library("pow", a, b)
    f = a.function
    a, b, one = f.matched(a, b, 1)
    if a.dtype.is_float:
        is_zero = a.bits_as(DType.I32).equals(0) & (b > 0.0)
        is_usual = is_zero | (a > 0.0) & (a < math.inf) & (abs(b) < math.inf)
        return _unless_unusual("pow", is_usual, f.select(is_zero, 0.0, vector_math.power(a, b)), a, b)
    result, square, bits = f.variable(one), f.variable(a), f.variable(f.select(b < 0, b & 1, b))
    with f.loop(0, a.dtype.bits):
        result.value = f.select((bits.value & 1).equals(1), result.value * square.value, result.value)
        square.value *= square.value
        bits.value >>= 1
    return f.select((b < 0) & abs(a).differs(1), 0, result.value)


def _sign(x: Val) -> Val:
    f = x.function
    return f.select(x > 0, 1, f.select(x < 0, -1, f.select(x.equals(0), 0, x)))


def _shift(shift: Callable[[Val, Val], Val]) -> Callable[[Val, Val], Val]:
    def function(a: Val, b: Val) -> Val:
        f, last = a.function, a.dtype.bits - 1
        all_out = shift(shift(a, f.constant(last, a.dtype)), f.constant(1, a.dtype))
        return f.select((b < 0) | (b > last), all_out, shift(a, b & last))

    return function


def _periodic(name: str, within_range: Callable[[Val], Val]) -> Callable[[Val], Val]:
    def function(x: Val) -> Val:
        if x.dtype is F64:
            return _from_library(name, x)
        return _unless_unusual(name, abs(x) < vector_math.SINE_RANGE, within_range(x), x)

    return function


def _gelu_tanh(x: Val) -> Val:
    return 0.5 * x * (1.0 + apply("tanh", GELU_TANH_SCALE * (x + GELU_TANH_CUBIC * x * x * x)))


_FUNCTIONS: dict[str, Callable[..., Val]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _divide,
    "mod": _mod,
    "fmod": _fmod,
    "pow": _power,
    "min": _extreme("min"),
    "max": _extreme("max"),
    "neg": operator.neg,
    "abs": abs,
    "sign": _sign,
    "floor": lambda x: x.intrinsic("floor"),
    "ceil": lambda x: x.intrinsic("ceil"),
    "round": lambda x: x.intrinsic("roundeven"),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "sin": _periodic("sin", lambda x: vector_math.sine(x, 0)),
    "cos": _periodic("cos", lambda x: vector_math.sine(x, 1)),
    "tan": _periodic("tan", lambda x: vector_math.sine(x, 0) / vector_math.sine(x, 1)),
    "tanh": vector_math.tanh_of_float64,
    "sigmoid": lambda x: 1.0 / (1.0 + apply("exp", -x)),
    "gelu": lambda x: 0.5 * x * apply("erfc", x * -math.sqrt(0.5)),
    "gelu_tanh": _gelu_tanh,
    "equal": Val.equals,
    "less": operator.lt,
    "less_equal": operator.le,
    "isnan": Val.is_nan,
    "not": operator.invert,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shift_left": _shift(operator.lshift),
    "shift_right": _shift(operator.rshift),
    "select": lambda condition, a, b: condition.function.select(condition, a, b),
}
