"""Identifies a model's content for the cache, and notices when that content changes."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tensorglass.errors import ModelError
from tensorglass.formats.artefact.index import Artefact
from tensorglass.runtime import blocks
from tensorglass.runtime.cache import Cache


class Fingerprint:
    """A file is known by its hash. Without a cache to remember that in, its size and time are used."""

    def __init__(self, content: Any, label: str | None, cache: Cache) -> None:
        self._content, self._label, self._cache = content, label, cache
        self._files = {content: self._of_file(content)} if isinstance(content, Path) else {}
        self._edits = self._count_edits()

    def digest(self) -> object:
        """It leaves out the weight files. It is None for a model that is not to be cached."""
        if not self._cache.enabled:
            return None
        if isinstance(self._content, Artefact):
            return self._content.container.identity
        if isinstance(self._content, Path):
            return self._files[self._content]
        if isinstance(self._content, bytes):
            return blocks.digest(lambda start, stop: memoryview(self._content)[start:stop], len(self._content))
        return None

    def watch(self, paths: Iterable[Path]) -> None:
        """From now on, a change to one of these weight files is a change to the model."""
        self._files |= {path: self._of_file(path) for path in paths if path not in self._files}

    def has_changed(self) -> bool:
        files = self._files.copy()  # another thread may add to them
        return any(self._of_file(path) != first for path, first in files.items()) or self._count_edits() != self._edits

    def weight_digests(self, paths: Iterable[Path]) -> dict[str, str]:
        """By each file's path from the model's folder."""
        return {os.path.relpath(path, self._content.parent): self._cache.digest(path) for path in paths}

    def has_weights(self, digests: dict[str, str]) -> bool:
        """Whether the model's folder holds the files that `weight_digests` described."""
        if not isinstance(self._content, Path):  # a file's bytes have the file's digest, but no folder
            return not digests
        expected = {self._content.parent / name: digest for name, digest in digests.items()}
        try:
            self.watch(expected)
        except ModelError:
            return False
        return all(self._files[path] == digest for path, digest in expected.items())

    def _of_file(self, path: Path) -> object:
        try:
            if self._cache.enabled:
                return self._cache.digest(path)
            status = path.stat()
        except OSError as error:
            name = self._label if path == self._content else path
            raise ModelError(f"{name} can't be read: {error.strerror}") from None
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _count_edits(self) -> int:
        """An exported program shares its parameters with its module, which may be trained further."""
        parameters = self._content.parameters() if hasattr(self._content, "parameters") else ()
        return sum(weight._version for weight in parameters if not weight.is_inference())
