"""Processors and operating systems by name, for code that will run on another machine."""

from __future__ import annotations

from itertools import chain
from typing import cast, get_args

from tensorglass.errors import InputError, UnsupportedError
from tensorglass.runtime import host
from tensorglass.runtime.host import Cpu
from tensorglass.systems import system
from tensorglass.systems.interface import SystemName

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
# A phone's code runs on all of its cores, so it has the instruction set that they share. The caches are a fast core's.
_PHONES: dict[SystemName, tuple[tuple[str, int, int, str], ...]] = {
    "android": (
        ("neon_dot", 64, 512, "snapdragon-855 snapdragon-865 snapdragon-888 tensor-g1 tensor-g2 dimensity-8100"),
        ("neon_i8mm", 64, 512, "snapdragon-8-gen-1 snapdragon-8-gen-2 snapdragon-8-gen-3 snapdragon-8-elite"),
        ("neon_i8mm", 64, 512, "tensor-g3 tensor-g4 dimensity-9000 dimensity-9200 dimensity-9300 dimensity-9400"),
    ),
    "ios": (
        ("neon", 128, 4096, "apple-a12"),
        ("neon_fp16", 128, 4096, "apple-a13 apple-a14 apple-a15 apple-a16 apple-a17 apple-a18"),
    ),
}
_CPUS = {
    name: Cpu(isa, l1 << 10, l2 << 10)
    for isa, l1, l2, names in chain(_FAMILIES, *_PHONES.values())
    for name in names.split()
}
_PHONE_SYSTEMS = {name: phone for phone, rows in _PHONES.items() for *_, names in rows for name in names.split()}
_USUAL_CPUS: dict[SystemName, str] = {
    "linux": "x86-64-v3",
    "windows": "x86-64-v3",
    "macos": "apple-m1",
    "android": "aarch64",
    "ios": "apple-a12",
    "ios-simulator": "apple-m1",
}


def cpu_named(name: str) -> Cpu:
    name = _known(name)
    return host.this_cpu() if name in _THIS_MACHINE else _CPUS[name]


def object_target(cpu_name: str | None, system_name: str | None) -> tuple[Cpu, SystemName]:
    """What an object file is compiled for. If only one of the two is named, the other is the usual one for it."""
    if system_name is None:
        target = _usual_system(cpu_name := _known(cpu_name or "host"))
    elif (target := cast(SystemName, str(system_name).lower())) not in get_args(SystemName):
        raise InputError(f"there is no system named {system_name!r}; choose from {', '.join(get_args(SystemName))}")
    cpu = cpu_named(cpu_name or ("host" if target == system.name else _USUAL_CPUS[target]))
    if (target == "windows" and _is_arm(cpu)) or (target.startswith("ios") and not _is_arm(cpu)):
        raise UnsupportedError(f"{target} is not supported on {cpu_name}; name a CPU such as {_USUAL_CPUS[target]}")
    if cpu.instruction_set == "amx" and target != "linux":  # its kernels ask Linux for permission
        cpu = cpu._replace(instruction_set="avx512_bf16")
    return cpu, target


def _usual_system(name: str) -> SystemName:
    if name in _THIS_MACHINE or (system.name == "windows" and not _is_arm(_CPUS[name])):
        return system.name
    return _PHONE_SYSTEMS.get(name, "macos" if name.startswith("apple-") else "linux")


def _is_arm(cpu: Cpu) -> bool:
    return cpu.instruction_set.startswith("neon")


def _known(name: str) -> str:
    """The table's spelling, whatever the case, and with hyphens and underscores alike."""
    names = {known.replace("_", "-"): known for known in (*_THIS_MACHINE, *_CPUS)}
    if found := names.get(str(name).lower().replace("_", "-")):
        return found
    raise InputError(f"there is no processor named {name!r}; choose from {', '.join(names.values())}")
