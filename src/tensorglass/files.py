"""Writing a file or a folder all at once or not at all, and never over a protected one."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO, TypeAlias

from tensorglass.errors import InputError
from tensorglass.systems import system

FilePath: TypeAlias = str | os.PathLike[str]

_protected: ContextVar[Mapping[tuple[int, int], Path]] = ContextVar("protected")


@contextmanager
def protecting(inputs: Iterable[Path]) -> Iterator[None]:
    """Within the block, this module refuses to replace these files, by whatever name or link they are reached."""
    token = _protected.set({**_protected.get({}), **{found: path for path in inputs if (found := _identity(path))}})
    try:
        yield
    finally:
        _protected.reset(token)


def require_unprotected(output: FilePath) -> None:
    """A folder is refused if it holds a protected file, which replacing it would remove."""
    if protected := _protected.get({}):
        for file in files_at(Path(output)):
            if (found := _identity(file)) and found in protected:
                raise InputError(f"writing {output} would destroy the input {protected[found]}; choose another output")


def files_at(path: Path) -> list[Path]:
    """The files in a folder at any depth, or else the path itself."""
    return (
        [Path(folder, name) for folder, _, names in os.walk(path) for name in names] if os.path.isdir(path) else [path]
    )


def _identity(path: Path) -> tuple[int, int] | None:
    """None unless it is a regular file: a terminal or a pipe can be both read and written with no loss."""
    with suppress(OSError, ValueError):
        if stat.S_ISREG((status := path.stat()).st_mode):
            return status.st_dev, status.st_ino
    return None


@contextmanager
def atomic_write(path: FilePath, *, sync: bool = True) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` when the block ends without an exception.

    Until then, readers see the old file or none. A symbolic link is followed, and an existing file's permissions are
    kept. Without `sync` the write is faster, but a power cut soon after it can leave the file incomplete.
    """
    require_unprotected(path)
    try:
        mode: int | None = os.stat(path).st_mode
    except FileNotFoundError:
        mode = None
    if mode is not None and not stat.S_ISREG(mode):
        with open(path, "wb") as file:  # a pipe or a device must not be replaced
            yield file
        return

    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with open(temporary, "xb") as file:
            if mode is not None:
                os.chmod(temporary, stat.S_IMODE(mode))
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        system.replace(temporary, target)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder. Unlike Python's own, it can be removed on Windows while a model in it is still mapped."""
    import tempfile

    folder = Path(tempfile.mkdtemp(prefix="tensorglass-"))
    try:
        yield folder
    finally:
        system.remove_folder(folder)


def replace_folder(target: Path, new: Path) -> None:
    """`new` takes the place of `target`. An old folder ends up in `new`'s parent, for the caller to remove.

    That is one step where the file system can exchange two names. Elsewhere a kill can leave neither in place.
    """
    require_unprotected(target)
    if target.exists() and system.exchange(target, new):
        return
    aside = new.with_name(f"{new.name}.old")
    try:
        if target.exists():
            target.rename(aside)
        new.rename(target)
    finally:
        if aside.exists() and not target.exists():
            aside.rename(target)
