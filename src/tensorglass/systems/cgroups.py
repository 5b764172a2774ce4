"""The limits that Linux's control groups, of version 1 or 2, put on this process's cores and memory.

A process is bound by its own group and by each one above it. `backends.cpu.aot.cgroups` writes the same search into
object files, from the tables here.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tensorglass.systems.system_files import counters, read

MEMBERSHIP = "/proc/self/cgroup"
"""It has a line `number:controllers:group` for each hierarchy, with commas between the controllers."""


class Setting(NamedTuple):
    """Where each group keeps one limit."""

    controller: str
    """It is empty for version 2, which has one hierarchy for all."""
    files: tuple[str, ...]
    """Together they hold an amount and perhaps a period to divide it by. "max" and -1 mean that there is no limit."""

    @property
    def mount(self) -> str:
        return f"/sys/fs/cgroup/{self.controller}"


CORES = Setting("", ("cpu.max",)), Setting("cpu", ("cpu.cfs_quota_us", "cpu.cfs_period_us"))
MEMORY = Setting("", ("memory.max",)), Setting("memory", ("memory.limit_in_bytes",))

_MEMORY_USAGE = ("memory.current", ""), ("memory.usage_in_bytes", "total_")
"""For each of `MEMORY`, the file of the bytes in use, and the prefix of the counters that include the groups below."""


def limited(amount: int, settings: Sequence[Setting]) -> int:
    """`amount`, or the lowest limit if that is less."""
    return min([amount, *(limit for setting in settings for _, limit in _limits(setting))])


def free_memory() -> Iterator[int]:
    """The bytes that are left in each group that has a limit. Cached files count as free."""
    for setting, (usage_file, prefix) in zip(MEMORY, _MEMORY_USAGE, strict=True):
        for folder, limit in _limits(setting):
            if limit < 2**62 and (usage := read(f"{folder}/{usage_file}")).isdigit():  # version 1's default is huge
                parts = counters(f"{folder}/memory.stat")
                yield limit - int(usage) + sum(parts.get(f"{prefix}{kind}_file", 0) for kind in ("active", "inactive"))


def _limits(setting: Setting) -> Iterator[tuple[str, int]]:
    """The folder of each group that has this limit, and the limit, rounded up."""
    rows = (line.split(":", 2) for line in read(MEMBERSHIP).splitlines())
    group = next((row[2] for row in rows if len(row) == 3 and setting.controller in row[1].split(",")), "")
    names = group.rstrip("/").split("/")
    for depth in range(len(names)):
        folder = setting.mount + "/".join(names[: depth + 1])
        words = [word for name in setting.files for word in read(f"{folder}/{name}").split()]
        if words and all(map(str.isdigit, words)):
            yield folder, -(-int(words[0]) // int(words[1] if words[1:] else 1))
