"""The block formats of GGUF files, decoded by views and scalar functions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorglass.formats.composite.operands import merge_axes, split_axis
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect

_NONLINEAR_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_FLOAT4_LEVELS = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)
"""Twice the values of float4e2m1. The scales that go with them are halved."""


class _BlockFields:
    """The fields of every block at once. Each method gives a matrix with a row for each block."""

    def __init__(self, data: Value) -> None:
        self._data = data

    def raw(self, start: int, count: int) -> Value:
        return tb.narrow(self._data, 1, start, count)

    def unsigned(self, start: int, count: int) -> Value:
        return tb.cast(self.raw(start, count), DType.I32)

    def signed(self, start: int, count: int) -> Value:
        return tb.cast(self.raw(start, count), DType.I8)

    def real(self, start: int, dtype: DType = DType.F16) -> Value:
        word = functools.reduce(Value.__add__, (self.unsigned(start + i, 1) << 8 * i for i in range(dtype.itemsize)))
        return _reinterpret(tb.cast(word, DType.named(f"uint{dtype.bits}")), dtype)

    def codes(self, start: int, count: int, bits: int, run: int) -> Value:
        """Each `run` of bytes gives the lowest `bits` of all its bytes, then the next lowest, and so on."""
        runs = tb.unsqueeze(split_axis(self.unsigned(start, count), 1, count // run), 2)
        shifts = tb.constant([[shift] for shift in range(0, 8, bits)], DType.I32)
        return merge_axes((runs >> shifts) & (2**bits - 1), 1, 3)

    def trits(self, start: int, count: int, digits: int) -> Value:
        """Each byte is a fraction in base 3. The first digits of all the bytes come first."""
        powers = tb.constant([[3**digit] for digit in range(digits)], DType.I32)
        return merge_axes((((tb.unsqueeze(self.unsigned(start, count), 1) * powers) & 255) * 3) >> 8, 1)


def _reinterpret(x: Value, dtype: DType) -> Value:
    return tb.cast(tb.apply("bitcast", x, to=dtype), DType.F32)


def _scaled(scales: Value, codes: Value, offsets: Value | None = None) -> Value:
    """Each scale and offset serves an equal share of a row's codes."""
    y = split_axis(tb.cast(codes, DType.F32), 1, scales.shape[1]) * tb.unsqueeze(scales, 2)
    return merge_axes(y + tb.unsqueeze(offsets, 2) if offsets else y, 1)


def _five_bits(b: _BlockFields, start: int) -> Value:
    return b.codes(start + 4, 16, 4, 16) | b.codes(start, 4, 1, 1) << 4


def _look_up(levels: Sequence[int], codes: Value) -> Value:
    return tb.gather(tb.constant(levels, DType.F32), codes, 0)


def _q2_k(b: _BlockFields) -> Value:
    scales, minima = _scaled(b.real(80), b.unsigned(0, 16) & 15), _scaled(b.real(82), b.unsigned(0, 16) >> 4)
    return _scaled(scales, b.codes(16, 64, 2, 32), -minima)


def _q3_k(b: _BlockFields) -> Value:
    scales = _scaled(b.real(108), (b.codes(96, 8, 4, 8) | b.codes(104, 4, 2, 4) << 4) - 32)
    return _scaled(scales, (b.codes(32, 64, 2, 32) | b.codes(0, 32, 1, 32) << 2) - 4)


def _q4_k_or_q5_k(b: _BlockFields, codes: Value) -> Value:
    def six_bits(start: int, shift: int) -> Value:
        """Eight 6-bit numbers: four bytes' low 6 bits, then those bytes' top 2 bits, each above a separate nibble."""
        whole, nibbles = b.unsigned(start, 4), (b.unsigned(12, 4) >> shift) & 15
        return tb.concat([whole & 63, nibbles | (whole >> 6) << 4], 1)

    return _scaled(_scaled(b.real(0), six_bits(4, 0)), codes, -_scaled(b.real(2), six_bits(8, 4)))


def _q6_k(b: _BlockFields) -> Value:
    codes = b.codes(0, 128, 4, 64) | b.codes(128, 64, 2, 32) << 4
    return _scaled(_scaled(b.real(208), b.signed(192, 16)), codes - 32)


def _iq4_xs(b: _BlockFields) -> Value:
    scales = _scaled(b.real(0), (b.codes(4, 4, 4, 1) | b.codes(2, 2, 2, 1) << 4) - 32)
    return _scaled(scales, _look_up(_NONLINEAR_LEVELS, b.codes(8, 128, 4, 16)))


def _tq1_0(b: _BlockFields) -> Value:
    return _scaled(b.real(52), tb.concat([b.trits(0, 32, 5), b.trits(32, 16, 5), b.trits(48, 4, 4)], 1) - 1)


def _mxfp4(b: _BlockFields) -> Value:
    exponent = b.unsigned(0, 1)
    bits = tb.where(exponent < 2, tb.scalar(1 << 21, DType.I32) << exponent, (exponent - 1) << 23)
    return _scaled(_reinterpret(bits, DType.F32), _look_up(_FLOAT4_LEVELS, b.codes(1, 16, 4, 16)))


def _nvfp4(b: _BlockFields) -> Value:
    stored = b.raw(0, 4)
    magnitude = stored & 127
    # The pattern that float8 keeps for NaN means 0 here, or with its unused top bit set, the next number up.
    special = tb.where(tb.equal(stored, 127), tb.scalar(0, DType.F32), 480)
    scales = tb.where(tb.equal(magnitude, 127), special, _reinterpret(magnitude, DType.F8E4M3))
    return _scaled(scales * 0.5, _look_up(_FLOAT4_LEVELS, b.codes(4, 32, 4, 8)))


class Format(NamedTuple):
    elements: int
    nbytes: int
    decode: Callable[[_BlockFields], Value]


FORMATS = {
    "q1_0": Format(128, 18, lambda b: _scaled(b.real(0), b.codes(2, 16, 1, 1) * 2 - 1)),
    "q2_0": Format(64, 18, lambda b: _scaled(b.real(0), b.codes(2, 16, 2, 1) - 1)),
    "q4_0": Format(32, 18, lambda b: _scaled(b.real(0), b.codes(2, 16, 4, 16) - 8)),
    "q4_1": Format(32, 20, lambda b: _scaled(b.real(0), b.codes(4, 16, 4, 16), b.real(2))),
    "q5_0": Format(32, 22, lambda b: _scaled(b.real(0), _five_bits(b, 2) - 16)),
    "q5_1": Format(32, 24, lambda b: _scaled(b.real(0), _five_bits(b, 4), b.real(2))),
    "q8_0": Format(32, 34, lambda b: _scaled(b.real(0), b.signed(2, 32))),
    "q8_1": Format(32, 36, lambda b: _scaled(b.real(0), b.signed(4, 32))),
    "q2_k": Format(256, 84, _q2_k),
    "q3_k": Format(256, 110, _q3_k),
    "q4_k": Format(256, 144, lambda b: _q4_k_or_q5_k(b, b.codes(16, 128, 4, 32))),
    "q5_k": Format(256, 176, lambda b: _q4_k_or_q5_k(b, b.codes(48, 128, 4, 32) | b.codes(16, 32, 1, 32) << 4)),
    "q6_k": Format(256, 210, _q6_k),
    "q8_k": Format(256, 292, lambda b: _scaled(b.real(0, DType.F32), b.signed(4, 256))),
    "iq4_nl": Format(32, 18, lambda b: _scaled(b.real(0), _look_up(_NONLINEAR_LEVELS, b.codes(2, 16, 4, 16)))),
    "iq4_xs": Format(256, 136, _iq4_xs),
    "tq1_0": Format(256, 54, _tq1_0),
    "tq2_0": Format(256, 66, lambda b: _scaled(b.real(64), b.codes(0, 64, 2, 32) - 1)),
    "mxfp4": Format(32, 17, _mxfp4),
    "nvfp4": Format(64, 36, _nvfp4),
}


def decode(data: Value, format: Format, shape: Sequence[int]) -> Value:
    """The float32 tensor that a vector of bytes holds."""
    expect(data.dtype is DType.U8, f"packed data must be uint8, not {data.dtype}")
    tb.require_sizes(shape)
    whole = len(shape) > 0 and shape[-1] % format.elements == 0
    expect(whole, f"the rows of {list(shape)} are not whole blocks of {format.elements}")
    count = math.prod(shape) // format.elements
    blocks = tb.reshape(tb.assume_shape(data, (count * format.nbytes,)), (count, format.nbytes))
    return tb.reshape(format.decode(_BlockFields(blocks)), shape)
