"""A finished ExecuTorch program. It runs in a child process, where a crash of the native runtime is only a finding."""

from __future__ import annotations

import io
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

from tensorglass.errors import RunError
from tensorglass.ir.dtypes import Array
from tensorglass.observe.scripts.fx import FxSnapshot, Weights
from tensorglass.observe.scripts.snapshot import Inputs

WORKER = "tensorglass.observe.scripts.pte_worker"


class PteSnapshot(FxSnapshot):
    engine = "ExecuTorch's runtime"
    is_traceable = False

    def __init__(self, manager: Any, method: str, weights: Weights) -> None:
        program = manager.exported_program(method)
        super().__init__(program, weights)
        manager.write_to_file(file := io.BytesIO())
        self._program, self._method = file.getvalue(), method
        self._data = [bytes(cord) for cord in (getattr(manager, "_tensor_data", None) or {}).values()]
        self._has_state = bool(program.graph_signature.buffers_to_mutate)
        self._written_inputs = len(program.graph_signature.user_inputs_to_mutate)
        self.file_bytes = len(self._program) + sum(map(len, self._data))
        self._child: subprocess.Popen[bytes] | None = None
        self._resources = ExitStack()

    def run(self, inputs: Inputs) -> list[Array]:
        child = self._child = self._child or self._start()
        assert child.stdin and child.stdout
        with suppress(BrokenPipeError):  # the missing reply will tell
            child.stdin.write(pickle.dumps((self.arguments(inputs), self._has_state)))
            child.stdin.flush()
        try:
            reply = pickle.load(child.stdout)
        except (EOFError, pickle.UnpicklingError):
            status = child.wait()
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise RunError(f"ExecuTorch's runtime crashed ({cause}){self._last_words()}") from None
        if isinstance(reply, str):
            raise RunError(f"ExecuTorch's runtime failed: {reply}{self._last_words()}")
        return [reply[self._written_inputs + place] for place in self.output_places]

    def close(self) -> None:
        self._child = None
        with suppress(BrokenPipeError):
            self._resources.close()

    def _start(self) -> subprocess.Popen[bytes]:
        if len(self._data) > 1:
            raise RunError("its weights are in several .ptd files, and ExecuTorch's Python runtime loads only one")
        keep = self._resources.enter_context
        folder = Path(keep(tempfile.TemporaryDirectory(prefix="tensorglass-")))
        files = dict(zip([folder / "model.pte", folder / "model.ptd"], [self._program, *self._data], strict=False))
        for path, content in files.items():
            path.write_bytes(content)
        self._log: IO[bytes] = keep((folder / "log").open("a+b"))
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", WORKER, self._method, *map(str, files)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )
        keep(child)
        self._resources.callback(child.kill)
        return child

    def _last_words(self) -> str:
        self._log.seek(0)
        line = self._log.read().decode(errors="replace").strip().rpartition("\n")[2][:300]
        return f"; its last message: {line}" if line else ""
