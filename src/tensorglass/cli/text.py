"""Tables and numbers as plain text. Nothing in a cell can act as an escape code or as markup."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

_MARKDOWN_SPECIAL = re.compile(r"[\\`*|<>\[\]&~$]|(?<![^\W_])_|_(?![^\W_])")


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A heading that starts with ">" makes its column right-aligned."""
    lines = _aligned(header, [[printable(str(cell)) for cell in row] for row in rows])
    return "\n".join("  ".join(line).rstrip() for line in lines)


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    escaped = [[_MARKDOWN_SPECIAL.sub(r"\\\g<0>", printable(str(cell))) for cell in row] for row in rows]
    top, *body = _aligned(header, escaped)
    rule = [
        "-" * (len(cell) - 1) + (":" if name.startswith(">") else "-") for name, cell in zip(header, top, strict=True)
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in (top, rule, *body))


def _aligned(header: Sequence[str], rows: list[list[str]]) -> list[list[str]]:
    lines = [[name.removeprefix(">") for name in header], *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    pads = [str.rjust if name.startswith(">") else str.ljust for name in header]
    return [[pad(cell, width) for pad, cell, width in zip(pads, line, widths, strict=True)] for line in lines]


def figure(value: float) -> str:
    """At least three significant digits, and no exponent for a large number."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def milliseconds(seconds: float) -> str:
    return figure(seconds * 1e3)


def quantity(value: int | str, unit: str) -> str:
    """With a decimal prefix. A symbolic amount is given as it is."""
    if isinstance(value, int):
        for scale, prefix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
            if value >= scale:
                return f"{figure(value / scale)} {prefix}{unit}"
    return f"{value} {unit}".rstrip()


def listing(items: Sequence[str], most: int = 6) -> str:
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(map(printable, items[:most])) + rest


def seeded_note(shapes: Iterable[tuple[str, Sequence[int]]]) -> str:
    return f"seeded values stand in for {listing([f'{name} {list(shape)}' for name, shape in shapes])}"
