"""An engine in a child process, where its threads, libraries and crashes can't disturb another's."""

from __future__ import annotations

import signal
import threading
import time
from typing import TYPE_CHECKING, Any, Self

from tensorglass.children import Child, python_command
from tensorglass.compare.engines import EngineCrashError, EngineHangError, Job
from tensorglass.ir.dtypes import Array
from tensorglass.progress import Progress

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
        threads = str(job.threads if job else 1)
        self._child = Child(
            python_command("tensorglass.compare.worker", engine),
            {"OMP_NUM_THREADS": threads, "OPENBLAS_NUM_THREADS": threads},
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
        loaded: tuple[str, int, str, str] = self._ask("load", job)
        self.version, self.threads, self.device, self.math = loaded

    def log(self) -> str:
        """All that the engine has printed."""
        return self._child.log()

    @property
    def pid(self) -> int:
        return self._child.process.pid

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
        self._child.close()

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
        self._child.process.kill()

    def _exchange(self, request: str, arguments: tuple[object, ...]) -> Any:
        if _CAN_SUSPEND:
            self._child.process.send_signal(signal.SIGCONT)
        self._child.send((request, arguments))
        while (reply := self._receive())[0] == "progress":
            if self._progress:
                self._progress(*reply[1])
        if _CAN_SUSPEND:
            self._child.process.send_signal(signal.SIGSTOP)
        else:
            time.sleep(_LONGEST_SPIN)
        kind, content = reply
        if kind == "error":
            error_class, message = content
            raise error_class.__new__(error_class, message)  # a subclass's own constructor may take other arguments
        return content

    def _receive(self) -> Any:
        try:
            return self._child.receive()
        except ChildProcessError as crash:
            if self._is_overdue:
                raise EngineHangError(f"{self.engine} gave no answer in {self.timeout:g} s") from None
            raise EngineCrashError(f"{self.engine} {crash}") from None
