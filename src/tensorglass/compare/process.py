"""An engine in a child process, where its threads, libraries and crashes can't disturb another's."""

from __future__ import annotations

import signal
import time
from typing import Any

from tensorglass.children import Child
from tensorglass.compare.engines import EngineCrashError, EngineHangError, Job
from tensorglass.compare.timing import TimedKernels
from tensorglass.ir.dtypes import Array
from tensorglass.progress import Progress, silent

_CAN_SUSPEND = hasattr(signal, "SIGSTOP")
_LONGEST_SPIN = 0.25


class EngineProcess(Child):
    """Runs jobs in `engine`. Thread pools spin long after a run, so the process is suspended between requests.

    Every failure is raised as an `Error`: tensorglass's own as they are, and all others as an `EngineError`.
    """

    def __init__(self, engine: str, threads: int = 1, progress: Progress = silent) -> None:
        self.engine, self._progress = engine, progress
        self.timeout: float | None = None
        """In seconds, for each later request."""
        super().__init__(
            "tensorglass.compare.worker:EngineWorker",
            engine,
            name=engine,
            error=EngineCrashError,
            hang_error=EngineHangError,
            variables=dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads)),
            # In a group of its own the child misses Ctrl-C, and the kernel ends it if we die while it is suspended.
            process_group=0 if _CAN_SUSPEND else None,
        )

    def wait_for_start(self) -> None:
        self._ask("start")

    def load(self, job: Job) -> None:
        """The job replaces the one that was loaded before."""
        loaded: tuple[str, int, str, str] = self._ask("load", job)
        self.version, self.threads, self.device, self.math = loaded

    def run(self) -> list[Array]:
        """The outputs of one inference, in the model's order."""
        return list(self._ask("run"))

    def time(self, seconds: float) -> float:
        """The median latency over about `seconds` of inferences."""
        return float(self._ask("time", seconds))

    def profile(self) -> TimedKernels:
        """Only tensorglass has this."""
        return TimedKernels(*self._ask("profile"))

    def _ask(self, request: str, *arguments: object) -> Any:
        if _CAN_SUSPEND:
            self.process.send_signal(signal.SIGCONT)
        try:
            return self.call("answer", request, *arguments, timeout=self.timeout, progress=self._progress)
        finally:
            if _CAN_SUSPEND:
                self.process.send_signal(signal.SIGSTOP)
            else:
                time.sleep(_LONGEST_SPIN)
