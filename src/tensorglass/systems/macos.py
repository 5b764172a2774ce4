"""macOS. It compresses memory and grows its swap as needed, so it has no figure for what is free."""

from __future__ import annotations

import ctypes
from ctypes import c_size_t, c_void_p
from pathlib import Path

from tensorglass.systems.interface import address_of
from tensorglass.systems.posix import Posix

CORE_COUNTS = ("hw.perflevel0.physicalcpu", "hw.physicalcpu")
"""The first of these that exists. Level 0 is the fastest kind of core."""
YIELD = "swtch"
"""`sched_yield` is `swtch_pri(0)`, which drops the thread to the lowest priority until it next runs."""

_FEATURES = {"ASIMDDP": "DotProd", "asimdfhm": "FHM"}
"""Apple's cores do no more with i8mm or BF16 than without, so those are not asked for."""
_RENAME_SWAP = 2


class MacOS(Posix):
    name = "macos"

    def processor_name(self) -> str:
        return self._setting("machdep.cpu.brand_string").rstrip(b"\0").decode() or super().processor_name()

    def processor_features(self) -> set[str]:
        return {name for name, own in _FEATURES.items() if self._number(f"hw.optional.arm.FEAT_{own}")}

    def caches(self) -> tuple[int, int]:
        """The plain names describe Apple silicon's slow cores. Its fast ones share their second level."""
        prefix = "hw.perflevel0" if self._number("hw.perflevel0.l1dcachesize") else "hw"
        l1, l2, sharers = (self._number(f"{prefix}.{name}") for name in ("l1dcachesize", "l2cachesize", "cpusperl2"))
        return l1, l2 // (sharers or 1)

    def performance_cores(self) -> int:
        return next(filter(None, map(self._number, CORE_COUNTS)), self.available_cores())

    def make_executable(self, start: int, nbytes: int) -> None:
        super().make_executable(start, nbytes)
        self.c_library.sys_icache_invalidate(c_void_p(start), c_size_t(nbytes))

    def yield_function(self) -> int:
        return address_of(getattr(self.c_library, YIELD))

    def exchange(self, first: Path, second: Path) -> bool:
        return not self.c_library.renamex_np(bytes(first), bytes(second), _RENAME_SWAP)

    def _setting(self, name: str) -> bytes:
        """Empty if there is none of that name."""
        value, size = ctypes.create_string_buffer(256), c_size_t(256)
        failed = self.c_library.sysctlbyname(name.encode(), value, ctypes.pointer(size), None, c_size_t(0))
        return b"" if failed else value.raw[: size.value]

    def _number(self, name: str) -> int:
        return int.from_bytes(self._setting(name), "little")
