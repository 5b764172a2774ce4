"""An object file's constant data. It holds no address, so nothing in it is relocated when a program starts."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Mapping

_ESCAPED = [f"\\{byte:02X}" for byte in range(256)]


class Tables:
    def __init__(self, symbol: str) -> None:
        self.symbol = symbol
        self._content = bytearray()
        self._known: dict[bytes, int] = {}
        self._functions: dict[int, str] = {}

    def add(self, content: bytes, functions: Mapping[int, str] | None = None) -> int:
        """Returns its offset. The linker writes the offset of each of `functions` as an int32 at its place."""
        if functions or content not in self._known:
            self._content += bytes(-len(self._content) % 8)
            self._known[content] = start = len(self._content)
            self._content += content
            self._functions |= {start + at: name for at, name in (functions or {}).items()}
        return self._known[content]

    def text(self, text: str) -> int:
        printable = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
        return self.add(printable.encode() + b"\0")

    def words(self, words: Iterable[int]) -> int:
        return self.add(b"".join(struct.pack("<q", word) for word in words))

    def address(self) -> str:
        return f"ptrtoint (ptr @{self.symbol} to i64)"

    def source(self) -> str:
        parts, position = [], 0
        for at, name in sorted(self._functions.items()):
            distance = f"sub (i64 ptrtoint (ptr @{name} to i64), i64 {self.address()})"
            parts += [self._bytes(position, at), ("i32", f"trunc (i64 {distance} to i32)")]
            position = at + 4
        parts.append(self._bytes(position, len(self._content)))
        types, values = ", ".join(type for type, _ in parts), ", ".join(map(" ".join, parts))
        return f"@{self.symbol} = internal constant <{{{types}}}> <{{{values}}}>, align 8"

    def _bytes(self, start: int, stop: int) -> tuple[str, str]:
        return f"[{stop - start} x i8]", f'c"{"".join(_ESCAPED[byte] for byte in self._content[start:stop])}"'
