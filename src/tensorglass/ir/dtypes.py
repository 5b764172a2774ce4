"""Element types."""

from __future__ import annotations

import functools
from enum import Enum
from typing import Any, Literal, TypeAlias

import numpy as np

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"
Index: TypeAlias = tuple[Any, ...]


class DType(Enum):
    """Named as in NumPy and ml_dtypes. A type of fewer than 8 bits takes one byte for each element."""

    BOOL = "bool", "bool", 1
    I2 = "int2", "signed", 2
    I4 = "int4", "signed", 4
    I8 = "int8", "signed", 8
    I16 = "int16", "signed", 16
    I32 = "int32", "signed", 32
    I64 = "int64", "signed", 64
    U2 = "uint2", "unsigned", 2
    U4 = "uint4", "unsigned", 4
    U8 = "uint8", "unsigned", 8
    U16 = "uint16", "unsigned", 16
    U32 = "uint32", "unsigned", 32
    U64 = "uint64", "unsigned", 64
    F4E2M1 = "float4_e2m1fn", "float", 4
    F6E2M3 = "float6_e2m3fn", "float", 6
    F6E3M2 = "float6_e3m2fn", "float", 6
    F8E4M3 = "float8_e4m3fn", "float", 8
    F8E4M3UZ = "float8_e4m3fnuz", "float", 8
    F8E5M2 = "float8_e5m2", "float", 8
    F8E5M2UZ = "float8_e5m2fnuz", "float", 8
    F8E8M0 = "float8_e8m0fnu", "float", 8
    BF16 = "bfloat16", "float", 16
    F16 = "float16", "float", 16
    F32 = "float32", "float", 32
    F64 = "float64", "float", 64

    def __init__(self, label: str, kind: Literal["bool", "signed", "unsigned", "float"], bits: int) -> None:
        self.label, self.kind, self.bits = label, kind, bits
        self.itemsize = max(1, bits // 8)
        self.is_float = kind == "float"
        self.is_integer = kind in ("signed", "unsigned")

    def __repr__(self) -> str:
        return self.label

    __str__ = __repr__
    __hash__ = object.__hash__  # Enum's own is written in Python, and these are looked up all the time

    @staticmethod
    def named(label: str) -> DType:
        return _BY_LABEL[label]

    @staticmethod
    @functools.cache
    def of(dtype: np.dtype[Any]) -> DType:
        return _BY_LABEL[dtype.name]

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        if hasattr(np, self.label):
            return np.dtype(self.label)
        import ml_dtypes  # slow to import, and few models need it

        dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, self.label))
        return dtype

    @functools.cached_property
    def wide(self) -> DType:
        """The type in which arithmetic on this one is done."""
        if self.is_float and self.bits < 32:
            return DType.F32
        if self.is_integer and self.bits < 8:
            return DType.I8 if self.kind == "signed" else DType.U8
        return self

    @functools.cached_property
    def finite_range(self) -> tuple[float, float]:
        """The least and the greatest finite value; exact integers for an integer type."""
        if self.kind == "signed":
            return -(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1
        if not self.is_float:
            return 0, 2**self.bits - 1
        import ml_dtypes

        info = ml_dtypes.finfo(self.numpy)  # type: ignore[no-untyped-call]
        return float(info.min), float(info.max)

    @property
    def extremes(self) -> tuple[float, float]:
        """The identities of max and min."""
        return (-np.inf, np.inf) if self.is_float else self.finite_range


_BY_LABEL = {dtype.label: dtype for dtype in DType}
