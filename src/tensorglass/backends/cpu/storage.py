"""Converts between elements as they are stored and the wide types in which kernels compute."""

from __future__ import annotations

from tensorglass.backends.cpu.isa import InstructionSet
from tensorglass.backends.cpu.llvm.values import Val
from tensorglass.backends.minifloats import MINIFLOATS
from tensorglass.ir.dtypes import DType

F32, U32 = DType.F32, DType.U32
_NAN_BITS = 0x7FC00000


def raw_type(dtype: DType) -> DType:
    """The type to load and store as."""
    return dtype if dtype.wide is dtype is not DType.BOOL else DType.U16 if dtype.itemsize == 2 else DType.U8


def decode(raw: Val, dtype: DType, isa: InstructionSet) -> Val:
    f = raw.function
    if dtype is raw.dtype:
        return raw
    if dtype is DType.BOOL:
        return raw.differs(0)
    if dtype.is_integer:
        return raw.to(dtype.wide) << 8 - dtype.bits >> 8 - dtype.bits
    if dtype is DType.F16 and isa.converts_float16:
        return raw.bits_as(dtype).to(F32)
    code = raw.to(U32)
    if dtype is DType.BF16:
        return (code << 16).bits_as(F32)
    if dtype is DType.F8E8M0:
        return f.select(code.equals(0xFF), _NAN_BITS, f.maximum(code << 23, 1 << 22)).bits_as(F32)
    form, sign = MINIFLOATS[dtype], 1 << (dtype.bits - 1)
    magnitude = code & (sign - 1)
    bits = ((magnitude << 23 - form.mantissa).bits_as(F32) * 2.0 ** (127 - form.bias)).bits_as(U32)
    bits = f.select(code.equals(sign) if form.nan == sign else magnitude > form.largest, _NAN_BITS, bits)
    if form.infinity:
        bits = f.select(magnitude.equals(form.infinity), 0x7F800000, bits)
    return (bits | (code & sign) << 32 - dtype.bits).bits_as(F32)


def encode(value: Val, dtype: DType, isa: InstructionSet) -> Val:
    """Floats round to nearest even. One too large becomes infinity, or else NaN, or else the largest."""
    f, raw = value.function, raw_type(dtype)
    if not dtype.is_float or dtype is raw:
        return value.to(raw) & (1 << dtype.bits) - 1 if dtype.is_integer and dtype.bits < 8 else value.to(raw)
    if dtype is DType.F16 and isa.converts_float16:
        return value.to(dtype).bits_as(raw)
    bits = abs(value).bits_as(U32)
    if dtype is DType.F8E8M0:
        code = f.select(bits < 3 << 21, 0, f.minimum((bits + (1 << 22)) >> 23, 0xFF))
        return f.select(value > 0, code, 0xFF).to(raw)
    form, sign = MINIFLOATS[dtype], 1 << (dtype.bits - 1)
    dropped = 23 - form.mantissa
    code = (bits + ((1 << dropped - 1) - 1 - (127 - form.bias << 23)) + (bits >> dropped & 1)) >> dropped
    if dtype is not DType.BF16:
        # Adding this makes the processor round a subnormal to its last place.
        aligner = f.constant(2.0 ** (dropped + 1 - form.bias), F32)
        subnormal = (abs(value) + aligner).bits_as(U32) - aligner.bits_as(U32)
        code = f.select(abs(value) < 2.0 ** (1 - form.bias), subnormal, code)
    code = f.select(code > form.largest, form.infinity or form.nan or form.largest, code)
    code = f.select(value.is_nan(), form.nan or 0, code)
    signed = code | (value.bits_as(U32) >> 32 - dtype.bits & sign)
    return (f.select(code.equals(0), code, signed) if form.nan == sign else signed).to(raw)
