"""Code that has not run on real hardware is tested on each machine before it is trusted there."""

from __future__ import annotations

import importlib.util
import warnings

from tensorglass.errors import UnsupportedError
from tensorglass.runtime import host
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.cpu import CpuDevice
from tensorglass.runtime.device import Device, Platform

ONLY_EMULATED = {"amx", "neon", "neon_dot", "neon_fp16", "neon_i8mm"}

_trusted: dict[tuple[host.Cpu, str], host.Cpu] = {}
_sound_gpus: set[str] = set()


def trusted_cpu(cache: Cache, math: str = "default") -> host.Cpu:
    """This processor, with the best of its instruction sets that is known to compute rightly."""
    cpu = host.this_cpu()
    if (cpu, math) not in _trusted:
        _trusted[cpu, math] = _best_sound(cpu, math, cache) if _untried(cpu, math) else cpu
    return _trusted[cpu, math]


def require_sound(gpu: Device, cache: Cache) -> None:
    """Raises if a kernel is wrong on this GPU. An install that only runs artefacts has no compiler to test with."""
    if gpu.description not in _sound_gpus and importlib.util.find_spec("triton"):
        if wrong := _wrong_kernels(gpu, cache):
            raise UnsupportedError(
                f"tensorglass's kernels are wrong on the {gpu.description} ({', '.join(wrong)}); please report this"
            )
        _sound_gpus.add(gpu.description)


def _untried(cpu: host.Cpu, math: str) -> list[Platform]:
    """Narrow math is checked everywhere, as it has run on only one processor."""
    usual = [Platform(cpu)] if cpu.instruction_set in ONLY_EMULATED else []
    return [*usual, Platform(cpu, math=math)] if math in host.NARROW_MATH.get(cpu.instruction_set, ()) else usual


def _best_sound(cpu: host.Cpu, math: str, cache: Cache) -> host.Cpu:
    failures: list[str] = []
    for name in host.instruction_sets():
        candidate = cpu._replace(instruction_set=name)
        if wrong := [kernel for each in _untried(candidate, math) for kernel in _wrong_kernels(CpuDevice(each), cache)]:
            failures.append(f"its {name} code is wrong on this machine ({', '.join(wrong)})")
            continue
        if failures:
            warnings.warn(f"tensorglass uses {name}, as {' and '.join(failures)}; please report this", stacklevel=2)
        return candidate
    raise UnsupportedError(f"tensorglass can't run here, as {' and '.join(failures)}; please report this")


def _wrong_kernels(device: Device, cache: Cache) -> list[str]:
    def check() -> list[str]:
        from tensorglass.engine import known_answers

        return known_answers.wrong_kernels(device)

    return list(cache.remember(check, "self-check", device.platform, device.description))
