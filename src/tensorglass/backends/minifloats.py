"""The bit patterns of the floats that are narrower than float32."""

from __future__ import annotations

from typing import NamedTuple

from tensorglass.ir.dtypes import DType


class Minifloat(NamedTuple):
    """The last three are codes: of the largest finite magnitude, of infinity and of NaN."""

    mantissa: int
    bias: int
    largest: int
    infinity: int | None = None
    nan: int | None = None


MINIFLOATS = {
    DType.F16: Minifloat(10, 15, 0x7BFF, 0x7C00, 0x7E00),
    DType.BF16: Minifloat(7, 127, 0x7F7F, 0x7F80, 0x7FC0),
    DType.F8E5M2: Minifloat(2, 15, 0x7B, 0x7C, 0x7E),
    DType.F8E4M3: Minifloat(3, 7, 0x7E, nan=0x7F),
    DType.F8E5M2UZ: Minifloat(2, 16, 0x7F, nan=0x80),  # these two spend negative zero on NaN
    DType.F8E4M3UZ: Minifloat(3, 8, 0x7F, nan=0x80),
    DType.F6E3M2: Minifloat(2, 3, 0x1F),
    DType.F6E2M3: Minifloat(3, 1, 0x1F),
    DType.F4E2M1: Minifloat(1, 1, 0x7),
}
