"""Reads the tables of an untrusted flatbuffer. The flatbuffers package checks no offset and no length."""

from __future__ import annotations

import functools
import struct
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from tensorglass.errors import ModelError
from tensorglass.ir.dtypes import Array

_MOST_SHARING = 8
"""Many offsets may lead to one table, so a small file could otherwise describe a vast model."""


class Flatbuffer:
    def __init__(self, content: Array) -> None:
        self._content, self._memory = content, content.data
        self.size, self._bytes_left = content.size, _MOST_SHARING * content.size

    def root(self) -> Table:
        return Table(self, self.follow(0))

    def span(self, start: int, size: int) -> Array:
        self._require_inside(start, size)
        return self._content[start : start + size]

    def number(self, code: str, position: int) -> Any:
        self._require_inside(position, struct.calcsize(code))
        return struct.unpack_from(f"<{code}", self._memory, position)[0]

    def follow(self, position: int) -> int:
        self._spend(4)
        return position + int(self.number("I", position))

    def field(self, kind: str, position: int) -> Any:
        if len(kind) == 1:
            return self.number(kind, position)
        target = self.follow(position)
        if kind == "table":
            return Table(self, target)
        count, start = self.number("I", target), target + 4
        if kind == "bytes":
            return self.span(start, count)
        code = {"text": "B", "tables": "I"}.get(kind, kind[1])
        items = self.span(start, count * struct.calcsize(code))
        self._spend(items.size)
        if kind == "text":
            return items.tobytes().decode(errors="replace").replace("\0", "\ufffd")  # names of ours use that
        if kind == "tables":
            return tuple(Table(self, self.follow(start + 4 * index)) for index in range(count))
        return tuple(items.view(f"<{code}").tolist())

    def _require_inside(self, start: int, size: int) -> None:
        if start < 0 or start + size > self.size:
            raise ModelError("it is truncated or damaged: an offset leads outside the file; download it again")

    def _spend(self, size: int) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise ModelError("it is damaged: its tables add up to many times the size of the file")


class Table(NamedTuple):
    buffer: Flatbuffer
    position: int


def fields(table: Table | None, layout: str) -> SimpleNamespace:
    """The fields of a table, or else their defaults.

    `layout` lists them in the schema's order, each as `name:kind` or `name:kind=default`, or as `-` to pass over one.
    A kind is a code of `struct`, such a code in brackets for a vector, `text`, `bytes`, `table` or `tables`.
    """
    declared = _parse(layout)
    found = SimpleNamespace(**{name: default for _, name, _, default in declared})
    if table is not None:
        buffer, position = table
        offsets = position - buffer.number("i", position)
        end = buffer.number("H", offsets)
        for place, name, kind, _ in declared:
            if place < end and (offset := buffer.number("H", offsets + place)):
                setattr(found, name, buffer.field(kind, position + offset))
    return found


@functools.cache
def _parse(layout: str) -> list[tuple[int, str, str, Any]]:
    """For each field, its place in the list of offsets, its name, its kind and its default."""
    declared = []
    for index, entry in enumerate(layout.split()):
        if entry != "-":
            name, kind, *given = entry.replace("=", ":").split(":")
            empty = {"text": "", "table": None, "bytes": np.zeros(0, np.uint8)}.get(kind, 0 if len(kind) == 1 else ())
            declared.append((4 + 2 * index, name, kind, int(given[0]) if given else empty))
    return declared
