"""What tensorglass needs of an operating system."""

from __future__ import annotations

import ctypes
import mmap
from abc import ABC, abstractmethod
from collections.abc import Callable
from io import BufferedReader
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias

if TYPE_CHECKING:
    from socket import socket

SystemName: TypeAlias = Literal["linux", "macos", "windows", "android", "ios", "ios-simulator"]
"""The last three are only compiled for."""

NO_GENERATED_CODE = "this system's security policy forbids running generated code"


class System(ABC):
    name: SystemName
    c_library: ctypes.CDLL
    """With its mathematics."""

    # The processor

    @abstractmethod
    def processor_name(self) -> str: ...

    @abstractmethod
    def processor_features(self) -> set[str]:
        """Those that NumPy may not know of, by the names in `runtime.host`."""

    def may_use_amx(self) -> bool:
        return False

    @abstractmethod
    def caches(self) -> tuple[int, int]:
        """The bytes of a fast core's first two levels, or 0 for one that is not known."""

    @abstractmethod
    def available_cores(self) -> int:
        """The hardware threads that this process may really use."""

    @abstractmethod
    def performance_cores(self) -> int:
        """The physical cores of the fastest kind, among those that this process may run on."""

    def waits_for_cores(self) -> dict[str, float]:
        """The seconds that each thread of this process has waited for a core, if the system says."""
        return {}

    # Memory

    @abstractmethod
    def memory_limit(self) -> int:
        """More bytes than this can't be resident at once."""

    @abstractmethod
    def free_memory(self) -> int | None:
        """In bytes, with cached files counted as free. None if the system does not say."""

    @abstractmethod
    def map_zeros(self, nbytes: int) -> mmap.mmap | memoryview:
        """Fresh pages, which become resident when they are first touched."""

    @abstractmethod
    def uncounted_bytes(self, start: int, nbytes: int) -> int:
        """How much of these pages `free_memory` still counts as free."""

    @abstractmethod
    def release_pages(self, start: int, nbytes: int) -> None:
        """These pages of a mapped file stop being resident until they are next read."""

    def prefer_huge_pages(self, mapping: mmap.mmap | memoryview) -> None:  # noqa: B027
        pass

    # Generated code. It is the same on every system, and follows the calling convention that POSIX systems share.

    @abstractmethod
    def make_executable(self, start: int, nbytes: int) -> None:
        """Of pages from `map_zeros`, which stop being writable. Raises `UnsupportedError` if that is forbidden."""

    def callable_by_kernels(self, function: int) -> int:
        """The address at which generated code may call a C function of up to four integers, or of floats alone."""
        return function

    def callable_by_c(self, function: int) -> tuple[int, object]:
        """The address at which C may call a generated function of one pointer, and what keeps that address valid."""
        return function, None

    @abstractmethod
    def yield_function(self) -> int:
        """The address of `int f(void)`, which lets another thread have the core, and keeps the caller's priority."""

    # Files

    @abstractmethod
    def open_to_map(self, path: Path) -> BufferedReader:
        """Opens a file so that `replace` still works on its path while it is mapped."""

    @abstractmethod
    def map_file(self, path: Path) -> mmap.mmap | memoryview:
        """All of a file that is not empty, read-only. Thousands may be mapped at once."""

    @abstractmethod
    def changed_at(self, file: Path | int) -> int:
        """When the file at a path or a descriptor last changed, in nanoseconds. Copying tools don't set this back."""

    @abstractmethod
    def replace(self, new: Path, target: Path) -> None:
        """Renames a file over another, whose mappings go on showing the old content."""

    @abstractmethod
    def remove_folder(self, folder: Path) -> None:
        """As much of it as can be removed, even while its files are mapped."""

    def exchange(self, first: Path, second: Path) -> bool:
        """Swaps two names in one step. False if that can't be done."""
        return False

    # Processes and ports

    @abstractmethod
    def after_fork(self, function: Callable[[], object]) -> None:
        """It is called in each forked child."""

    @abstractmethod
    def describe_exit(self, status: int) -> str:
        """Why a child ended, from its `returncode`."""

    @abstractmethod
    def prepare_listener(self, listener: socket) -> None:
        """Binding it then fails on a port that another server has, but not on one that a server has just left."""

    def is_closed_pipe(self, error: OSError) -> bool:
        return isinstance(error, BrokenPipeError)


def address_of(function: object) -> int:
    address = ctypes.cast(function, ctypes.c_void_p).value  # type: ignore[arg-type]
    assert address
    return address
