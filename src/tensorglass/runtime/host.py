"""What the machine that we run on has: cores, memory, instruction set and caches."""

from __future__ import annotations

import functools
import math
import os
from contextlib import suppress
from typing import NamedTuple

from tensorglass.errors import UnsupportedError


class Cpu(NamedTuple):
    instruction_set: str
    """A key of `cpu.isa.INSTRUCTION_SETS`."""
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10


@functools.cache
def this_cpu() -> Cpu:
    # NumPy has already asked the processor and the operating system. Asking LLVM would mean loading it.
    from numpy._core._multiarray_umath import __cpu_features__

    features = {**__cpu_features__, "AVXVNNI": "avx_vnni" in _read("/proc/cpuinfo", 8192).split()}
    avx2, avx512 = ("AVX2", "FMA3", "F16C"), ("AVX512F", "AVX512VL", "AVX512BW", "AVX512DQ", "AVX512CD")
    needs = {
        "avx512_vnni": (*avx512, "AVX512VNNI"),
        "avx512": avx512,
        "avx2_vnni": (*avx2, "AVXVNNI"),
        "avx2": avx2,
        "sse4": ("SSE42", "POPCNT"),
        "neon_dot": ("ASIMD", "ASIMDDP"),
        "neon": ("ASIMD",),
    }
    best = next((name for name, wanted in needs.items() if all(map(features.get, wanted))), None)
    if best is None:
        raise UnsupportedError("this processor is neither x86-64 with SSE4.2 nor 64-bit Arm")
    caches = {}
    for index in range(4):
        folder = f"/sys/devices/system/cpu/cpu0/cache/index{index}"
        size = _read(f"{folder}/size")
        if size[:-1].isdigit() and size[-1] == "K" and _read(f"{folder}/type") != "Instruction":
            caches[_read(f"{folder}/level")] = int(size[:-1]) << 10
    usual = Cpu(best)
    return Cpu(best, caches.get("1") or usual.l1_bytes, caches.get("2") or usual.l2_bytes)


def available_cores() -> int:
    """The cores that this process may really use, given its affinity and its control group's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [text.split() for text in _cgroup_settings("cpu.max")]
    quotas.append([_read(f"/sys/fs/cgroup/cpu/cpu.cfs_{name}_us") for name in ("quota", "period")])
    for quota in quotas:
        if len(quota) == 2 and quota[0].isdigit():
            cores = min(cores, math.ceil(int(quota[0]) / int(quota[1])))
    return max(cores, 1)


@functools.cache
def memory_limit() -> int:
    """More bytes than this can't be resident at once."""
    limits = [*_cgroup_settings("memory.max"), _read("/sys/fs/cgroup/memory/memory.limit_in_bytes")]
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *(int(limit) for limit in limits if limit.isdigit())])


def _cgroup_settings(name: str) -> list[str]:
    """From this process's control group and from each one above it."""
    path = next((line[3:] for line in _read("/proc/self/cgroup").splitlines() if line.startswith("0::")), "")
    parts = path.rstrip("/").split("/")
    return [_read(f"/sys/fs/cgroup{'/'.join(parts[:depth])}/{name}") for depth in range(1, len(parts) + 1)]


def _read(path: str, most: int = -1) -> str:
    with suppress(OSError), open(path) as file:
        return file.read(most).strip()
    return ""
