"""What GPU kernels are written for, and the precision in which they multiply."""

from __future__ import annotations

from typing import NamedTuple

from tensorglass.ir.dtypes import DType
from tensorglass.runtime.gpu.architectures import Architecture

NARROW_MATH = {"fp16": DType.F16, "bf16": DType.BF16}


class Precision(NamedTuple):
    name: str
    """It starts the name of a kernel that multiplies in this way."""
    operand: DType

    def multiply_add(self, a: str, b: str, total: str) -> str:
        if self.operand.wide is not DType.F32:
            return f"lib.multiply_add({a}, {b}, {total})"
        if self.operand is not DType.F32:
            return f"tl.dot({a}, {b}, {total})"
        return f"tl.dot({a}, {b}, {total}, input_precision={'ieee' if self.name == 'fp32' else self.name!r})"


class GpuTarget(NamedTuple):
    architecture: Architecture
    math: str = "default"
    speculative: bool = True
    """Kernels may assume that 32 bits can count the elements of a tensor whose size is symbolic."""

    def precision(self, dtype: DType) -> Precision:
        """How to multiply this type. Three TF32 matmuls on split operands keep float32's accuracy."""
        if dtype.wide is not DType.F32:
            return Precision(dtype.wide.label, dtype.wide)
        name = next((name for name, narrow in NARROW_MATH.items() if narrow is dtype), self.math)
        return Precision({"default": "tf32x3", "exact": "fp32"}.get(name, name), NARROW_MATH.get(name, DType.F32))
