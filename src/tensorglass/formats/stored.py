"""Weights as files hold them: mapped, checked and unpacked."""

from __future__ import annotations

import math
import stat
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

import numpy as np

from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.ir import dims
from tensorglass.ir.build.builder import MAX_RANK
from tensorglass.ir.dtypes import Array, DType
from tensorglass.runtime import memory
from tensorglass.systems import system

_LFS_POINTER = b"version https://git-lfs"
_HEAD_BYTES = 256


def map_file(path: Path) -> Array:
    """Its bytes, read-only. Raises OSError."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise OSError(0, "Not a regular file")
    if not status.st_size:
        return np.zeros(0, np.uint8)
    return memory.mapped_bytes(system.map_file(path))


def failed_download(content: Array) -> str | None:
    """Describes a file that a failed download commonly leaves in place of a model or its weights. Else None."""
    head = content[:_HEAD_BYTES].tobytes().removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if head.startswith(_LFS_POINTER):
        return "a Git LFS pointer; fetch the real file with `git lfs pull`"
    if head.startswith((b"<!doctype", b"<html", b"<head", b"<?xml", b"<!--")):
        return "an HTML page; download the raw file and not the page about it"
    return None


def map_model(source: Path | bytes | Array, remedy: str = "download or export it again") -> Array:
    """The bytes of a model's main file. Raises ModelError if it is unreadable, empty, or a failed download."""
    try:
        content = map_file(source) if isinstance(source, Path) else np.frombuffer(source, np.uint8)
    except OSError as error:
        raise ModelError(f"it can't be read: {error.strerror}") from None
    if not content.size:
        raise ModelError(f"it is empty; {remedy}")
    if impostor := failed_download(content):
        raise ModelError(f"it is {impostor}")
    return content


class MissingWeightsError(ModelError):
    """A weights file is absent, or a failed download stands in its place."""


class WeightFolder:
    """The files beside a model, which it may name only by a path that stays inside the folder."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self.files: dict[Path, Array] = {}

    def open(self, location: str) -> Array:
        # Links are not resolved, as a model hub's cache links each file to a place outside the folder.
        # Windows paths have both kinds of separator, and drives.
        spelled = PureWindowsPath(location)
        if not location or "\0" in location:
            raise ModelError("it is stored in another file, but does not name one")
        if spelled.anchor or ".." in spelled.parts:
            raise ModelError(f"the weights file {location!r} must be a relative path inside the model's folder")
        if self._folder is None:
            raise ModelError(f"it is stored in the file {location!r}; pass the model's path, so that it can be found")
        path = self._folder.joinpath(*spelled.parts)
        if path not in self.files:
            try:
                content = map_file(path)
            except FileNotFoundError:
                problem = f"the weights file {location!r} is missing; put it beside the model"
                raise MissingWeightsError(problem) from None
            except OSError as error:
                raise ModelError(f"the weights file {location!r} can't be read: {error.strerror}") from None
            if impostor := failed_download(content):
                raise MissingWeightsError(f"the weights file {location!r} is {impostor}")
            self.files[path] = content
        return self.files[path]


def checked_shape(sizes: Sequence[int], dtype: DType) -> tuple[int, ...]:
    if len(sizes) > MAX_RANK:
        raise UnsupportedError(f"its rank of {len(sizes)} is past the limit of {MAX_RANK} axes")
    if any(size < 0 for size in sizes):
        raise ModelError(f"the shape {list(sizes)} has a negative size")
    if math.prod(max(size, 1) for size in sizes) * dtype.itemsize > dims.MAX_SIZE:
        raise UnsupportedError(f"the shape {list(sizes)} is past the size limit of 2**48 bytes")
    return tuple(sizes)


def unpack(packed: Array, bits: int, count: int) -> Array:
    """One byte for each element of a stream that starts at the lowest bit."""
    if 8 % bits:
        stream = np.unpackbits(packed, count=count * bits, bitorder="little")
        return np.packbits(stream.reshape(count, bits), axis=1, bitorder="little")
    elements = np.empty((packed.size, 8 // bits), np.uint8)
    for place in range(8 // bits):
        np.bitwise_and(packed >> place * bits, 2**bits - 1, out=elements[:, place])
    return elements.reshape(-1)[:count]
