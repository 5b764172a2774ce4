"""Reads the files under /proc and /sys. One that is missing, as on another system, reads as empty."""

from __future__ import annotations

from contextlib import suppress

ROOT = ""
"""It goes before every path, so that tests can supply the files."""


def read(path: str, most: int = -1) -> str:
    with suppress(OSError), open(ROOT + path, errors="replace") as file:
        return file.read(most).strip()
    return ""


def counters(path: str) -> dict[str, int]:
    """From a file in which each line has a name and then a number."""
    rows = map(str.split, read(path).splitlines())
    return {row[0]: int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}
