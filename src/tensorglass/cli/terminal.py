"""Standard output, standard error and the exit status."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import click

from tensorglass.cli.text import printable
from tensorglass.systems import system

if TYPE_CHECKING:
    import rich.progress

CHECK_FAILED, BAD_INPUT, INTERRUPTED, PIPE_CLOSED = 1, 2, 130, 141
_QUIET_SECONDS = 0.3


def show(*blocks: str) -> None:
    """Print blocks of text with a blank line between them."""
    click.echo(_printable_lines("\n\n".join(filter(None, blocks))))


def warn(message: str) -> None:
    click.echo(_printable_lines(message), err=True)


def _printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def show_json(document: Any) -> None:
    click.echo(to_json(document))


def to_json(document: Any) -> str:
    """Strict JSON, in which a number that is not finite is null."""
    strict = json.loads(json.dumps(document), parse_constant=lambda _: None)
    return json.dumps(strict, indent=2)


def discard_output() -> None:
    """Points standard output at the null device, so that Python's flush at exit prints no second error."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def native_output_aside() -> Iterator[None]:
    """Sends what a vendor's library prints to standard error, since standard output is for our results."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        system.c_library.fflush(None)
        os.dup2(saved, 1)
        os.close(saved)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None] | None]:
    """A progress callback, if standard error is a terminal. Quick work shows no bar, and does not import rich."""
    if not sys.stderr.isatty():
        yield None
        return
    bar: rich.progress.Progress | None = None
    shown, due = "", time.monotonic() + _QUIET_SECONDS

    def update(phase: str, done: int, total: int) -> None:
        nonlocal bar, shown, due
        if time.monotonic() >= due or (bar and phase != shown):
            bar = bar or stack.enter_context(_bar())
            bar.update(bar.task_ids[0], description=printable(phase), completed=done, total=total, refresh=True)
            shown, due = phase, time.monotonic() + 0.1

    with ExitStack() as stack:
        yield update


def _bar() -> rich.progress.Progress:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    # No refreshing thread: it would take a core from a benchmark.
    bar = Progress(*columns, console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False)
    bar.add_task("")
    return bar
