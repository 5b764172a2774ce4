"""A CPU whose native code runs in a child process, so that a crash of one of our own kernels is only a finding.

The model is compiled here as usual, with all its variants and fallbacks. Only its programs go to the child.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorglass.children import Child
from tensorglass.compare.engines import EngineCrashError, EngineHangError
from tensorglass.ir.dtypes import Array
from tensorglass.runtime.cpu import CpuDevice
from tensorglass.runtime.device import Platform
from tensorglass.runtime.executable import Executable, Frame
from tensorglass.runtime.program import Program


class IsolatedCpu(CpuDevice):
    """The child holds one program at a time, and is replaced if it dies."""

    _child: Child
    _held: Executable | None

    def __init__(self, platform: Platform, timeout: float) -> None:
        super().__init__(platform)
        self._timeout = timeout
        self._start()

    def load(self, program: Program, weights: Array) -> Executable:
        return _Remote(program, weights, self)

    def run(self, executable: Executable, inputs: Sequence[Array]) -> list[Array]:
        if self._child.process.returncode is not None:
            self.close()
            self._start()
        if self._held is not executable:
            self._held = None
            self._child.call("load", executable.program.to_bytes(), executable.weights, self.platform.threads)
            self._held = executable
        return list(self._child.call("run", inputs, timeout=self._timeout))

    def close(self) -> None:
        self._child.close()

    def _start(self) -> None:
        self._held = None
        server = "tensorglass.verification.program_host:ProgramHost"
        self._child = Child(server, name="tensorglass", error=EngineCrashError, hang_error=EngineHangError)


class _Remote(Executable):
    def __init__(self, program: Program, weights: Array, device: IsolatedCpu) -> None:
        super().__init__(program, weights)
        self._device = device

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        return self._device.run(self, inputs)

    def _new_frame(self) -> Frame:
        raise NotImplementedError("its frames are in the child")
