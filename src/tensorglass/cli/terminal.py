"""Standard output, standard error and the exit status."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import click

from tensorglass.cli.text import printable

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
    """A vendor's library may print to standard output, which is for our results. That goes to standard error."""
    import ctypes

    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)
        os.dup2(saved, 1)
        os.close(saved)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None] | None]:
    """A progress callback, if standard error is a terminal. Quick work shows no bar, and does not import rich."""
    if not sys.stderr.isatty():
        yield None
        return
    quiet_until = time.monotonic() + _QUIET_SECONDS
    draw: Callable[[str, int, int], None] | None = None

    def update(phase: str, done: int, total: int) -> None:
        nonlocal draw
        if time.monotonic() >= quiet_until:
            draw = draw or stack.enter_context(_bar())
            draw(phase, done, total)

    with ExitStack() as stack:
        yield update


@contextmanager
def _bar() -> Iterator[Callable[[str, int, int], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    # No refreshing thread: it would take a core from a benchmark.
    bar = Progress(*columns, console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False)
    task, shown, drawn_at = bar.add_task(""), "", 0.0

    def draw(phase: str, done: int, total: int) -> None:
        nonlocal shown, drawn_at
        if phase != shown or time.monotonic() > drawn_at + 0.1:
            bar.update(task, description=printable(phase), completed=done, total=total, refresh=True)
            shown, drawn_at = phase, time.monotonic()

    with bar:
        yield draw
