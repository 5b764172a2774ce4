"""Multiply-adds of narrow types. Each sums the products of the elements packed in a 32-bit lane of two vectors.

Those of integers are exact. Those of 16-bit floats sum in float32.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from tensorglass.backends.cpu.isa import InstructionSet
from tensorglass.backends.cpu.llvm.values import SplatLane, Val
from tensorglass.ir.dtypes import Array, DType

BF16, F16, F32, I16, I32 = DType.BF16, DType.F16, DType.F32, DType.I16, DType.I32
_BY_WIDTH = {
    4: ("llvm.x86.sse2.pmadd.wd", "llvm.x86.ssse3.pmadd.ub.sw.128"),
    8: ("llvm.x86.avx2.pmadd.wd", "llvm.x86.avx2.pmadd.ub.sw"),
    16: ("llvm.x86.avx512.pmaddw.d.512", "llvm.x86.avx512.pmaddubs.w.512"),
}


class Dot(NamedTuple):
    name: str
    activations: DType
    weights: DType
    multiply_add: Callable[[Val, Val, Val], Val]
    speed: float
    """Its rate of multiply-adds, relative to that of float32."""
    spare_registers: int = 0
    columns_together: int = 1
    """This many columns' first elements come before their second ones."""
    unit: Literal["amx", "mmla", None] = None
    """The matrix unit that does the work of `multiply_add`."""

    @property
    def sums(self) -> DType:
        return F32 if self.weights.is_float else I32

    @property
    def group(self) -> int:
        return 4 // self.weights.itemsize

    def words(self, weights: Array) -> Array:
        """[..., K, N] as int32 [..., K / group, N], with N rounded up to a multiple of `columns_together`."""
        if missing := -weights.shape[-1] % self.columns_together:
            weights = np.pad(weights, [*[(0, 0)] * (weights.ndim - 1), (0, missing)])
        *batch, depth, columns = weights.shape
        steps, together = (*batch, depth // self.group), self.columns_together
        grouped = weights.astype(self.weights.numpy).reshape(*steps, self.group, columns // together, together)
        return np.ascontiguousarray(grouped.swapaxes(-2, -3)).reshape(*steps, columns * self.group).view(np.int32)


def activation_type(isa: InstructionSet) -> DType:
    return DType.I8 if isa.integer_dot == "sdot" else DType.U8


def pairs(isa: InstructionSet) -> Dot:
    """The 16-bit multiply-add, which is exact for any weights of up to 16 bits."""
    if isa.integer_dot in ("pmadd", "vnni"):
        return Dot("int16", I16, I16, _x86_pairs, 1.7, spare_registers=2)
    return Dot("int16", I16, I16, _widening_pairs, 1, spare_registers=1, columns_together=isa.vector_bytes // 4)


def choose(isa: InstructionSet, weights: Array | None) -> Dot:
    """The fastest exact multiply-add for weights [..., K, N] with K a multiple of 4. None stands for any of int8."""
    if weights is None or weights.dtype == np.int8:
        if isa.integer_dot == "vnni":
            return Dot("int8", DType.U8, DType.I8, _vnni, 4)
        if isa.integer_dot == "sdot":
            return Dot("int8", DType.I8, DType.I8, sdot, 4)
        if isa.integer_dot == "pmadd" and weights is not None and not _pairs_can_saturate(weights):
            return Dot("int8", DType.U8, DType.I8, _x86_quads, 2, spare_registers=3)
    return pairs(isa)


def rounding(isa: InstructionSet, dtype: DType | None) -> Dot | None:
    """The multiply-add of floats that are rounded to `dtype`, if there is one."""
    if dtype is BF16 and isa.bfloat16_dot == "vdpbf16ps":
        return Dot("bf16", BF16, BF16, _vdpbf16ps, 2)
    if dtype is BF16 and isa.bfloat16_dot == "bfdot":
        # LLVM does not pick the form that takes a lane, so each row's word is first spread over a register.
        return Dot("bf16", BF16, BF16, _bfdot, 1.6, spare_registers=6)
    if dtype is F16 and isa.float16_dot:
        # It multiplies no faster than float32, but reads half the bytes.
        return Dot("fp16", F16, F16, _fmlal, 1, spare_registers=1, columns_together=4)
    return None


def _pairs_can_saturate(weights: Array) -> bool:
    """`pmaddubsw` adds two products in 16 bits. One alone always fits, and opposite signs cancel."""
    sums = weights[..., 0::2, :].astype(np.int16) + weights[..., 1::2, :]
    return int(np.abs(sums).max(initial=0)) * 255 > 32767


def _pmaddwd(a: Val, b: Val) -> Val:
    return a.function.call(_BY_WIDTH[a.lanes // 2][0], [a, b], I32, a.lanes // 2)


def in_order(total: Val, *alive: Val, fence: bool = False) -> Val:
    """An empty instruction, which reads `alive`. Without it LLVM regroups integer sums and runs out of registers.

    With `fence`, no load moves across it either. Otherwise LLVM does all of an unrolled loop's first, and spills them.
    """
    kind = "v" if total.lanes * total.dtype.bits == 512 else "x"
    constraints, operands = f"={kind},0" + f",{kind}" * len(alive), ", ".join(x.typed for x in (total, *alive))
    asm = f'sideeffect "", "{constraints},~{{memory}}"' if fence else f'"", "{constraints}"'
    return total.function.value(f"call {total.type} asm {asm}({operands})", total.dtype, total.lanes)


def _x86_pairs(a: Val, b: Val, total: Val) -> Val:
    return in_order(total + _pmaddwd(a.bits_as(I16), b.bits_as(I16)))


def byte_pairs(unsigned: Val, signed: Val) -> Val:
    """Sums of two neighbouring products of bytes, in 16 bits. They saturate."""
    a, b = unsigned.bits_as(DType.U8), signed.bits_as(DType.I8)
    return a.function.call(_BY_WIDTH[a.lanes // 4][1], [a, b], I16, a.lanes // 2)


def add_halves(halves: Val) -> Val:
    return _pmaddwd(halves, halves.function.constant(1, I16, halves.lanes))


def _x86_quads(a: Val, b: Val, total: Val) -> Val:
    return in_order(total + add_halves(byte_pairs(a, b)))


def _vnni(a: Val, b: Val, total: Val) -> Val:
    operands = [total, a.bits_as(DType.U8), b.bits_as(DType.I8)]
    return a.function.call(f"llvm.x86.avx512.vpdpbusd.{32 * a.lanes}", operands, I32, a.lanes)


def sdot(a: Val, b: Val, total: Val) -> Val:
    """Only the instruction's last operand can be a lane."""
    operands = [total, b.bits_as(DType.I8), a.bits_as(DType.I8)]
    return a.function.call("llvm.aarch64.neon.sdot.v4i32.v16i8", operands, I32, 4)


def _vdpbf16ps(a: Val, b: Val, total: Val) -> Val:
    """Only the instruction's last operand can be broadcast from memory."""
    return a.function.call("llvm.x86.avx512bf16.dpbf16ps.512", [total, b.bits_as(BF16), a.bits_as(BF16)], F32, 16)


def _bfdot(a: Val, b: Val, total: Val) -> Val:
    return a.function.call("llvm.aarch64.neon.bfdot.v4f32.v8bf16", [total, b.bits_as(BF16), a.bits_as(BF16)], F32, 4)


def _fmlal(a: Val, b: Val, total: Val) -> Val:
    """Each of the two instructions takes one half of `b`."""
    for half, name in enumerate(("fmlal", "fmlal2")):
        operands = [total, b.bits_as(F16), _half_of_word(a, half, F16, 8)]
        total = a.function.call(f"llvm.aarch64.neon.{name}.v4f32.v8f16", operands, F32, 4)
    return total


def _half_of_word(splat: Val, half: int, dtype: DType, lanes: int) -> Val:
    words, word = (splat.vector, splat.position) if isinstance(splat, SplatLane) else (splat, 0)
    return words.bits_as(dtype).shuffle([2 * word + half] * lanes)


def _widening_pairs(a: Val, b: Val, total: Val) -> Val:
    """Portable, and on Arm `smlal` and `smlal2`, each on one half of `b`."""
    lanes = total.lanes
    for half in range(2):
        factor = _half_of_word(a, half, I16, lanes)
        total += b.bits_as(I16).shuffle(range(half * lanes, (half + 1) * lanes)).to(I32) * factor.to(I32)
    return total
