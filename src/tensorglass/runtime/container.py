"""The bytes of a .tglass file: aligned sections and a JSON index, under checksums. docs/deploy.md has the layout."""

from __future__ import annotations

import hashlib
import json
import mmap
import os
import struct
import threading
import time
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from tensorglass.errors import ModelError
from tensorglass.ir.dtypes import Array
from tensorglass.runtime import blocks, memory
from tensorglass.runtime.abi import ALIGNMENT
from tensorglass.runtime.cache import Cache, key_of
from tensorglass.systems import system

MAGIC, VERSION, SUFFIX = b"\x89TGLASS\n", 1, ".tglass"

Span: TypeAlias = Sequence[int]
"""A section's offset and length."""

_HEADER = struct.Struct("<8sI")
_TRAILER = struct.Struct("<QQ32s")
"""The index's span, and the SHA-256 of all up to its end. The hash identifies the file; faster CRCs check it."""
_CRC = struct.Struct("<I")
_BLOCK_BYTES = 4 << 20
_PAGE_BYTES = 16 << 10
_SETTLED_NANOSECONDS = 2_000_000_000
"""File times move in ticks, which are this long on some file systems."""
_DAMAGED = "it is truncated or damaged; copy it again, or save it again"


class Writer:
    """Writes a container from start to end. It never seeks, and keeps no section in memory."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._position = file, 0
        self._hash = hashlib.sha256()
        self._checksums: list[int] = []
        self._write(_HEADER.pack(MAGIC, VERSION))

    def add(self, content: bytes | Array) -> Span:
        """Appends a section. An array is written in row-major order, whatever its layout."""
        array = np.frombuffer(content, np.uint8) if isinstance(content, bytes) else content
        self._write(bytes(-self._position % (_PAGE_BYTES if array.nbytes >= _PAGE_BYTES else ALIGNMENT)))
        section = blocks.Pieces([array], [0], array.nbytes)
        for start in range(0, section.nbytes, _BLOCK_BYTES):
            self._write(section.read(start, min(start + _BLOCK_BYTES, section.nbytes)))
        memory.release_pages(array)
        return [self._position - section.nbytes, section.nbytes]

    def finish(self, index: dict[str, Any]) -> int:
        """Returns the size of the file."""
        span = self.add(json.dumps(index, default=str, separators=(",", ":")).encode())
        end = b"".join(map(_CRC.pack, self._checksums)) + _TRAILER.pack(*span, self._hash.digest())
        return self._position + self._file.write(end + _CRC.pack(zlib.crc32(end)))

    def _write(self, content: bytes | memoryview) -> None:
        rest = memoryview(content)
        (hashing := threading.Thread(target=self._hash.update, args=[rest])).start()  # hashing is as slow as writing
        while rest:
            used = self._position % _BLOCK_BYTES
            chunk, rest = rest[: _BLOCK_BYTES - used], rest[_BLOCK_BYTES - used :]
            self._checksums.append(zlib.crc32(chunk, self._checksums.pop() if used else 0))
            self._position += self._file.write(chunk)
        hashing.join()


class Container:
    """A file that has been checked. A mapped file stays usable after it is deleted or replaced."""

    def __init__(self, source: Path | bytes | Array, cache: Cache) -> None:
        self._mapping: mmap.mmap | None = None
        self.content, state = self._map(source) if isinstance(source, Path) else (_aligned(source), None)
        self._trailer = self.content[-_TRAILER.size - _CRC.size :].tobytes()
        span, self.identity, self._checksums = _read_ends(self.content)
        self._checked_bytes = sum(span)
        if not (state and cache.read("digests", state) == self.identity.encode()):
            self.verify()
            if state:
                cache.write("digests", state, self.identity.encode())
        self.index: dict[str, Any] = json.loads(self.section(span).tobytes())

    def section(self, span: Span) -> Array:
        return self.content[span[0] :][: span[1]]

    def require_same_file(self) -> None:
        """A mapping shows what is written over its file in place, and reading past a new end kills the process."""
        is_resized = self._mapping is not None and self._mapping.size() != len(self.content)
        if is_resized or self.content[-len(self._trailer) :].tobytes() != self._trailer:
            raise ModelError("it was overwritten while in use; load it again")

    def verify(self) -> None:
        self.require_same_file()
        if blocks.for_blocks(self._checksum, self._checked_bytes, _BLOCK_BYTES) != self._checksums:
            raise ModelError(_DAMAGED)

    def _checksum(self, start: int, stop: int) -> int:
        checksum = zlib.crc32((block := self.content[start:stop]).data)
        memory.release_pages(block)  # about half of the file is never read again
        return checksum

    def _map(self, path: Path) -> tuple[Array, str | None]:
        """The content, and a key that changes when the file does. A file that was just written has no such key."""
        try:
            with system.open_to_map(path) as file:
                status, changed = os.fstat(file.fileno()), system.changed_at(file.fileno())
                if not status.st_size:
                    raise ModelError("it is empty; copy it again, or save it again")
                self._mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError as error:
            raise ModelError(f"it can't be read: {error.strerror}") from None
        system.prefer_huge_pages(self._mapping)
        state = key_of(SUFFIX, status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, changed)
        is_settled = time.time_ns() - changed > _SETTLED_NANOSECONDS
        return memory.mapped_bytes(self._mapping), state if is_settled else None


def identity_of(path: Path) -> str | None:
    """What a file claims to hold, without reading all of it. None if it is no container."""
    try:
        with path.open("rb") as file:
            file.seek(-_TRAILER.size - _CRC.size, os.SEEK_END)
            return bytes(_TRAILER.unpack(file.read(_TRAILER.size))[-1]).hex()
    except (OSError, struct.error):
        return None


def _aligned(source: bytes | Array) -> Array:
    content = np.frombuffer(source, np.uint8)
    if memory.address(content) % ALIGNMENT == 0:
        return content
    copy = memory.allocate(len(content))
    copy[:] = content
    copy.flags.writeable = False
    return copy


def _read_ends(content: Array) -> tuple[Span, str, list[int]]:
    """The index's span, the identity and each block's checksum."""
    if not MAGIC.startswith(content[: len(MAGIC)].tobytes()):
        raise ModelError(f"it is damaged, or is not a {SUFFIX} artefact; write one with `tensorglass compile`")
    trailer_start = len(content) - _CRC.size - _TRAILER.size
    if trailer_start < _HEADER.size:
        raise ModelError(_DAMAGED)
    _, version = _HEADER.unpack_from(content.data)
    if version > VERSION:
        raise ModelError(f"it has format version {version}, and this release reads {VERSION}; upgrade tensorglass")
    offset, length, digest = _TRAILER.unpack_from(content.data, trailer_start)
    count = -(-(offset + length) // _BLOCK_BYTES)
    if not count or offset + length + count * _CRC.size != trailer_start:
        raise ModelError(_DAMAGED)
    if _CRC.pack(zlib.crc32(content[offset + length : -_CRC.size].data)) != content[-_CRC.size :].tobytes():
        raise ModelError(_DAMAGED)
    return [offset, length], digest.hex(), list(struct.unpack_from(f"<{count}I", content.data, offset + length))
