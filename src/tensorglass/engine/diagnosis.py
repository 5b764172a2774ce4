"""This machine as tensorglass sees it, for a bug report. What may crash is tried in a child process."""

from __future__ import annotations

import dataclasses
import importlib.metadata
import os
import platform
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensorglass.children import Child
from tensorglass.errors import Error, RunError
from tensorglass.extras import declared_needs
from tensorglass.files import files_at
from tensorglass.json_data import to_json_data
from tensorglass.runtime import host
from tensorglass.runtime.cache import Cache
from tensorglass.systems import system
from tensorglass.version import __version__

_CHECK_SECONDS = 600


@dataclasses.dataclass(frozen=True)
class Processor:
    name: str
    instruction_sets: list[str]
    """Those that it can execute. The first is used."""
    l1_bytes: int
    l2_bytes: int
    """Each is 0 if the system does not say."""
    available_threads: int
    default_threads: int


@dataclasses.dataclass(frozen=True)
class CacheState:
    folder: str
    """The user's home is written as ~."""
    used_bytes: int
    limit_bytes: int
    is_writable: bool


@dataclasses.dataclass(frozen=True)
class Extra:
    name: str
    versions: dict[str, str | None]
    """Of the packages that it installs here. One that is missing has None."""
    lacking: list[str]
    """Its packages that have no build for this platform or this Python."""


@dataclasses.dataclass(frozen=True)
class Check:
    device: str
    problem: str | None
    """The kernels that gave wrong answers, or why none could run."""


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    version: str
    python: str
    system: str
    processor: Processor
    memory_bytes: int
    free_memory_bytes: int
    gpu: str | None
    gpu_note: str | None
    """Why no GPU can be used."""
    cache: CacheState
    versions: dict[str, str | None]
    """Of the core's packages."""
    extras: list[Extra]
    checks: list[Check]

    @property
    def passed(self) -> bool:
        return not any(check.problem for check in self.checks)

    def to_json(self) -> dict[str, Any]:
        return {**to_json_data(self), "passed": self.passed}


def diagnose() -> Diagnosis:
    """Describe this machine and this install, and compare freshly compiled kernels with known answers."""
    needs, cache = declared_needs(), _cache_state()
    card = gpu = gpu_note = None
    try:
        card, gpu = _in_a_child("describe_gpu")
    except Error as error:
        gpu_note = str(error)
    devices = ["cpu", card] if card and _versions(["triton"])["triton"] else ["cpu"]
    return Diagnosis(
        version=__version__,
        python=f"{platform.python_implementation()} {platform.python_version()}",
        system=platform.platform(),
        processor=Processor(
            system.processor_name(),
            host.instruction_sets(),
            *system.caches(),
            host.available_cores(),
            host.default_threads(),
        ),
        memory_bytes=host.memory_limit(),
        free_memory_bytes=host.free_memory(),
        gpu=gpu,
        gpu_note=gpu_note,
        cache=cache,
        versions=_versions(needs.pop("").packages) if needs else {},
        extras=[Extra(name, _versions(packages), lacking) for name, (packages, lacking) in needs.items()],
        checks=list(map(_check, devices)),
    )


def _versions(packages: Iterable[str]) -> dict[str, str | None]:
    versions: dict[str, str | None] = dict.fromkeys(packages)
    for name in versions:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def _cache_state() -> CacheState:
    cache, used = Cache(), 0
    assert cache.folder
    for file in files_at(folder := cache.folder.absolute()):
        with suppress(OSError):
            used += file.stat().st_size
    key = os.urandom(8).hex()
    cache.write("uses", key, b"")
    is_writable = cache.read("uses", key) is not None
    with suppress(ValueError, RuntimeError):  # it is elsewhere, or there is no home
        folder = "~" / folder.relative_to(Path.home())
    return CacheState(str(folder), used, cache.limit, is_writable)


def _check(device: str) -> Check:
    try:
        wrong = _in_a_child("wrong_kernels", device)
    except Error as error:
        return Check(device, str(error))
    return Check(device, f"wrong answers from {', '.join(wrong)}" if wrong else None)


def _in_a_child(function: str, *arguments: str) -> Any:
    with Child(__name__, name="the test", error=RunError) as child:
        return child.call(function, *arguments, timeout=_CHECK_SECONDS)


def describe_gpu() -> tuple[str, str]:
    """The name of the device, and its description."""
    from tensorglass.engine.devices import architecture_here
    from tensorglass.runtime.gpu.device import GpuDevice

    name = "rocm" if architecture_here("rocm") else "cuda"
    return name, GpuDevice(name, "default").description


def wrong_kernels(device: str) -> list[str]:
    """Unlike opening a device, this remembers nothing and falls back on nothing."""
    from tensorglass.engine import known_answers
    from tensorglass.runtime.cpu import CpuDevice
    from tensorglass.runtime.device import Platform
    from tensorglass.runtime.gpu.device import GpuDevice

    if device != "cpu":
        return known_answers.wrong_kernels(GpuDevice(device, "default"))
    cpu = CpuDevice(Platform(host.this_cpu(), host.default_threads()))
    return known_answers.wrong_kernels(cpu) + ["a matmul on all threads"] * (not known_answers.shares_work(cpu))
