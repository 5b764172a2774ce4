"""Linux. `backends.cpu.aot` writes the same count of cores into object files, from the names here."""

from __future__ import annotations

import ctypes
import mmap
import os
import re
from contextlib import suppress
from pathlib import Path

from tensorglass.systems import cgroups
from tensorglass.systems.posix import Posix
from tensorglass.systems.system_files import counters, read

SIBLINGS = "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list"
CAPACITY = "/sys/devices/system/cpu/cpu%d/cpu_capacity"
FULL_CAPACITY = 1024
INTEL_EFFICIENCY_CORES = "/sys/devices/cpu_atom/cpus"
"""Linux may not give these a lower capacity, so each counts for half of what it is given."""
LEAST_PERCENT = 60
"""Of the fastest core's capacity. Arm's middle cores have more, and its little ones less."""
AMX_REQUEST = (158, 0x1023, 18)
"""The system call `arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA)`. Without it, AMX's instructions fault."""

_FIRST_PROCESSOR_BYTES = 8192
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


class Linux(Posix):
    def processor_name(self) -> str:
        found = re.search(r"^model name\s*: (.+)", read("/proc/cpuinfo", _FIRST_PROCESSOR_BYTES), re.MULTILINE)
        return found[1] if found else super().processor_name()

    def processor_features(self) -> set[str]:
        return set(filter(str.islower, read("/proc/cpuinfo", _FIRST_PROCESSOR_BYTES).split()))

    def may_use_amx(self) -> bool:
        """Linux refuses if some thread's stack for signals has no room for the registers."""
        return not self.c_library.syscall(*map(ctypes.c_long, AMX_REQUEST))

    def caches(self) -> tuple[int, int]:
        caches = {}
        for index in range(4):
            folder = f"/sys/devices/system/cpu/cpu0/cache/index{index}"
            size = read(f"{folder}/size")
            if size[:-1].isdigit() and size[-1] == "K" and read(f"{folder}/type") != "Instruction":
                caches[read(f"{folder}/level")] = int(size[:-1]) << 10
        return caches.get("1", 0), caches.get("2", 0)

    def available_cores(self) -> int:
        """Those in its affinity mask, but no more than its control group's quota."""
        return max(cgroups.limited(len(os.sched_getaffinity(0)), cgroups.CORES), 1)

    def performance_cores(self) -> int:
        cores = {min(_listed(SIBLINGS % cpu), default=cpu) for cpu in os.sched_getaffinity(0)}
        efficient = _listed(INTEL_EFFICIENCY_CORES)
        speeds = [max(_listed(CAPACITY % core), default=FULL_CAPACITY) // (1 + (core in efficient)) for core in cores]
        least = LEAST_PERCENT * max(speeds)
        return sum(100 * speed >= least for speed in speeds)

    def waits_for_cores(self) -> dict[str, float]:
        tallies = {path.parent.name: read(str(path)).split() for path in Path("/proc/self/task").glob("*/schedstat")}
        return {thread: int(fields[1]) / 1e9 for thread, fields in tallies.items() if fields}

    def memory_limit(self) -> int:
        return cgroups.limited(super().memory_limit(), cgroups.MEMORY)

    def free_memory(self) -> int | None:
        amounts = list(cgroups.free_memory())
        if "MemAvailable:" in (memory := counters("/proc/meminfo")):
            amounts.append(memory["MemAvailable:"] + memory.get("SwapFree:", 0) << 10)
        return min(amounts, default=None)

    def prefer_huge_pages(self, mapping: mmap.mmap | memoryview) -> None:
        with suppress(AttributeError, OSError):  # Python or the kernel may be built without them
            mapping.madvise(mmap.MADV_HUGEPAGE)  # type: ignore[union-attr]

    def exchange(self, first: Path, second: Path) -> bool:
        rename = getattr(self.c_library, "renameat2", None)  # musl has none
        return rename is not None and not rename(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE)


def _listed(path: str) -> set[int]:
    """The numbers in a file such as `0-3,8`."""
    ranges = re.findall(r"([0-9]+)(?:-([0-9]+))?", read(path))
    return {number for first, last in ranges for number in range(int(first), int(last or first) + 1)}
