"""The child's side of `isolation.IsolatedCpu`. It imports only the runtime, so it starts quickly."""

from __future__ import annotations

from collections.abc import Sequence

from tensorglass.ir.dtypes import Array
from tensorglass.runtime import memory
from tensorglass.runtime.cpu import CpuExecutable
from tensorglass.runtime.program import Program


class ProgramHost:
    def load(self, program: bytes, weights: Array, threads: int) -> None:
        aligned = memory.allocate(weights.nbytes)
        aligned[:] = weights
        self._executable = CpuExecutable(Program.from_bytes(program), aligned, threads)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self._executable.run(inputs)
