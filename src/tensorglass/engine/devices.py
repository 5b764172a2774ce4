"""From the user's names for a device, its threads and its math to a `Device`, or to what to compile for."""

from __future__ import annotations

import numpy as np

from tensorglass.engine.self_check import trusted_cpu
from tensorglass.errors import InputError
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.cpu import CpuDevice
from tensorglass.runtime.device import Device, Platform
from tensorglass.runtime.host import available_cores

MAX_THREADS = 1024


def open_device(
    name: str = "cpu", threads: int | None = None, math: str = "default", cache: Cache | None = None
) -> Device:
    return CpuDevice(Platform(trusted_cpu(cache or Cache()), thread_count(threads), math))


def thread_count(threads: int | None) -> int:
    if threads is None:
        threads = available_cores()
    if not isinstance(threads, int | np.integer) or not 1 <= threads <= MAX_THREADS:
        raise InputError(f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}")
    return int(threads)
