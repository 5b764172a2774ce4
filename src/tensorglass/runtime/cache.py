"""The compile cache on disk. It is only ever a short cut: any entry may be missing, damaged or unwritable.

There are three kinds of entry: kernels' machine code, keyed by their source; packed weights, keyed by their content
and mapped; and programs, keyed by the model, the options, the processor and this version. `kept_folders` adds
converted models.
"""

from __future__ import annotations

import functools
import hashlib
import io
import json
import mmap
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tensorglass.errors import InputError
from tensorglass.files import atomic_write
from tensorglass.ir.dtypes import Array
from tensorglass.runtime import blocks, memory
from tensorglass.systems import system
from tensorglass.version import __version__

DEFAULT_MEGABYTES = 8192
_KINDS = ("digests", "kernels", "programs", "uses", "weights")
_CHECKSUM_BYTES = 32
_SETTLED_NANOSECONDS = 20_000_000
"""File times move in ticks, so a file changed more recently than this could change again unnoticed."""
_COARSE_SETTLED_NANOSECONDS = 2_000_000_000
"""The same, on a file system that keeps only whole seconds."""
_STALE_PARTIAL_SECONDS = 3600
_TRIM_SECONDS = 30
_TRIM_BYTES = 1 << 20
_DISK_BLOCK_BYTES = 4096

_mapped: weakref.WeakValueDictionary[object, Array] = weakref.WeakValueDictionary()
"""Mapped weights, keyed by their file's state. Programs that differ only in their sizes share one mapping."""


def key_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _digest_key(state: object, epoch: int) -> str:
    """It names the kind of hash, since another release may share the cache and hash its files in another way."""
    return key_of("sha256 of blocks", state, epoch)


@functools.cache
def compiler_identity() -> str:
    """The version, and the state of the source, which changes between versions in a checkout."""
    root = Path(__file__).parent.parent
    stats = sorted((str(path), (s := path.stat()).st_size, s.st_mtime_ns) for path in root.rglob("*.py"))
    return key_of(__version__, stats)


class Cache:
    def __init__(self, enabled: bool = True) -> None:
        self.folder = _default_folder() if enabled else None
        self._written = 0
        megabytes = os.environ.get("TENSORGLASS_CACHE_MB") or str(DEFAULT_MEGABYTES)
        if not megabytes.isdecimal():
            raise InputError(f"TENSORGLASS_CACHE_MB must be a whole number of megabytes, not {megabytes!r}")
        self.limit = int(megabytes) << 20

    @property
    def enabled(self) -> bool:
        return self.folder is not None

    def read(self, kind: str, key: str) -> bytes | None:
        if self.folder is None:
            return None
        path = self.folder / kind / key
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        with suppress(OSError):
            os.utime(path)
        content = stored[_CHECKSUM_BYTES:]
        return content if _checksum(key, content) == stored[:_CHECKSUM_BYTES] else None

    def write(self, kind: str, key: str, content: bytes) -> None:
        if self.enabled:
            with suppress(OSError), self._new_entry(kind, key) as file:
                self._written += file.write(_checksum(key, content)) + file.write(content)

    def remember(self, compute: Callable[[], Any], *parts: object) -> Any:
        """What `compute` gives, which is kept as JSON for as long as `parts` and the compiler stay the same."""
        key = key_of(compiler_identity(), *parts)
        if stored := self.read("programs", key):
            return json.loads(stored)
        result = compute()
        self.write("programs", key, json.dumps(result, default=str).encode())
        return result

    @contextmanager
    def _new_entry(self, kind: str, name: str) -> Iterator[BinaryIO]:
        assert self.folder
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.folder / kind).mkdir(mode=0o700, exist_ok=True)
        # Every entry is verified when it is read, so it need not reach the disk before it is named.
        with atomic_write(self.folder / kind / name, sync=False) as file:
            yield file

    def digest(self, path: Path) -> str:
        """A file's hash, which is remembered for as long as its size and times stay the same."""
        with system.open_to_map(path) as file:
            return self._digest(file)

    def _digest(self, file: io.BufferedReader, epoch: int = 0) -> str:
        """This takes an open file, since its name may pass to another. A hash is remembered within one `epoch`."""
        state = _state(file)
        if known := self.read("digests", _digest_key(state, epoch)):
            return known.decode()
        settled = _is_settled(state[-1], time.time_ns())
        lock = threading.Lock()

        def read(start: int, stop: int) -> bytes:
            with lock:
                file.seek(start)
                return file.read(stop - start)

        digest = blocks.digest(read, state[2])
        if settled and _state(file) == state:
            self.write("digests", _digest_key(state, epoch), digest.encode())
        return digest

    def store_weights(self, weights: blocks.Pieces) -> tuple[str, Array] | None:
        """Their key and their mapped file, or None if they can't be kept. They are never whole in memory."""
        if self.folder is None or weights.nbytes > self.limit:
            return None
        # The key is known only when the last block has been written.
        unnamed, lock = self.folder / "weights" / f".{os.urandom(8).hex()}.partial", threading.Lock()

        def written(start: int, stop: int) -> memoryview:
            block = weights.read(start, stop)
            with lock:
                file.seek(start)
                self._written += file.write(block)
            return block

        try:
            with self._new_entry("weights", unnamed.name) as file:
                key = blocks.digest(written, weights.nbytes)
            # A file that is there already stays, since other variants and processes share its pages.
            if (mapped := self.map_weights(key)) is None:
                system.replace(unnamed, unnamed.with_name(key))
                with system.open_to_map(unnamed.with_name(key)) as stored:
                    self.write("digests", _digest_key(_state(stored), _boot()), key.encode())
                mapped = self.map_weights(key)
        except OSError:
            return None
        finally:
            with suppress(OSError):
                unnamed.unlink()
        return None if mapped is None else (key, mapped)

    def map_weights(self, key: str) -> Array | None:
        assert self.folder
        path = self.folder / "weights" / key
        try:
            with system.open_to_map(path) as file:
                if self._digest(file, _boot()) != key:
                    return None
                state, size = _state(file), os.fstat(file.fileno()).st_size
                mapping = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) if size else None
        except OSError:
            return None
        # Touching the file itself would change the times by which its hash is remembered.
        if self.read("uses", key) is None:
            self.write("uses", key, b"")
        if mapping is None:
            return np.empty(0, np.uint8)
        system.prefer_huge_pages(mapping)
        return _mapped.setdefault(state, memory.mapped_bytes(mapping))

    def trim(self) -> None:
        """Remove the entries that were used longest ago, until the cache is within its limit."""
        if self.folder is None or not self._written:
            return
        marker = self.folder / "trimmed"
        with suppress(OSError):
            wrote_little = self._written < min(_TRIM_BYTES, self.limit // 1024)
            if wrote_little and time.time() - marker.stat().st_mtime < _TRIM_SECONDS:
                return
        entries = []
        for kind in _KINDS:
            for path in (self.folder / kind).glob("*"):
                with suppress(OSError):
                    status, use = path.stat(), self.folder / "uses" / path.name
                    used = use.stat().st_mtime if kind == "weights" and use.exists() else status.st_mtime
                    if path.suffix != ".partial":
                        entries.append((used, status.st_size + -status.st_size % _DISK_BLOCK_BYTES, path))
                    elif time.time() - used > _STALE_PARTIAL_SECONDS:
                        path.unlink()
        excess = sum(size for _, size, _ in entries) - self.limit
        for _, size, path in sorted(entries):
            if excess > 0:
                with suppress(OSError):
                    path.unlink(missing_ok=True)
                    excess -= size
        with suppress(OSError):  # last, as the disk may have been full
            marker.touch()


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _state(file: io.BufferedReader) -> tuple[str, int, int, int, int]:
    status, changed = os.fstat(file.fileno()), system.changed_at(file.fileno())
    return os.path.abspath(file.name), status.st_ino, status.st_size, status.st_mtime_ns, changed


def _is_settled(changed: int, now: int) -> bool:
    """Whether any change to a file from `now` on will give it a later time than `changed`. Both are in nanoseconds."""
    return now - changed > (_SETTLED_NANOSECONDS if changed % 1_000_000_000 else _COARSE_SETTLED_NANOSECONDS)


@functools.cache
def _boot() -> int:
    """About when the system started. A power cut can keep a file's size and times, and lose what it held."""
    return int(time.time() - time.monotonic()) // 8


def _default_folder() -> Path:
    if chosen := os.environ.get("TENSORGLASS_CACHE"):
        return Path(os.path.expanduser(chosen))
    import platformdirs

    return platformdirs.user_cache_path("tensorglass")
