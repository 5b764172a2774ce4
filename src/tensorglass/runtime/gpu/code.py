"""A GPU kernel as it is stored, and the loading of its source."""

from __future__ import annotations

import hashlib
import itertools
import json
import linecache
from typing import Any, NamedTuple

from tensorglass.runtime.program import Program

VECTOR_BYTES = 16
"""The widest load. The parameters that a kernel lists as `ALIGNED` are multiples of this."""
TABLE = "table"
"""A kernel whose one parameter has this name reads its arguments from there, so a graph need not hold their values."""


class KernelCode(NamedTuple):
    """The emulated GPU needs only the source, and a card needs only the rest."""

    source: str
    entry: str = ""
    threads: int = 0
    shared_bytes: int = 0
    parameters: int = 0
    """Triton adds some of its own after ours, which these kernels never read."""
    registers: int = 0
    stack_bytes: int = 0
    """Of one thread. What is on its stack was spilled, or belongs to a function of libdevice."""
    binary: bytes = b""

    @property
    def arguments(self) -> int:
        return int(self.source.rpartition("\nARGUMENTS = ")[2])

    @property
    def reads_table(self) -> bool:
        return f"_kernel({TABLE}):\n" in self.source

    @property
    def can_fault(self) -> bool:
        return "lib.report_bad_index(" in self.source

    def to_bytes(self) -> bytes:
        return json.dumps(self[:-1]).encode() + b"\n" + self.binary

    @staticmethod
    def from_bytes(stored: bytes) -> KernelCode:
        header, _, binary = stored.partition(b"\n")
        return KernelCode(*json.loads(header))._replace(binary=binary)


def kernels_of(program: Program) -> list[KernelCode]:
    """A launch names its kernel by its position among these."""
    spans = itertools.pairwise([0, *program.symbols["kernel_ends"]])
    return [KernelCode.from_bytes(program.code[start:end]) for start, end in spans]


def import_source(source: str) -> dict[str, Any]:
    """The globals of a kernel's module. This imports Triton, so only child processes do it."""
    name = f"kernel_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name  # Triton reads the text again
    namespace: dict[str, Any] = {"__name__": name}
    exec(compile(source, name, "exec"), namespace)
    return namespace
