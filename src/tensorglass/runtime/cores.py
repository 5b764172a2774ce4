"""How many threads to use when the user does not say: one for each physical performance core.

Kernels keep a core's vector units busy, so a second hardware thread would only share them and the cache. And every
kernel would wait for its last tile on an efficiency core. `backends.cpu.aot.cores` writes the same count into object
files, from the names here.
"""

from __future__ import annotations

import os
import re
import sys

from tensorglass.runtime import host
from tensorglass.runtime.system_files import read

SIBLINGS = "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list"
CAPACITY = "/sys/devices/system/cpu/cpu%d/cpu_capacity"
FULL_CAPACITY = 1024
INTEL_EFFICIENCY_CORES = "/sys/devices/cpu_atom/cpus"
"""Linux may not give these a lower capacity, so each counts for half of what it is given."""
LEAST_PERCENT = 60
"""Of the fastest core's capacity. Arm's middle cores have more, and its little ones less."""
DARWIN_COUNTS = ("hw.perflevel0.physicalcpu", "hw.physicalcpu")
"""The first of these that exists."""


def default_threads() -> int:
    """Only cores that the process may use count, and no more of them than its control group's quota."""
    available = host.available_cores()
    if sys.platform == "darwin":
        return min(available, next(filter(None, map(host.sysctl, DARWIN_COUNTS)), available))
    if not hasattr(os, "sched_getaffinity"):
        return available
    cores = {min(_listed(SIBLINGS % cpu), default=cpu) for cpu in os.sched_getaffinity(0)}
    efficient = _listed(INTEL_EFFICIENCY_CORES)
    speeds = [max(_listed(CAPACITY % core), default=FULL_CAPACITY) // (1 + (core in efficient)) for core in cores]
    least = LEAST_PERCENT * max(speeds)
    return min(available, sum(100 * speed >= least for speed in speeds))


def _listed(path: str) -> set[int]:
    """The numbers in a file such as `0-3,8`."""
    ranges = re.findall(r"([0-9]+)(?:-([0-9]+))?", read(path))
    return {number for first, last in ranges for number in range(int(first), int(last or first) + 1)}
