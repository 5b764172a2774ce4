"""Processors by name, for code that will run on another machine."""

from __future__ import annotations

import sys
from typing import Literal, TypeAlias

from tensorglass.errors import InputError
from tensorglass.runtime import host
from tensorglass.runtime.host import Cpu

System: TypeAlias = Literal["linux", "macos"]

_THIS_MACHINE = ("host", "native")

# The instruction set, one core's KiB of level 1 data cache and of level 2 cache, and the names. A cache that is shared
# counts for one core's share, and one whose size is up to the chip's maker for a usual size.
_FAMILIES = (
    ("sse4", 32, 256, "sse4 x86-64-v2 nehalem westmere sandybridge ivybridge"),
    ("avx2", 32, 256, "haswell broadwell skylake"),
    ("avx2", 32, 512, "avx2 x86-64-v3 znver1 znver2 znver3"),
    ("avx2_vnni", 48, 1280, "avx2_vnni alderlake raptorlake meteorlake"),
    ("avx512", 32, 1024, "avx512 x86-64-v4 skylake-avx512"),
    ("avx512_vnni", 32, 1024, "avx512_vnni cascadelake"),
    ("avx512_vnni", 48, 512, "icelake-client rocketlake"),
    ("avx512_vnni", 48, 1280, "icelake-server tigerlake"),
    ("avx512_bf16", 32, 1024, "avx512_bf16 cooperlake znver4"),
    ("znver5", 48, 1024, "znver5"),
    ("amx", 48, 2048, "amx sapphirerapids emeraldrapids graniterapids"),
    ("neon", 32, 128, "cortex-a53"),
    ("neon", 32, 256, "cortex-a72"),
    ("neon", 32, 512, "neon aarch64 arm64 generic-arm64 armv8-a cortex-a57"),
    ("neon_dot", 32, 128, "cortex-a55"),
    ("neon_dot", 64, 512, "neon_dot armv8.4-a cortex-a76 cortex-a77 cortex-a78"),
    ("neon_dot", 64, 1024, "cortex-x1 neoverse-n1"),
    ("neon_fp16", 128, 3072, "neon_fp16 apple-m1"),
    ("neon_fp16", 128, 4096, "apple-m2 apple-m3 apple-m4"),
    ("neon_i8mm", 64, 512, "cortex-a710 cortex-a715 cortex-a720"),
    ("neon_i8mm", 64, 1024, "neon_i8mm cortex-x2 cortex-x3 cortex-x4 neoverse-n2 neoverse-v1 neoverse-v2"),
)
_CPUS = {name: Cpu(isa, l1 << 10, l2 << 10) for isa, l1, l2, names in _FAMILIES for name in names.split()}


def cpu_named(name: str) -> Cpu:
    name = _known(name)
    return host.this_cpu() if name in _THIS_MACHINE else _CPUS[name]


def system_of(name: str) -> System:
    """The operating system that goes with a processor's name."""
    name = _known(name)
    is_apple = sys.platform == "darwin" if name in _THIS_MACHINE else name.startswith("apple-")
    return "macos" if is_apple else "linux"


def _known(name: str) -> str:
    """The table's spelling, whatever the case, and with hyphens and underscores alike."""
    names = {known.replace("_", "-"): known for known in (*_THIS_MACHINE, *_CPUS)}
    if found := names.get(str(name).lower().replace("_", "-")):
        return found
    raise InputError(f"there is no processor named {name!r}; choose from {', '.join(names.values())}")
