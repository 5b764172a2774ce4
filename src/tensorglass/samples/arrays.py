"""NumPy's .npy and .npz files."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from tensorglass.errors import Error, InputError
from tensorglass.files import FilePath, atomic_write
from tensorglass.ir.dtypes import Array, DType
from tensorglass.runtime import memory


def load_inputs(archive: FilePath | None = None, files: Mapping[str, FilePath] | None = None) -> dict[str, Array]:
    """The arrays of an `.npz` file, and then one `.npy` file for each name in `files`."""
    arrays: dict[str, Array] = {}
    if archive is not None:
        with _reading(archive) as content:
            if isinstance(content, np.ndarray):
                raise InputError(f"{archive} holds one array without a name; pass it as -i NAME={archive}")
            memory.require_memory(sum(member.file_size for member in content.zip.infolist()))
            arrays = dict(content)
            if not all(isinstance(array, np.ndarray) for array in arrays.values()):
                raise ValueError
    return arrays | {name: load_array(path) for name, path in (files or {}).items()}


def load_array(path: FilePath) -> Array:
    with _reading(path) as content:
        if not isinstance(content, np.ndarray):
            raise InputError(f"{path} is an archive, not one array; pass it as --inputs {path}")
        return content


@contextmanager
def _reading(path: FilePath) -> Iterator[Any]:
    try:
        with open(path, "rb") as file:
            memory.require_memory(os.fstat(file.fileno()).st_size)
            yield np.load(file, allow_pickle=False)
    except Error:
        raise
    except OSError as error:
        raise InputError(f"{path} can't be read: {error.strerror or error}") from None
    except Exception:  # NumPy, zipfile, zlib and tokenize each have their own ways to reject a damaged file
        raise InputError(f"{path} is damaged, holds Python objects, or is not a NumPy .npy or .npz file") from None


def save_arrays(path: FilePath, arrays: Mapping[str, Array]) -> None:
    """Write an `.npz` file. A type that the format lacks, such as bfloat16, is widened without loss."""
    import zipfile

    try:
        # numpy.savez would take an array named "file" for its own parameter.
        with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    stored = str if array.dtype.kind in "OU" else stored_as(DType.of(array.dtype)).numpy
                    np.save(member, array.astype(stored, copy=False))
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"{path} can't be written: {error.strerror or error}") from None


def stored_as(element: DType) -> DType:
    return element if hasattr(np, element.label) else element.wide
