"""Transcendental functions of float vectors, to a few units in the last place, with NaN and infinity kept.

LLVM would turn its own intrinsics for these into one library call for each lane. The polynomials are weighted
minimax fits, with the highest power first.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorglass.backends.cpu.llvm.values import Val
from tensorglass.ir.dtypes import DType
from tensorglass.ir.scalar import GELU_TANH_CUBIC, GELU_TANH_SCALE

F32, F64, I32, I64 = DType.F32, DType.F64, DType.I32, DType.I64
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.1219444005469057e-4
_PI_HIGH, _PI_LOW = 3.1415926218032837, 3.178650954705639e-8
"""Each high part is so short that its product with a count of periods is exact."""
_LOG2_E = 1 / math.log(2)
_ROUNDER = 1.5 * 2**23 + 127
"""Adding it rounds to an integer, and leaves that integer, biased as an exponent, in the low bits."""

_EXP = (0.00831254292, 0.0418902822, 0.166671142, 0.499992311, 1.0, 1.0)  # e**r, |r| <= ln(2)/2
_EXP2 = (0.00132647716, 0.00967151392, 0.0555073358, 0.240222424, 0.693147004, 1.0)  # 2**r, |r| <= 1/2
_LOG2_TAIL = (
    *(-2.3349487e-06, 3.37378115e-05, -0.000161293807, -0.000191703628),
    *(0.00712686544, -0.0525336117, -0.459198296, -1.151106, -1.0),
)  # log2(Phi(-x)), x >= 0; it falls for ever
_ERF = (7.88912294e-05, -0.000802084222, 0.00518953567, -0.0268544443, 0.112836003, -0.37612626, 1.12837911)
_TANH = (-0.00571704237, 0.0206505843, -0.0537434965, 0.133314908, -0.333332837, 1.0)
_SIN = (-2.388715e-08, 2.75254115e-06, -0.000198408714, 0.00833333097, -0.166666672, 1.0)
_ATAN = (
    *(0.00292068464, -0.0163678993, 0.043211814, -0.0755221024),
    *(0.106660031, -0.142110556, 0.199937731, -0.333331525, 1.0),
)
_ATANH = (0.298721552, 0.399775267, 0.666667759, 2.0)  # these five are f(x)/x in powers of x*x
_EXPM1 = tuple(1 / math.factorial(n) for n in range(13, 0, -1))  # (e**x - 1)/x


def _polynomial(x: Val, coefficients: Sequence[float]) -> Val:
    result = x.fma(coefficients[0], coefficients[1])
    for coefficient in coefficients[2:]:
        result = result.fma(x, coefficient)
    return result


def _power_of_two(biased: Val) -> Val:
    return (biased.bits_as(I32) << 23).bits_as(F32)


def _exp_parts(x: Val) -> tuple[Val, Val]:
    """m and n such that e**x is m * 2**n, with n plus `_ROUNDER`."""
    biased = x.fma(_LOG2_E, _ROUNDER)
    n = biased - _ROUNDER
    return _polynomial(n.fma(-_LN2_LOW, n.fma(-_LN2_HIGH, x)), _EXP), biased


def exp(x: Val) -> Val:
    f = x.function
    mantissa, biased = _exp_parts(f.minimum(f.maximum(x, -104.0), 89.0))
    # In two steps, so that results near either end of the range are right.
    n = biased.bits_as(I32) - f.constant(_ROUNDER, F32).bits_as(I32)
    return mantissa * _power_of_two((n >> 1) + 127) * _power_of_two(n - (n >> 1) + 127)


def exp_flushed(x: Val) -> Val:
    """For x <= 88. A result that would be subnormal may be 0."""
    mantissa, biased = _exp_parts(x.function.maximum(x, -88.0))
    return mantissa * _power_of_two(biased)


def _normal_tail(x: Val) -> Val:
    """Phi(-x) for x >= 0."""
    power = x.function.maximum(_polynomial(x, _LOG2_TAIL), -127.0)
    biased = power + _ROUNDER
    return _polynomial(power - (biased - _ROUNDER), _EXP2) * _power_of_two(biased)


def gelu(x: Val) -> Val:
    tail = _normal_tail(abs(x))
    return x * x.function.select(x.bits_as(I32) < 0, tail, 1.0 - tail)


def erf(x: Val) -> Val:
    large = _normal_tail(abs(x) * math.sqrt(2)).fma(-2.0, 1.0).intrinsic("copysign", x)
    return x.function.select(abs(x) < 1.0, x * _polynomial(x * x, _ERF), large)


def sigmoid(x: Val) -> Val:
    power = exp_flushed(-abs(x))
    return x.function.select(x < 0.0, power, 1.0) / (1.0 + power)


def gelu_tanh(x: Val) -> Val:
    return x * sigmoid(x * (x * x).fma(2 * GELU_TANH_SCALE * GELU_TANH_CUBIC, 2 * GELU_TANH_SCALE))


def tanh(x: Val) -> Val:
    power = exp_flushed(abs(x) * -2.0)
    large = ((1.0 - power) / (1.0 + power)).intrinsic("copysign", x)
    return x.function.select(abs(x) < 0.625, x * _polynomial(x * x, _TANH), large)


def log(x: Val) -> Val:
    f = x.function
    subnormal = x < 2.0**-126
    # Splitting at sqrt(1/2) leaves a mantissa near 1, where log(m) = 2 atanh((m - 1) / (m + 1)).
    bits = f.select(subnormal, x * 2.0**23, x).bits_as(I32)
    exponent = (bits - 0x3F3504F3) >> 23
    mantissa = (bits - (exponent << 23)).bits_as(F32)
    n = f.select(subnormal, exponent - 23, exponent).to(F32)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    result = n.fma(_LN2_HIGH, ratio.fma(_polynomial(ratio * ratio, _ATANH), n * _LN2_LOW))
    special = f.select(x.equals(0.0), -math.inf, f.select(x < 0.0, math.nan, x))
    return f.select((x > 0.0) & (x < math.inf), result, special)


def log1p(x: Val) -> Val:
    """The last factor makes up for the rounding of 1 + x."""
    f, rounded = x.function, 1.0 + x
    return f.select(rounded.equals(1.0) | x.equals(math.inf), x, log(rounded) * (x / (rounded - 1.0)))


def expm1(x: Val) -> Val:
    return x.function.select(abs(x) < 1.125, x * _polynomial(x, _EXPM1[2:]), exp(x) - 1.0)


def asinh(x: Val) -> Val:
    f, size = x.function, abs(x)
    is_huge = size > 2.0**30  # its square could overflow, and the 1 no longer counts
    beyond_one = size + size * size / (1.0 + size.fma(size, 1.0).intrinsic("sqrt"))
    logarithm = log1p(f.select(is_huge, size, beyond_one))
    return f.select(is_huge, logarithm + math.log(2), logarithm).intrinsic("copysign", x)


def atan(x: Val) -> Val:
    f, size = x.function, abs(x)
    small = f.select(size > 1.0, 1.0 / size, size)
    angle = small * _polynomial(small * small, _ATAN)
    return f.select(size > 1.0, math.pi / 2 - angle, angle).intrinsic("copysign", x)


def sine(x: Val, quarter_turns: int) -> Val:
    """sin(x + quarter_turns * pi/2) for |x| < `SINE_RANGE`. Whole half turns are taken off in float64."""
    wide = x.to(F64)
    half_turns = wide.fma(1 / math.pi, quarter_turns / 2).intrinsic("roundeven")
    taken = half_turns - quarter_turns / 2
    rest = taken.fma(-_PI_LOW, taken.fma(-_PI_HIGH, wide)).to(F32)
    sign = half_turns.to(I32) << 31
    return ((rest * _polynomial(rest * rest, _SIN)).bits_as(I32) ^ sign).bits_as(F32)


def _exp_parts_in_float64(x: Val) -> tuple[Val, Val]:
    """m and p such that e**x is (1 + m) * p, for |x| < 700."""
    rounder = 1.5 * 2**52 + 1023
    biased = x.fma(_LOG2_E, rounder)
    n = biased - rounder
    rest = n.fma(-_LN2_LOW, n.fma(-_LN2_HIGH, x))
    return rest * _polynomial(rest, _EXPM1), (biased.bits_as(I64) << 52).bits_as(F64)


def tanh_of_float64(x: Val) -> Val:
    fraction, scale = _exp_parts_in_float64(x.function.maximum(abs(x) * -2.0, -80.0))
    less_one = fraction.fma(scale, scale - 1.0)
    return (less_one / (less_one + 2.0)).intrinsic("copysign", x)


def power(base: Val, exponent: Val) -> Val:
    """For a positive base. The logarithm's error is multiplied by the exponent, so both steps are in float64."""
    f, bits = base.function, base.to(F64).bits_as(I64)
    n = (bits - 0x3FE6A09E667F3BCD) >> 52
    mantissa = (bits - (n << 52)).bits_as(F64)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = _polynomial(ratio * ratio, [2 / odd for odd in range(15, 0, -2)])
    logarithm = n.to(I32).to(F64).fma(math.log(2), ratio * series)
    fraction, scale = _exp_parts_in_float64(f.minimum(f.maximum(logarithm * exponent.to(F64), -110.0), 90.0))
    return fraction.fma(scale, scale).to(F32)


SINE_RANGE = 2.0**26
FUNCTIONS = {f.__name__: f for f in (exp, expm1, log, log1p, tanh, erf, sigmoid, gelu, gelu_tanh, asinh, atan)}
