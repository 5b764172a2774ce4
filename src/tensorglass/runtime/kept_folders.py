"""Folders in the cache that take minutes to make, and whose files are used by their paths: converted models."""

from __future__ import annotations

import functools
import json
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tensorglass.files import atomic_write
from tensorglass.runtime.cache import Cache
from tensorglass.systems import system

_LISTING = "listing-1.json"
"""The hashes of a folder's files. It is written last, so a folder without it is unfinished."""
_IN_USE_SECONDS = 24 * 3600
"""A running program may still compile a variant from a folder that was asked for this recently."""


def kept_folder(key: str, fill: Callable[[Path], None], on_wait: Callable[[], None]) -> Path:
    """The folder that `fill` has filled, now or before. If another process is filling it, this waits for that one."""
    cache = Cache()
    assert cache.folder
    if _is_whole(folder := cache.folder / "converted" / key, cache):
        return folder

    import filelock

    folder = _writable(folder.parent) / key
    lock = filelock.FileLock(f"{folder}.lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        on_wait()
        lock.acquire()
    try:
        if not _is_whole(folder, cache):
            _refill(folder, fill, cache)
    finally:
        lock.release()
    _trim(folder.parent, cache.limit)
    return folder


def _is_whole(folder: Path, cache: Cache) -> bool:
    try:
        digests = json.loads((folder / _LISTING).read_bytes())
        if any(cache.digest(folder / name) != digest for name, digest in digests.items()):
            return False
    except (OSError, ValueError):
        return False
    with suppress(OSError):
        os.utime(folder)
    return True


def _writable(root: Path) -> Path:
    with suppress(OSError):
        root.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        root.mkdir(mode=0o700, exist_ok=True)
    return root if os.access(root, os.W_OK) else Path(_scratch().name)


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    """Stands in for a cache that can't be written, until the process ends."""
    return tempfile.TemporaryDirectory(prefix="tensorglass-", ignore_cleanup_errors=True)


def _refill(folder: Path, fill: Callable[[Path], None], cache: Cache) -> None:
    # The child of a killed process may write on for a while, so each attempt has a folder of its own.
    with tempfile.TemporaryDirectory(".partial", dir=folder.parent) as scratch:
        (new := Path(scratch, "new")).mkdir()
        fill(new)
        system.remove_folder(folder)
        new.rename(folder)
    digests = {path.name: cache.digest(path) for path in folder.iterdir()}
    with atomic_write(folder / _LISTING) as file:
        file.write(json.dumps(digests).encode())


def _trim(root: Path, limit: int) -> None:
    """These folders have the limit to themselves, or a large model and its packed weights would evict each other."""
    found = []
    for folder in filter(Path.is_dir, root.iterdir()):
        with suppress(OSError):
            found.append((folder.stat().st_mtime, sum(path.stat().st_size for path in folder.rglob("*")), folder))
    excess = sum(size for _, size, _ in found) - limit
    for used, size, folder in sorted(found):
        if (excess > 0 or folder.suffix == ".partial") and time.time() - used > _IN_USE_SECONDS:
            system.remove_folder(folder)
            excess -= size
