"""Checks the chosen device, threads and math, and gives a `Device` to run on or a `Platform` to compile for."""

from __future__ import annotations

import re

import numpy as np

from tensorglass.engine.self_check import require_sound, trusted_cpu
from tensorglass.errors import Error, InputError
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.cpu import CpuDevice
from tensorglass.runtime.device import Device, Gpu, Platform
from tensorglass.runtime.gpu.architectures import ARCHITECTURES
from tensorglass.runtime.host import MAX_THREADS, NARROW_MATH, Cpu, default_threads

MATH_MODES = ("default", "exact", "tf32", "bf16", "fp16")
USUAL_ARCHITECTURES = {"cuda": "sm_90", "rocm": "gfx942"}


def open_device(
    name: str = "cpu", threads: int | None = None, math: str = "default", cache: Cache | None = None, tune: bool = False
) -> Device:
    count = thread_count(threads)
    math_on(name, math)
    if name == "cpu":
        if tune:
            raise InputError("only a GPU's kernels are tuned; give a device such as 'cuda', or leave tuning out")
        cpu = trusted_cpu(cache or Cache(), math)
        return CpuDevice(Platform(cpu, count, math_on(name, math, cpu)))
    from tensorglass.runtime.gpu.device import GpuDevice

    if is_card(name):
        require_sound(GpuDevice(name, "default"), cache or Cache())
    return GpuDevice(name, math, tune=tune)


def gpu_platform(device: str, architecture: str, math: str) -> Platform:
    """The platform of a GPU that this machine need not have."""
    math = math_on(device, math)
    if not is_card(device):
        raise InputError(f"an architecture is for the device 'cuda' or 'rocm', not {device!r}")
    names = [name for name, known in ARCHITECTURES.items() if device.startswith(known.device)]
    if architecture not in names:
        raise InputError(f"there is no architecture {architecture!r} for {device}; the choices are {', '.join(names)}")
    return Platform(Gpu(architecture), math=math)


def architecture_here(device: str) -> str | None:
    """The architecture of this machine's GPU, or None if that can't be used."""
    from tensorglass.runtime.gpu.device import GpuDevice

    try:
        return GpuDevice(device, "default").card.architecture
    except Error:
        return None


def is_card(device: str) -> bool:
    return device.partition(":")[0] in USUAL_ARCHITECTURES


def is_cuda(device: str) -> bool:
    return device.partition(":")[0] == "cuda"


def math_on(device: str, math: str, cpu: Cpu | None = None) -> str:
    """The math that is really used. A CPU takes a narrow one only if it is known to have instructions for that."""
    if not isinstance(device, str) or not re.fullmatch(r"cpu|(cuda|rocm)(:[0-9]{1,4})?|emulated-gpu", device):
        raise InputError(f"there is no device {device!r}; the choices are cpu, cuda[:N], rocm[:N] and emulated-gpu")
    if math not in MATH_MODES:
        raise InputError(f"there is no math {math!r}; the choices are {', '.join(MATH_MODES)}")
    narrow = NARROW_MATH.get(cpu.instruction_set, ()) if cpu else ()
    return math if device != "cpu" or math in ("exact", *narrow) else "default"


def thread_count(threads: int | None) -> int:
    if threads is None:
        threads = default_threads()
    if not isinstance(threads, int | np.integer) or not 1 <= threads <= MAX_THREADS:
        raise InputError(f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}")
    return int(threads)
