"""What the machine that we run on has: cores, memory, instruction set and caches."""

from __future__ import annotations

import functools
from typing import NamedTuple

from tensorglass.errors import UnsupportedError
from tensorglass.systems import system

MAX_THREADS = 1024

_AVX2, _AVX512 = ("AVX2", "FMA3", "F16C"), ("AVX512F", "AVX512VL", "AVX512BW", "AVX512DQ", "AVX512CD")
_BF16, _FP16 = (*_AVX512, "AVX512VNNI", "avx512_bf16"), ("ASIMD", "ASIMDDP", "asimdfhm")
_NEEDS = {
    "amx": (*_BF16, "amx_tile", "amx_int8", "amx_bf16"),
    "znver5": (*_BF16, "sse4a", "avx512_vp2intersect"),  # only AMD has the first, and only since Zen 5 the second
    "avx512_bf16": _BF16,
    "avx512_vnni": (*_AVX512, "AVX512VNNI"),
    "avx512": _AVX512,
    "avx2_vnni": (*_AVX2, "avx_vnni"),
    "avx2": _AVX2,
    "sse4": ("SSE42", "POPCNT"),
    "neon_i8mm": (*_FP16, "i8mm", "bf16"),
    "neon_fp16": _FP16,
    "neon_dot": ("ASIMD", "ASIMDDP"),
    "neon": ("ASIMD",),
}
"""NumPy's names are in capitals, and the others are Linux's."""

NARROW_MATH = {
    **dict.fromkeys(("amx", "znver5", "avx512_bf16"), ("bf16",)),
    "neon_i8mm": ("bf16", "fp16"),
    "neon_fp16": ("fp16",),
}
"""The kinds of math that each instruction set gains by."""
SAME_VECTORS = {
    "amx": ("avx512_bf16", "avx512_vnni"),
    "znver5": ("avx512_bf16", "avx512_vnni"),
    "avx512_bf16": ("avx512_vnni",),
    "neon_i8mm": ("neon_fp16", "neon_dot"),
    "neon_fp16": ("neon_dot",),
}
"""The older instruction sets from which each differs only in its matmuls."""


class Cpu(NamedTuple):
    instruction_set: str
    """A key of `backends.cpu.isa.INSTRUCTION_SETS`."""
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10


@functools.cache
def this_cpu() -> Cpu:
    best = next(iter(instruction_sets()), None)
    if best is None:
        raise UnsupportedError("this processor is neither x86-64 with SSE4.2 nor 64-bit Arm")
    usual, (l1_bytes, l2_bytes) = Cpu(best), system.caches()
    return Cpu(best, l1_bytes or usual.l1_bytes, l2_bytes or usual.l2_bytes)


def instruction_sets() -> list[str]:
    """The instruction sets that this processor can execute, best first."""
    # NumPy has already asked the processor and the operating system. Asking LLVM would mean loading it.
    from numpy._core._multiarray_umath import __cpu_features__

    features = {name for name, is_present in __cpu_features__.items() if is_present}
    features |= system.processor_features()
    present = (name for name, wanted in _NEEDS.items() if features.issuperset(wanted))
    return [name for name in present if name != "amx" or system.may_use_amx()]


def available_cores() -> int:
    """The hardware threads that this process may really use."""
    return system.available_cores()


def default_threads() -> int:
    """One for each physical performance core that the process may use, within its control group's quota.

    Kernels keep a core's vector units busy, so a second hardware thread would only share them and the cache. And every
    kernel would wait for its last tile on an efficiency core.
    """
    return min(available_cores(), system.performance_cores())


@functools.cache
def memory_limit() -> int:
    """More bytes than this can't be resident at once."""
    return system.memory_limit()


def free_memory() -> int:
    """In bytes. Cached files count as free. Where the system does not say what is in use, this is all that there is."""
    free = system.free_memory()
    return memory_limit() if free is None else min(free, memory_limit())
