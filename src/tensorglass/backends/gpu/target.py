"""What GPU kernels are written for, and the precision in which they multiply."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tensorglass.ir.dtypes import DType
from tensorglass.runtime.device import NARROW_TYPES
from tensorglass.runtime.gpu.architectures import Architecture


class Precision(NamedTuple):
    name: str
    """It starts the name of a kernel that multiplies in this way."""
    operand: DType
    total: DType = DType.F32

    @property
    def uses_dot(self) -> bool:
        return self.total is DType.F32 or self.total is not self.operand

    def multiply_add(self, a: str, b: str, total: str) -> str:
        if not self.uses_dot:
            return f"lib.multiply_add({a}, {b}, {total})"
        if self.operand is DType.F32:
            return f"tl.dot({a}, {b}, {total}, input_precision={'ieee' if self.name == 'fp32' else self.name!r})"
        return f"tl.dot({a}, {b}, {total}{', out_dtype=tl.int32' * (self.total is DType.I32)})"


INT8 = Precision("int8", DType.I8, DType.I32)


class Tuning(NamedTuple):
    winner: Callable[[str], int | None]
    """For the key of a choice that has been timed, the number of its fastest candidate."""
    is_trial: bool = False
    """Every candidate of the other choices is launched, one after another, so that they can be timed."""


class GpuTarget(NamedTuple):
    architecture: Architecture
    math: str = "default"
    speculative: bool = True
    """Kernels may assume that 32 bits can count the elements of a tensor whose size is symbolic."""
    decodes: bool = False
    """Most calls will bring one token, and a longer cache. Kernels read their arguments from the GPU's memory."""
    tuning: Tuning | None = None
    per_thread: int | None = None
    """How many elements a thread takes in a kernel that uses no tensor cores, if that is being tuned."""

    def precision(self, dtype: DType) -> Precision:
        """How to multiply this type. Three TF32 matmuls on split operands keep float32's accuracy."""
        if dtype.wide is not DType.F32:
            return Precision(dtype.wide.label, dtype.wide, dtype.wide)
        name = next((name for name, narrow in NARROW_TYPES.items() if narrow is dtype), self.math)
        if name in NARROW_TYPES:
            return Precision(name, NARROW_TYPES[name])
        if name == "exact" or self.architecture.device == "rocm":  # its matrix units take float32 as it is, if at all
            return Precision("fp32", DType.F32)
        return Precision("tf32x3" if name == "default" else name, DType.F32)

    def elements_per_thread(self, elements: int) -> int:
        """A small tensor is spread thinly, as its kernel's time is all latency."""
        return self.per_thread or (4 if elements <= 2048 * self.architecture.multiprocessors else 8)
