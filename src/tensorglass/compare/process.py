"""An engine in a child process, where its threads, libraries and crashes can't disturb another's."""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

from tensorglass.compare.engines import EngineCrashError, EngineHangError, Job, Progress
from tensorglass.ir.dtypes import Array

if TYPE_CHECKING:
    from tensorglass.runtime.program import KernelTime

_CAN_SUSPEND = hasattr(signal, "SIGSTOP")
_LONGEST_SPIN = 0.25


class EngineProcess:
    """Loads `job` in `engine`. Thread pools spin long after a run, so the process is suspended between requests.

    Every failure is raised as an `Error`: tensorglass's own as they are, and all others as an `EngineError`.
    """

    def __init__(self, engine: str, job: Job | None, progress: Progress | None = None) -> None:
        self.engine, self._progress = engine, progress
        self.timeout: float | None = None
        """In seconds, for each later request."""
        self._is_overdue = False
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (closed with the process)
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", "tensorglass.compare.worker", engine],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=_environment(job.threads if job else 1),
            # In a group of its own the child misses Ctrl-C, and the kernel ends it if we die while it is suspended.
            process_group=0 if _CAN_SUSPEND else None,
        )
        try:
            if job:
                self.load(job)
            else:
                self._ask("start")
        except BaseException:
            self.close()
            raise

    def load(self, job: Job) -> None:
        """In place of the one before."""
        loaded: tuple[str, int] = self._ask("load", job)
        self.version, self.threads = loaded

    def log(self) -> str:
        """All that the engine has printed."""
        self._log.seek(0)
        return self._log.read().decode(errors="replace")

    @property
    def pid(self) -> int:
        return self._child.pid

    def run(self) -> list[Array]:
        """The outputs of one inference, in the model's order."""
        return list(self._ask("run"))

    def time(self, seconds: float) -> float:
        """The median latency over about `seconds` of inferences."""
        return float(self._ask("time", seconds))

    def profile(self) -> list[KernelTime]:
        """Only tensorglass has this."""
        return list(self._ask("profile"))

    def close(self) -> None:
        self._child.kill()
        self._child.wait()
        for stream in (self._child.stdin, self._child.stdout, self._log):
            assert stream is not None
            with suppress(OSError):
                stream.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _ask(self, request: str, *arguments: object) -> Any:
        if self.timeout is None:
            return self._exchange(request, arguments)
        watchdog = threading.Timer(self.timeout, self._give_up)
        watchdog.start()
        try:
            return self._exchange(request, arguments)
        finally:
            watchdog.cancel()

    def _give_up(self) -> None:
        self._is_overdue = True
        self._child.kill()

    def _exchange(self, request: str, arguments: tuple[object, ...]) -> Any:
        if _CAN_SUSPEND:
            self._child.send_signal(signal.SIGCONT)
        assert self._child.stdin is not None
        with suppress(BrokenPipeError):  # the missing reply will tell
            pickle.dump((request, arguments), self._child.stdin)
            self._child.stdin.flush()
        while (reply := self._receive())[0] == "progress":
            if self._progress:
                self._progress(*reply[1])
        if _CAN_SUSPEND:
            self._child.send_signal(signal.SIGSTOP)
        else:
            time.sleep(_LONGEST_SPIN)
        kind, content = reply
        if kind == "error":
            error_class, message = content
            raise error_class.__new__(error_class, message)  # a subclass's own constructor may take other arguments
        return content

    def _receive(self) -> Any:
        assert self._child.stdout is not None
        try:
            return pickle.load(self._child.stdout)
        except (EOFError, pickle.UnpicklingError):
            status = self._child.wait()
        if self._is_overdue:
            raise EngineHangError(f"{self.engine} gave no answer in {self.timeout:g} s")
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        last_line = self.log().strip().rpartition("\n")[2][:300]
        raise EngineCrashError(f"{self.engine} crashed ({cause})" + (f": {last_line}" if last_line else ""))


def _environment(threads: int) -> dict[str, str]:
    return {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        "ORT_DISABLE_TELEMETRY": "1",
        "OMP_NUM_THREADS": str(threads),
        "OPENBLAS_NUM_THREADS": str(threads),
    }
