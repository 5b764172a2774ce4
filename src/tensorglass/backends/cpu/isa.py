"""Instruction sets, as data. Kernels ask about widths, registers and caches, never about a name."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:  # a child that compiles kernels imports this module, and has no use for NumPy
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
    divides_slowly: bool = False
    """Whether a division takes much longer than three fused multiply-adds."""
    adds_beside_multiplying: bool = False
    """Whether as many additions as multiply-adds can start in the same cycle, on units of their own."""
    bfloat16_dot: Literal["vdpbf16ps", "bfdot", None] = None
    float16_dot: Literal["fmlal", None] = None
    matrix_unit: Literal["amx", "mmla", None] = None
    """It multiplies small matrices of int8 or of bfloat16."""

    def extended(self, llvm_features: str, **properties: Any) -> InstructionSet:
        return self._replace(llvm_features=f"{self.llvm_features},{llvm_features}", **properties)


_AVX2 = InstructionSet("x86_64", "haswell", "-bmi,-bmi2,-lzcnt,-movbe", 32, 16, ((6, 2), (4, 3), (8, 1)), "pmadd")
_AVX512 = InstructionSet(
    "x86_64", "x86-64-v4", "-prefer-256-bit", 64, 32, ((6, 4), (8, 3), (12, 2), (12, 1)), "pmadd", divides_slowly=True
)
# Apple's and Windows's conventions reserve x18.
_NEON = InstructionSet(
    *("aarch64", "generic", "+neon,+reserve-x18,-outline-atomics", 16, 32, ((6, 4), (8, 2))),
    integer_dot=None,
    multiplies_by_lane=True,
)
_AVX512_VNNI = _AVX512.extended("+avx512vnni", integer_dot="vnni")
_AVX512_BF16 = _AVX512_VNNI.extended("+avx512bf16", bfloat16_dot="vdpbf16ps")
# Dot products came after Armv8.1, whose atomics every later processor has.
_NEON_DOT = _NEON.extended("+dotprod,+lse", integer_dot="sdot")
_NEON_FP16 = _NEON_DOT.extended("+fp16fml", float16_dot="fmlal")

INSTRUCTION_SETS = {
    "sse4": InstructionSet("x86_64", "x86-64-v2", "", 16, 16, ((4, 2),), "pmadd", converts_float16=False),
    "avx2": _AVX2,
    "avx2_vnni": _AVX2.extended("+avxvnni", integer_dot="vnni"),
    "avx512": _AVX512,
    "avx512_vnni": _AVX512_VNNI,
    "avx512_bf16": _AVX512_BF16,
    "znver5": _AVX512_BF16._replace(adds_beside_multiplying=True),
    "amx": _AVX512_BF16.extended("+amx-tile,+amx-int8,+amx-bf16", matrix_unit="amx"),
    "neon": _NEON,
    "neon_dot": _NEON_DOT,
    "neon_fp16": _NEON_FP16,
    "neon_i8mm": _NEON_FP16.extended("+i8mm,+bf16", bfloat16_dot="bfdot", matrix_unit="mmla"),
}


class CpuTarget(NamedTuple):
    """The processor and the options that CPU kernels are written for."""

    isa: InstructionSet
    l1_bytes: int
    l2_bytes: int
    threads: int
    """Tiles are sized for this many. Code for more than one is right for any number."""
    speculative: bool = True
    """Whether kernels may assume finite inputs of like size. On others they fault, and the engine falls back."""
    exact: bool = False
    """Whether convolutions and matmuls must be summed directly, and never by Winograd's algorithms."""
    shares_weights: bool = False
    """Whether weights are packed as for any number of rows, so that programs for other sizes can share them."""
    rounds_to: DType | None = None
    """The 16-bit type to which a matmul may round its operands."""

    @staticmethod
    def of(cpu: Cpu, threads: int, speculative: bool = True) -> CpuTarget:
        return CpuTarget(INSTRUCTION_SETS[cpu.instruction_set], cpu.l1_bytes, cpu.l2_bytes, threads, speculative)

    def lanes(self, dtype: DType) -> int:
        return self.isa.vector_bytes // max(dtype.wide.itemsize, 4)
