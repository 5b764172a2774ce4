"""Writing a file or a folder all at once or not at all."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_EXCHANGE = 2  # Linux's RENAME_EXCHANGE, and Apple's RENAME_SWAP
_WORKING_FOLDER = -100  # Linux's AT_FDCWD


@contextmanager
def atomic_write(path: str | os.PathLike[str], *, sync: bool = True) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` when the block ends without an exception.

    Until then, readers see the old file or none. A symbolic link is followed, and an existing file's permissions are
    kept. Without `sync` the write is faster, but a power cut soon after it can leave the file incomplete.
    """
    try:
        mode: int | None = os.stat(path).st_mode
    except FileNotFoundError:
        mode = None
    if mode is not None and not stat.S_ISREG(mode):
        with open(path, "wb") as file:  # a pipe or a device must not be replaced
            yield file
        return

    target = os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(target), f".{os.urandom(8).hex()}.partial")
    try:
        with open(temporary, "xb") as file:
            if mode is not None:
                os.chmod(temporary, stat.S_IMODE(mode))
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        os.replace(temporary, target)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise


def replace_folder(target: Path, new: Path) -> None:
    """`new` takes the place of `target`. An old folder ends up in `new`'s parent, for the caller to remove.

    That is one step where the file system can exchange two names. Elsewhere a kill can leave neither in place.
    """
    if target.exists() and _exchange(target, new):
        return
    aside = new.with_name(f"{new.name}.old")
    try:
        if target.exists():
            target.rename(aside)
        new.rename(target)
    finally:
        if aside.exists() and not target.exists():
            aside.rename(target)


def _exchange(first: Path, second: Path) -> bool:
    import ctypes

    libc, a, b = ctypes.CDLL(None), bytes(first), bytes(second)
    if hasattr(libc, "renamex_np"):
        return not libc.renamex_np(a, b, _EXCHANGE)
    return hasattr(libc, "renameat2") and not libc.renameat2(_WORKING_FOLDER, a, _WORKING_FOLDER, b, _EXCHANGE)
