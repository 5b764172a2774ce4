"""A finished ExecuTorch program. It runs in a child process, where a crash of the native runtime is only a finding."""

from __future__ import annotations

import io
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tensorglass.children import Child, last_line
from tensorglass.errors import RunError
from tensorglass.ir.dtypes import Array
from tensorglass.observe.fx import FxSnapshot, WeightCopies
from tensorglass.observe.snapshot import Inputs

WORKER = "tensorglass.observe.pte_worker:PteRunner"


class PteSnapshot(FxSnapshot):
    engine = "ExecuTorch's runtime"
    is_traceable = False

    def __init__(self, manager: Any, method: str, weights: WeightCopies) -> None:
        program = manager.exported_program(method)
        super().__init__(program, weights)
        manager.write_to_file(file := io.BytesIO())
        self._program, self._method = file.getvalue(), method
        self._data = [bytes(cord) for cord in (getattr(manager, "_tensor_data", None) or {}).values()]
        self._has_state = bool(program.graph_signature.buffers_to_mutate)
        self._written_inputs = len(program.graph_signature.user_inputs_to_mutate)
        self.file_bytes = len(self._program) + sum(map(len, self._data))
        self._child: Child | None = None
        self._resources = ExitStack()

    def run(self, inputs: Inputs) -> list[Array]:
        child = self._child = self._child or self._start()
        reply = child.call("run", self.arguments(inputs), self._has_state)
        if isinstance(reply, str):
            words = last_line(child.log())
            raise RunError(f"{self.engine} failed: {reply}" + (words and f"; its last message: {words}"))
        return [reply[self._written_inputs + place] for place in self.output_places]

    def close(self) -> None:
        self._child = None
        self._resources.close()

    def _start(self) -> Child:
        if len(self._data) > 1:
            raise RunError("its weights are in several .ptd files, and ExecuTorch's Python runtime loads only one")
        keep = self._resources.enter_context
        folder = Path(keep(tempfile.TemporaryDirectory(prefix="tensorglass-")))
        files = dict(zip([folder / "model.pte", folder / "model.ptd"], [self._program, *self._data], strict=False))
        for path, content in files.items():
            path.write_bytes(content)
        return keep(Child(WORKER, self._method, *map(str, files), name=self.engine, error=RunError))
