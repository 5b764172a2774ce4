"""What an object file needs of its operating system. Each method writes the calls into a routine."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from tensorglass.backends.cpu.llvm.values import Index, Val

if TYPE_CHECKING:
    from tensorglass.backends.cpu.aot.routines import Record, Routine

UNREADABLE = "%.1000s can't be read: %s"


class Libc(ABC):
    link_advice: str
    """For the header's first line."""
    lock: str
    unlock: str
    signal: str
    """The functions of a mutex and of a condition variable, which take its address."""
    free_aligned: str
    yield_core: str

    @abstractmethod
    def default_threads(self, f: Routine) -> Val:
        """As `runtime.host` counts them."""

    @abstractmethod
    def memory_limit(self, f: Routine) -> Val:
        """0 or less if it is not known."""

    @abstractmethod
    def allocate_aligned(self, f: Routine, nbytes: Val, alignment: Val) -> Val:
        """0 if there is no room."""

    def prefer_huge_pages(self, f: Routine, address: Val, nbytes: Val) -> None:  # noqa: B027
        pass

    @abstractmethod
    def map_file(self, f: Routine, model: Val, path: Val, most: int) -> tuple[Val, Val, Val]:
        """The address, the bytes mapped and the file's bytes. On failure the routine returns `BAD_WEIGHTS`."""

    @abstractmethod
    def unmap(self, f: Routine, address: Val, nbytes: Val) -> None: ...

    @abstractmethod
    def seed(self, f: Routine) -> Val:
        """64 bits that differ from one call to the next."""

    @abstractmethod
    def start_thread(self, f: Routine, lock: Record, function: Val, argument: Index) -> None:
        """Fills in a zeroed record of `LockField`. Its thread stays 0 if the system refuses one."""

    @abstractmethod
    def wait(self, f: Routine, lock: Record) -> None:
        """On the condition variable, with the mutex held."""

    @abstractmethod
    def join_thread(self, f: Routine, lock: Record) -> None:
        """Undoes `start_thread`."""
