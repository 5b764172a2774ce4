"""Runs a script as `python SCRIPT.py` would, in this process."""

from __future__ import annotations

import os
import runpy
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

FAILED, INTERRUPTED = 1, 130


def run_script(script: str, args: Sequence[str]) -> BaseException | None:
    """Returns the exception that stopped the script, if any, after printing it as Python would."""
    with _as_main(script, args):
        try:
            runpy.run_path(script, run_name="__main__")
        except SystemExit as error:
            if not isinstance(error.code, int | None):
                print(error.code, file=sys.stderr)
            return error
        except BaseException as error:
            frames = error.__traceback__
            while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
                frames = frames.tb_next
            traceback.print_exception(error.with_traceback(frames))
            return error
    return None


def status_of(stop: BaseException | None) -> int:
    """The status with which Python would exit."""
    if isinstance(stop, SystemExit):
        return int(stop.code or 0) if isinstance(stop.code, int | None) else FAILED
    return 0 if stop is None else INTERRUPTED if isinstance(stop, KeyboardInterrupt) else FAILED


def describe(stop: BaseException | None) -> str:
    """How the script ended, in words that follow its name. They are empty if all went well."""
    if stop is None or not status_of(stop):
        return ""
    if isinstance(stop, KeyboardInterrupt):
        return "was interrupted"
    if isinstance(stop, SystemExit):
        return f"exited with status {status_of(stop)}" + ("" if isinstance(stop.code, int) else f": {stop.code}")
    first_line = traceback.format_exception_only(stop)[-1 if isinstance(stop, SyntaxError) else 0].partition("\n")[0]
    return f"failed with {first_line[:300]}"


@contextmanager
def _as_main(script: str, args: Sequence[str]) -> Iterator[None]:
    argv, path, folder, streams = sys.argv, sys.path, os.getcwd(), (sys.stdout, sys.stderr)
    sys.argv, sys.path = [script, *args], [os.path.dirname(os.path.realpath(script)), *path]
    try:
        yield
    finally:
        with suppress(OSError, ValueError, AttributeError):
            sys.stdout.flush()
        sys.argv, sys.path, (sys.stdout, sys.stderr) = argv, path, streams
        with suppress(OSError):
            os.chdir(folder)
