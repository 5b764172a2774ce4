"""Calls functions in a child process, so that a crash, a hang or runaway memory costs one call and names it."""

import faulthandler
import mmap
import multiprocessing
import os
import signal
import tempfile
import time
import traceback
from contextlib import suppress
from pathlib import Path

_POLL_SECONDS = 0.05
_STALL_FACTOR = 20
"""The limit is on processor time, which a busy machine does not stretch. A deadlock uses none, and gets this long."""
_HAS_TIMER = hasattr(signal, "SIGPROF")
"""Windows has none for processor time, so there only the longer limit holds."""


class ChildError(Exception):
    """`kind` is exception, crash, hang or memory."""

    def __init__(self, kind, report):
        super().__init__(f"{kind}: {report}")
        self.kind = kind


class Supervisor:
    """One child serves every call, until a call ends it."""

    def __init__(self, cpu_seconds=120, resident_bytes=2 << 30):
        self._cpu_seconds, self._resident_bytes = cpu_seconds, resident_bytes
        self._child = None

    def __enter__(self):
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        return self

    def __exit__(self, *_):
        if self._child:
            self._child.kill()
            self._reap()
        self._folder.cleanup()

    def call(self, function, *arguments):
        if not self._child:
            self._start()
        self._pipe.send((function, arguments))
        overrun = self._watch()
        if not overrun:
            with suppress(EOFError, ConnectionError):
                result, report = self._pipe.recv()
                if report:
                    raise ChildError("exception", report)
                return result
        code = self._reap()
        kind = overrun or ("hang" if _HAS_TIMER and code == -signal.SIGPROF else "crash")
        cause = signal.Signals(-code).name if code < 0 else f"exit status {code}"
        raise ChildError(kind, f"{cause}\n{self._log.read_text(errors='replace')}")

    def _start(self):
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._child = context.Process(target=_serve, args=(theirs, self._log, self._cpu_seconds))
        self._child.start()
        theirs.close()

    def _watch(self):
        """Waits for an answer or a death. If it has to stop the child, it says why."""
        deadline = time.monotonic() + _STALL_FACTOR * self._cpu_seconds
        while not self._pipe.poll(_POLL_SECONDS):
            is_late = time.monotonic() > deadline
            if is_late or _resident_bytes(self._child.pid) > self._resident_bytes:
                os.kill(self._child.pid, signal.SIGPROF if _HAS_TIMER else signal.SIGTERM)
                return "hang" if is_late else "memory"
        return None

    def _reap(self):
        child, self._child = self._child, None
        child.join()
        self._pipe.close()
        return child.exitcode


def _resident_bytes(pid):
    with suppress(OSError):
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * mmap.PAGESIZE
    return 0


def _limit_time(seconds):
    if _HAS_TIMER:
        signal.setitimer(signal.ITIMER_PROF, seconds)


def _serve(pipe, log_path, cpu_seconds):
    with open(log_path, "w") as log:
        faulthandler.enable(log)
        if _HAS_TIMER:
            faulthandler.register(signal.SIGPROF, log, chain=True)  # prints the stack, and then dies of the signal
        while True:
            function, arguments = pipe.recv()
            _limit_time(cpu_seconds)
            try:
                answer = function(*arguments), None
            except Exception:
                answer = None, traceback.format_exc()
            _limit_time(0)
            pipe.send(answer)
