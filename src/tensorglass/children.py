"""Child processes of our own, in which other people's native code may crash or hang without harm."""

from __future__ import annotations

import os
import pickle
import pkgutil
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Self

from tensorglass.errors import Error
from tensorglass.systems import system

STAND_IN_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "api", "stand_in")
"""While this is on the path, `import onnxruntime` gives tensorglass."""

_LONGEST_MESSAGE = 400


def child_environment() -> dict[str, str]:
    """An environment in which a child finds the same modules as this process, whatever its working folder.

    But its `onnxruntime` is the real one, or else a comparison with that would be with ourselves.
    """
    search_path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path if entry not in ("", STAND_IN_FOLDER))
    return {**os.environ, "PYTHONPATH": search_path, "ORT_DISABLE_TELEMETRY": "1"}


def one_line(text: str) -> str:
    """A library's message, without its colours and short enough to quote."""
    plain = " ".join(re.sub(r"\x1b\[[\d;]*m", "", text).split())
    return "".join(filter(str.isprintable, plain))[:_LONGEST_MESSAGE]


def last_line(log: str) -> str:
    return one_line(log.strip().rpartition("\n")[2])


class Child:
    """A process that runs the functions of a module, or the methods of one object, when they are called by name.

    `server` is "module", or "module:Class" for an instance made from `arguments`. Only the child imports it. An `Error`
    that a call raises is raised again here, and any other exception ends the child. Its end is reported as `error`,
    and a call that outlasts its time limit as `hang_error` or else `error`, in a message that starts with `name`.
    """

    def __init__(
        self,
        server: str,
        *arguments: str,
        name: str,
        error: type[Error],
        hang_error: type[Error] | None = None,
        variables: Mapping[str, str] | None = None,
        folder: str | None = None,
        process_group: int | None = None,
    ) -> None:
        self._name, self._error, self._hang_error = name, error, hang_error or error
        self._unanswered, self._is_overdue = 0, False
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (closed with the process)
        self.process = subprocess.Popen(
            # With -u the C library's output is unbuffered too, so the log is complete whenever a call returns.
            [sys.executable, "-P", "-u", "-m", __name__, server, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            cwd=folder,
            env={**child_environment(), "PYTHONIOENCODING": "utf-8", **(variables or {})},
            process_group=process_group,
        )

    def call(
        self,
        function: str,
        *arguments: object,
        timeout: float | None = None,
        progress: Callable[..., None] | None = None,
    ) -> Any:
        """`timeout` is in seconds. If `progress` is given, the function is passed a stand-in for it by that keyword."""
        assert self.process.stdin is not None and self.process.stdout is not None
        watchdog = threading.Timer(timeout or 0, self._give_up)
        if timeout is not None:
            watchdog.start()
        try:
            with suppress(OSError):  # the pipe is closed, and the missing reply will tell
                pickle.dump((function, arguments, progress is not None), self.process.stdin)
                self.process.stdin.flush()
            self._unanswered += 1
            while self._unanswered:  # an interrupted call leaves its reply behind
                kind, content = pickle.load(self.process.stdout)
                if kind != "progress":
                    self._unanswered -= 1
                elif progress:
                    progress(*content)
        except (EOFError, pickle.UnpicklingError):
            status = self.process.wait()
            if self._is_overdue:
                raise self._hang_error(f"{self._name} gave no answer in {timeout or 0:g} s") from None
            cause, words = system.describe_exit(status), last_line(self.log())
            raise self._error(f"{self._name} crashed ({cause})" + (words and f": {words}")) from None
        finally:
            watchdog.cancel()
        if kind == "error":
            error_class, message = content
            raise error_class.__new__(error_class, message)  # a subclass's own constructor may take other arguments
        return content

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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _give_up(self) -> None:
        self._is_overdue = True
        self.process.kill()


def _serve(name: str, *constructor_arguments: str) -> None:
    """The child's side. It answers calls until its input closes, as it does when the parent dies."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not end up among the replies

    def reply(kind: str, content: object) -> None:
        replies.write(pickle.dumps((kind, content)))  # whole or not at all
        replies.flush()

    server = pkgutil.resolve_name(name)
    if isinstance(server, type):
        server = server(*constructor_arguments)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, arguments, has_progress = pickle.load(sys.stdin.buffer)
        options = {"progress": lambda *step: reply("progress", step)} if has_progress else {}
        try:
            reply("result", getattr(server, function)(*arguments, **options))
        except Error as error:
            reply("error", (type(error), str(error)))


if __name__ == "__main__":
    _serve(*sys.argv[1:])
