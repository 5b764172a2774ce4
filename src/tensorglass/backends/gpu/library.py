"""The Triton functions that generated kernels call. Only a child process imports this."""

from typing import TypeAlias

import triton
import triton.language as tl
from triton.language.extra import libdevice

Tile: TypeAlias = tl.tensor


@triton.jit
def flushing_exp2(x: Tile) -> Tile:
    """One instruction on NVIDIA's GPUs, where keeping a subnormal result would take four."""
    return tl.inline_asm_elementwise("ex2.approx.ftz.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)


@triton.jit
def add(a: Tile, b: Tile) -> Tile:
    return a + b


@triton.jit
def mul(a: Tile, b: Tile) -> Tile:
    return a * b


@triton.jit
def max(a: Tile, b: Tile) -> Tile:
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def min(a: Tile, b: Tile) -> Tile:
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def multiply_add(a: Tile, b: Tile, total: Tile) -> Tile:
    """A matmul without tensor cores. Triton would turn a sum over the middle axis into `tl.dot`."""
    return total + tl.reduce(a[:, None, :] * tl.trans(b)[None, :, :], 2, add)


@triton.jit
def _safe_divisor(b: Tile) -> Tile:
    """Dividing by 0 is undefined, and so is dividing the least integer by -1."""
    is_unsafe = b == 0
    if b.dtype.is_int_signed():
        is_unsafe |= b == -1
    return tl.where(is_unsafe, 1, b).to(b.dtype)


@triton.jit
def div(a: Tile, b: Tile) -> Tile:
    if a.dtype.is_fp32():
        quotient = tl.div_rn(a, b)
    elif a.dtype.is_fp64():
        quotient = a / b
    else:
        safe = _safe_divisor(b)
        quotient = tl.where(safe == b, a // safe, a * b)
    return quotient


@triton.jit
def fmod(a: Tile, b: Tile) -> Tile:
    return libdevice.fmod(a, b) if a.dtype.is_floating() else a % _safe_divisor(b)


@triton.jit
def mod(a: Tile, b: Tile) -> Tile:
    remainder = fmod(a, b)
    result = tl.where((remainder != 0) & ((remainder < 0) != (b < 0)), remainder + b, remainder)
    if a.dtype.is_floating():
        result = tl.where(remainder == 0, libdevice.copysign(remainder, b), result)
    return result


@triton.jit
def pow(a: Tile, b: Tile) -> Tile:
    if a.dtype.is_floating():
        result = libdevice.pow(a, b)
    else:
        square, bits = tl.broadcast(a, tl.where(b < 0, b & 1, b))
        result = square * 0 + 1
        for _ in range(a.dtype.primitive_bitwidth):
            result = tl.where((bits & 1) == 1, result * square, result)
            square, bits = square * square, bits >> 1
        result = tl.where((b < 0) & (tl.abs(a) != 1), 0, result)
    return result


@triton.jit
def sign(x: Tile) -> Tile:
    return tl.where(x == x, (x > 0).to(x.dtype) - (x < 0).to(x.dtype), x)


@triton.jit
def sqrt(x: Tile) -> Tile:
    return tl.sqrt_rn(x) if x.dtype.is_fp32() else tl.sqrt(x)


@triton.jit
def sigmoid(x: Tile) -> Tile:
    return 1 / (1 + libdevice.exp(-x))


@triton.jit
def gelu(x: Tile) -> Tile:
    return 0.5 * x * (1 + libdevice.erf(x * 0.7071067811865476))


@triton.jit
def log2_normal_tail(x: Tile) -> Tile:
    """log2 P(Z > |x|), as a minimax polynomial. The GELU that it gives is within 6e-8, and it falls for ever."""
    t = tl.abs(x)
    p = tl.fma(t, -1.71524083e-06, 2.67454958e-05)
    p = tl.fma(p, t, -0.000130311127)
    p = tl.fma(p, t, -0.000260501525)
    p = tl.fma(p, t, 0.00720775736)
    p = tl.fma(p, t, -0.0525823873)
    p = tl.fma(p, t, -0.459184996)
    p = tl.fma(p, t, -1.1511072)
    return tl.fma(p, t, -1.0)


@triton.jit
def gelu_tanh(x: Tile) -> Tile:
    """(1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative x."""
    return x * sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x))


@triton.jit
def shift_left(a: Tile, b: Tile) -> Tile:
    last: tl.constexpr = a.dtype.primitive_bitwidth - 1
    return tl.where((b < 0) | (b > last), 0, a << (b & last))


@triton.jit
def shift_right(a: Tile, b: Tile) -> Tile:
    last: tl.constexpr = a.dtype.primitive_bitwidth - 1
    return tl.where((b < 0) | (b > last), a >> last >> 1, a >> (b & last))


@triton.jit
def saturate(x: Tile, low: Tile, high: Tile) -> Tile:
    """A float as an integer of the bounds' type. NaN gives 0."""
    above, below = x >= high.to(x.dtype), x <= low.to(x.dtype)
    return tl.where(above, high, tl.where(below, low, tl.where(above | below | (x != x), 0, x).to(low.dtype)))


@triton.jit
def decode_minifloat(
    raw: Tile,
    bits: tl.constexpr,
    mantissa: tl.constexpr,
    bias: tl.constexpr,
    largest: tl.constexpr,
    infinity: tl.constexpr,
    nan: tl.constexpr,
) -> Tile:
    """The constants are the type's width and its row of `MINIFLOATS`."""
    sign_bit: tl.constexpr = 1 << (bits - 1)
    code = raw.to(tl.uint32)
    magnitude = code & (sign_bit - 1)
    value = (magnitude << (23 - mantissa)).to(tl.float32, bitcast=True) * 2.0 ** (127 - bias)
    is_nan = code == sign_bit if nan == sign_bit else magnitude > largest
    pattern = tl.where(is_nan, 0x7FC00000, value.to(tl.uint32, bitcast=True))
    if infinity is not None:
        pattern = tl.where(magnitude == infinity, 0x7F800000, pattern)
    return (pattern | (code & sign_bit) << (32 - bits)).to(tl.float32, bitcast=True)


@triton.jit
def encode_minifloat(
    x: Tile,
    bits: tl.constexpr,
    mantissa: tl.constexpr,
    bias: tl.constexpr,
    largest: tl.constexpr,
    infinity: tl.constexpr,
    nan: tl.constexpr,
) -> Tile:
    """It rounds to nearest even. One too large becomes infinity, or else NaN, or else the largest."""
    sign_bit: tl.constexpr = 1 << (bits - 1)
    dropped: tl.constexpr = 23 - mantissa
    pattern = tl.abs(x).to(tl.int32, bitcast=True)
    code = (pattern + ((1 << (dropped - 1)) - 1 - ((127 - bias) << 23)) + ((pattern >> dropped) & 1)) >> dropped
    subnormal = libdevice.rint(tl.minimum(tl.abs(x), 1.0) * 2.0 ** (mantissa + bias - 1)).to(tl.int32)
    code = tl.where(tl.abs(x) < 2.0 ** (1 - bias), subnormal, code)
    code = tl.where(code > largest, infinity if infinity is not None else nan if nan is not None else largest, code)
    code = tl.where(x != x, nan if nan is not None else 0, code)
    signed = code | ((x.to(tl.int32, bitcast=True) >> (32 - bits)) & sign_bit)
    return (tl.where(code == 0, code, signed) if nan == sign_bit else signed).to(tl.uint8)


@triton.jit
def decode_exponent(raw: Tile) -> Tile:
    code = raw.to(tl.int32)
    return tl.where(code == 0xFF, 0x7FC00000, tl.maximum(code << 23, 1 << 22)).to(tl.float32, bitcast=True)


@triton.jit
def encode_exponent(x: Tile) -> Tile:
    pattern = tl.abs(x).to(tl.int32, bitcast=True)
    code = tl.where(pattern < 3 << 21, 0, tl.minimum((pattern + (1 << 22)) >> 23, 0xFF))
    return tl.where(x > 0, code, 0xFF).to(tl.uint8)


@triton.jit
def unpack(words: Tile, bits: tl.constexpr) -> Tile:
    """The codes of `weights.pack`, from a tile whose rows are words along the depth."""
    shifts = (tl.arange(0, 32 // bits) * bits)[None, :, None, None]
    codes = (tl.reshape(words, (words.shape[0] // 4, 1, 4, words.shape[1])) >> shifts) & ((1 << bits) - 1)
    return tl.reshape(codes, (words.shape[0] * 32 // bits, words.shape[1]))


@triton.jit
def centered_code(words: Tile, zero: Tile, bits: tl.constexpr, shift: tl.constexpr) -> Tile:
    """A code less its zero point, as a float. Converting an integer is slow, so the code is put into a mantissa."""
    low: tl.constexpr = shift % 16
    biased = ((words >> (shift - low)) & (((1 << bits) - 1) << low)) | ((150 - low) << 23)
    return biased.to(tl.float32, bitcast=True) - (zero + 2.0 ** (23 - low))


@triton.jit
def sum_fours(x: Tile) -> Tile:
    """Of neighbours in a row, which one thread holds."""
    return tl.reduce(tl.reshape(x, (x.shape[0], x.shape[1] // 4, 4)), 2, add)


@triton.jit
def sort_key(x: Tile, largest: tl.constexpr) -> Tile:
    """An integer that is greater for a better element. NaN is best, and the two zeros tie."""
    if x.dtype.is_floating():
        whole: tl.constexpr = tl.int32 if x.dtype.is_fp32() else tl.int64
        magnitude = tl.abs(x).to(whole, bitcast=True)
        key = tl.where(x < 0 if largest else x > 0, -magnitude, magnitude)
        key = tl.where(x != x, (1 << (x.dtype.primitive_bitwidth - 1)) - 1, key)
    else:
        key = x if largest else ~x
    return key


@triton.jit
def precedes(key: Tile, position: Tile, other_key: Tile, other_position: Tile) -> Tile:
    return (key > other_key) | ((key == other_key) & (position < other_position))


@triton.jit
def report_bad_index(record: Tile, site: Tile, index: Tile, limit: Tile, is_bad: Tile) -> None:
    """Fills the fault record, unless an earlier kernel has. Programs may race, but each writes a true report."""
    earlier = tl.load(record)
    index, is_first = tl.broadcast(index, is_bad & ((earlier == 0) | (earlier == site)))
    fields = record + index * 0
    tl.store(fields, site, is_first)
    tl.store(fields + 1, index, is_first)
    tl.store(fields + 2, limit, is_first)
