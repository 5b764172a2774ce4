"""What the machine that we run on has: cores, memory, instruction set and caches."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from typing import NamedTuple

from tensorglass.errors import UnsupportedError
from tensorglass.runtime import cgroups
from tensorglass.runtime.system_files import counters, read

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
_DARWIN_NAMES = {"ASIMDDP": "DotProd", "asimdfhm": "FHM"}
"""Apple's cores do no more with i8mm or BF16 than without, so those are not asked for."""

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
AMX_REQUEST = (158, 0x1023, 18)
"""The system call `arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA)`. Without it, AMX's instructions fault."""


class Cpu(NamedTuple):
    instruction_set: str
    """A key of `cpu.isa.INSTRUCTION_SETS`."""
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10


@functools.cache
def this_cpu() -> Cpu:
    best = next(iter(instruction_sets()), None)
    if best is None:
        raise UnsupportedError("this processor is neither x86-64 with SSE4.2 nor 64-bit Arm")
    usual, (l1_bytes, l2_bytes) = Cpu(best), _darwin_caches() if sys.platform == "darwin" else _linux_caches()
    return Cpu(best, l1_bytes or usual.l1_bytes, l2_bytes or usual.l2_bytes)


def instruction_sets() -> list[str]:
    """The instruction sets that this processor can execute, best first."""
    # NumPy has already asked the processor and the operating system. Asking LLVM would mean loading it.
    from numpy._core._multiarray_umath import __cpu_features__

    features = {name for name, is_present in __cpu_features__.items() if is_present}
    features.update(filter(str.islower, read("/proc/cpuinfo", 8192).split()))
    if sys.platform == "darwin":  # there, NumPy may know only what it was built for
        features.update(name for name, own in _DARWIN_NAMES.items() if sysctl(f"hw.optional.arm.FEAT_{own}"))
    present = (name for name, wanted in _NEEDS.items() if features.issuperset(wanted))
    return [name for name in present if name != "amx" or _may_use_amx()]


def _may_use_amx() -> bool:
    """Linux refuses if some thread's stack for signals has no room for the registers."""
    return bool(ctypes.CDLL(None).syscall(*map(ctypes.c_long, AMX_REQUEST)) == 0)


def _linux_caches() -> tuple[int, int]:
    """A core's first two levels, or 0 for one that is not known."""
    caches = {}
    for index in range(4):
        folder = f"/sys/devices/system/cpu/cpu0/cache/index{index}"
        size = read(f"{folder}/size")
        if size[:-1].isdigit() and size[-1] == "K" and read(f"{folder}/type") != "Instruction":
            caches[read(f"{folder}/level")] = int(size[:-1]) << 10
    return caches.get("1", 0), caches.get("2", 0)


def _darwin_caches() -> tuple[int, int]:
    """The plain names describe Apple silicon's slow cores. Its fast ones share their second level."""
    prefix = "hw.perflevel0" if sysctl("hw.perflevel0.l1dcachesize") else "hw"
    return sysctl(f"{prefix}.l1dcachesize"), sysctl(f"{prefix}.l2cachesize") // (sysctl(f"{prefix}.cpusperl2") or 1)


def sysctl(name: str) -> int:
    """0 if there is no such setting. One of 32 bits fills the low half."""
    value, size = ctypes.c_uint64(0), ctypes.c_size_t(8)
    failed = ctypes.CDLL(None).sysctlbyname(
        name.encode(), ctypes.pointer(value), ctypes.pointer(size), None, ctypes.c_size_t(0)
    )
    return 0 if failed else value.value


def available_cores() -> int:
    """The cores that this process may really use, given its affinity and its control group's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(cgroups.limited(cores, cgroups.CORES), 1)


@functools.cache
def memory_limit() -> int:
    """More bytes than this can't be resident at once."""
    return cgroups.limited(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), cgroups.MEMORY)


def free_memory() -> int:
    """In bytes. Cached files count as free. Where the system does not say what is in use, this is all that there is."""
    amounts = [memory_limit(), *cgroups.free_memory()]
    if "MemAvailable:" in (system := counters("/proc/meminfo")):
        amounts.append(system["MemAvailable:"] + system.get("SwapFree:", 0) << 10)
    return min(amounts)
