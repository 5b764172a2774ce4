"""Child processes of our own, in which other people's native code may crash or hang without harm."""

from __future__ import annotations

import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

_LONGEST_MESSAGE = 400


def python_command(module: str, *arguments: str) -> list[str]:
    return [sys.executable, "-P", "-m", module, *arguments]


def child_environment() -> dict[str, str]:
    """In it a child imports what this process does, whatever its working folder."""
    search_path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path if entry)
    return {**os.environ, "PYTHONPATH": search_path, "ORT_DISABLE_TELEMETRY": "1"}


def one_line(text: str) -> str:
    """A library's message, without its colours and short enough to quote."""
    plain = " ".join(re.sub(r"\x1b\[[\d;]*m", "", text).split())
    return "".join(filter(str.isprintable, plain))[:_LONGEST_MESSAGE]


def last_line(log: str) -> str:
    return one_line(log.strip().rpartition("\n")[2])


def describe_crash(status: int, log: str) -> str:
    """A clause that follows the name of what crashed."""
    cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return ": ".join(filter(None, [f"crashed ({cause})", last_line(log)]))


class Child:
    """A module that answers pickled requests, with `parent_channel`, until its input closes."""

    def __init__(
        self, command: Sequence[str], variables: Mapping[str, str] | None = None, process_group: int | None = None
    ) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (closed with the process)
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**child_environment(), **(variables or {})},
            process_group=process_group,
        )

    def send(self, request: object) -> None:
        assert self.process.stdin is not None
        with suppress(BrokenPipeError):  # the missing reply will tell
            pickle.dump(request, self.process.stdin)
            self.process.stdin.flush()

    def receive(self) -> Any:
        """If it has died, raises a `ChildProcessError` whose text is from `describe_crash`."""
        assert self.process.stdout is not None
        try:
            return pickle.load(self.process.stdout)
        except (EOFError, pickle.UnpicklingError):
            raise ChildProcessError(describe_crash(self.process.wait(), self.log())) from None

    def log(self) -> str:
        """All that it has printed."""
        self._log.seek(0)
        return self._log.read().decode(errors="replace")

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        for stream in (self.process.stdin, self.process.stdout, self._log):
            assert stream is not None
            with suppress(OSError):
                stream.close()


@contextmanager
def parent_channel() -> Iterator[tuple[Iterator[Any], Callable[[object], None]]]:
    """The other end of a `Child`: its requests, and the function that sends a reply."""

    def requests() -> Iterator[Any]:
        with suppress(EOFError):
            while True:
                yield pickle.load(sys.stdin.buffer)

    def reply(message: object) -> None:
        replies.write(pickle.dumps(message))  # whole or not at all
        replies.flush()

    with os.fdopen(os.dup(1), "wb") as replies:
        os.dup2(2, 1)  # whatever a library prints must not end up among the replies
        yield requests(), reply
