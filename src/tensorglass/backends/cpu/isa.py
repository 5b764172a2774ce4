"""Instruction sets, as data. Kernels ask about widths, registers and caches, never about a name."""

from __future__ import annotations

from typing import Literal, NamedTuple

from tensorglass.ir.dtypes import DType
from tensorglass.runtime.host import Cpu


class InstructionSet(NamedTuple):
    architecture: Literal["x86_64", "aarch64"]
    llvm_cpu: str
    llvm_features: str
    vector_bytes: int
    registers: int
    tiles: tuple[tuple[int, int], ...]
    """The register tiles of a matmul, as (rows, vectors), best first."""
    integer_dot: Literal["pmadd", "vnni", "sdot", None]
    converts_float16: bool = True
    multiplies_by_lane: bool = False
    """Whether a multiply-add can take one factor from any lane of a register, at no cost."""


_AVX2 = InstructionSet("x86_64", "haswell", "-bmi,-bmi2,-lzcnt,-movbe", 32, 16, ((6, 2), (4, 3), (8, 1)), "pmadd")
_AVX512 = InstructionSet("x86_64", "x86-64-v4", "-prefer-256-bit", 64, 32, ((6, 4), (8, 3), (12, 2), (12, 1)), "pmadd")
# Apple's and Windows's conventions reserve x18.
_NEON = InstructionSet(
    *("aarch64", "generic", "+neon,+reserve-x18,-outline-atomics", 16, 32, ((6, 4), (8, 2))),
    integer_dot=None,
    multiplies_by_lane=True,
)

INSTRUCTION_SETS = {
    "sse4": InstructionSet("x86_64", "x86-64-v2", "", 16, 16, ((4, 2),), "pmadd", converts_float16=False),
    "avx2": _AVX2,
    "avx2_vnni": _AVX2._replace(llvm_features=f"{_AVX2.llvm_features},+avxvnni", integer_dot="vnni"),
    "avx512": _AVX512,
    "avx512_vnni": _AVX512._replace(llvm_features=f"{_AVX512.llvm_features},+avx512vnni", integer_dot="vnni"),
    "neon": _NEON,
    # Dot products came after Armv8.1, whose atomics every later processor has.
    "neon_dot": _NEON._replace(llvm_features=f"{_NEON.llvm_features},+dotprod,+lse", integer_dot="sdot"),
}


class CpuTarget(NamedTuple):
    """The processor and the options that CPU kernels are written for."""

    isa: InstructionSet
    l1_bytes: int
    l2_bytes: int
    threads: int
    """Only the forest's tiles depend on the number. Other kernels ask only whether it is more than one."""
    speculative: bool = True
    """Whether kernels may assume finite inputs of like size. On others they fault, and the engine falls back."""
    exact: bool = False
    """Whether convolutions must be summed directly, and never by Winograd's algorithm."""
    shares_weights: bool = False
    """Whether weights are packed as for any number of rows, so that programs for other sizes can share them."""

    @staticmethod
    def of(cpu: Cpu, threads: int, speculative: bool = True) -> CpuTarget:
        return CpuTarget(INSTRUCTION_SETS[cpu.instruction_set], cpu.l1_bytes, cpu.l2_bytes, threads, speculative)

    def lanes(self, dtype: DType) -> int:
        return self.isa.vector_bytes // max(dtype.wide.itemsize, 4)
