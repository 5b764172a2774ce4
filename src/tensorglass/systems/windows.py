"""Windows 10 or later, on x86-64."""

from __future__ import annotations

import ctypes
import errno
import functools
import mmap
import msvcrt
import os
import shutil
import struct
import sys
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from ctypes import c_size_t, c_uint32, c_void_p
from io import BufferedReader
from pathlib import Path
from typing import TYPE_CHECKING

from tensorglass.errors import UnsupportedError
from tensorglass.systems import win64
from tensorglass.systems.interface import NO_GENERATED_CODE, System, address_of

if TYPE_CHECKING:
    from socket import socket

assert sys.platform == "win32"  # mypy reads on only with --platform win32

_MEM_COMMIT_AND_RESERVE, _MEM_RELEASE, _PAGE_READWRITE, _PAGE_EXECUTE_READ = 0x3000, 0x8000, 0x04, 0x20
_GENERIC_READ, _FILE_SHARE_ALL, _OPEN_EXISTING = 0x80000000, 7, 3
_RELATION_CORE, _RELATION_CACHE, _INSTRUCTION_CACHE = 0, 2, 1
_CORE = struct.Struct("<9xB22xQH")
"""In a PROCESSOR_RELATIONSHIP: the efficiency class, the mask and the group."""
_CACHE = struct.Struct("<8xB3xII20xQH")
"""In a CACHE_RELATIONSHIP: the level, the size, the type, the mask and the group."""
_MEMORY_STATUS = struct.Struct("<I4xQ16xQ24x")
"""In a MEMORYSTATUSEX: its own size, the physical memory, and what may still be committed."""
_FILE_BASIC_INFO = struct.Struct("<24xq8x")
"""Its ChangeTime, in tenths of a microsecond since 1601."""
_TICKS_BEFORE_1970 = 116_444_736_000_000_000
_FEATURES = {
    "avx_vnni": (7, 1, 0, 4),
    "avx512_bf16": (7, 1, 0, 5),
    "avx512_vp2intersect": (7, 0, 3, 8),
    "sse4a": (0x80000001, 0, 2, 6),
}
"""CPUID's leaf, subleaf, register and bit."""
_BRAND_LEAVES = range(0x80000002, 0x80000005)
_PAUSES_SECONDS = (0.01, 0.05, 0.2, 0.5)
_FIRST_EXCEPTION_STATUS = 0x80000000

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel32.VirtualAlloc.restype = _kernel32.CreateFileW.restype = ctypes.c_ssize_t
_THIS_PROCESS = c_void_p(-1)


class Windows(System):
    name = "windows"

    def __init__(self) -> None:
        self.c_library = ctypes.CDLL("ucrtbase")
        self._adapters: dict[int, tuple[int, object]] = {}

    def processor_name(self) -> str:
        return b"".join(bytes(self._cpuid(leaf, 0)) for leaf in _BRAND_LEAVES).strip(b"\0 ").decode()

    def processor_features(self) -> set[str]:
        return {name for name, (*leaf, register, bit) in _FEATURES.items() if self._cpuid(*leaf)[register] >> bit & 1}

    def caches(self) -> tuple[int, int]:
        _, core, core_group = max(_usable_cores())
        sizes = {
            level: size
            for level, size, kind, mask, group in _topology(_RELATION_CACHE, _CACHE)
            if kind != _INSTRUCTION_CACHE and group == core_group and mask & core
        }
        return sizes.get(1, 0), sizes.get(2, 0)

    def available_cores(self) -> int:
        return sum(mask.bit_count() for _, mask, _ in _usable_cores())

    def performance_cores(self) -> int:
        classes = [efficiency_class for efficiency_class, _, _ in _usable_cores()]
        return classes.count(max(classes))

    def memory_limit(self) -> int:
        return _memory_status()[0]

    def free_memory(self) -> int:
        return _memory_status()[1]

    def map_zeros(self, nbytes: int) -> memoryview:
        """Python's own anonymous mapping can't be made executable."""
        if not (start := _kernel32.VirtualAlloc(None, c_size_t(nbytes), _MEM_COMMIT_AND_RESERVE, _PAGE_READWRITE)):
            raise ctypes.WinError(ctypes.get_last_error())
        content = (ctypes.c_char * nbytes).from_address(start)
        weakref.finalize(content, _kernel32.VirtualFree, c_void_p(start), c_size_t(0), _MEM_RELEASE).atexit = False
        return memoryview(content).cast("B")

    def uncounted_bytes(self, start: int, nbytes: int) -> int:
        """Windows counts memory as soon as it grants it."""
        return 0

    def release_pages(self, start: int, nbytes: int) -> None:
        """On pages that are not locked, this takes them out of the working set."""
        _kernel32.VirtualUnlock(c_void_p(start), c_size_t(nbytes))

    def make_executable(self, start: int, nbytes: int) -> None:
        pages = c_void_p(start), c_size_t(nbytes)
        if not _kernel32.VirtualProtect(*pages, _PAGE_EXECUTE_READ, ctypes.byref(c_uint32())):
            raise UnsupportedError(NO_GENERATED_CODE)
        _kernel32.FlushInstructionCache(_THIS_PROCESS, *pages)

    def callable_by_kernels(self, function: int) -> int:
        if function not in self._adapters:
            self._adapters.setdefault(function, self._load(win64.calling_windows(function)))
        return self._adapters[function][0]

    def callable_by_c(self, function: int) -> tuple[int, object]:
        return self._load(win64.calling_system_v(function))

    def yield_function(self) -> int:
        return address_of(_kernel32.SwitchToThread)

    def open_to_map(self, path: Path) -> BufferedReader:
        """Python's own `open` does not let others rename the file."""
        return open(path, "rb", opener=lambda *_: _open_shared(path, _GENERIC_READ))

    def map_file(self, path: Path) -> mmap.mmap:
        with self.open_to_map(path) as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def changed_at(self, file: Path | int) -> int:
        """Python's `st_ctime` is when the file was created."""
        descriptor = os.dup(file) if isinstance(file, int) else _open_shared(file, 0)
        times = ctypes.create_string_buffer(_FILE_BASIC_INFO.size)
        try:
            handle = c_void_p(msvcrt.get_osfhandle(descriptor))
            if not _kernel32.GetFileInformationByHandleEx(handle, 0, times, len(times)):
                raise ctypes.WinError(ctypes.get_last_error())
            changed: int = _FILE_BASIC_INFO.unpack(times)[0]
            # FAT keeps no such time.
            return (changed - _TICKS_BEFORE_1970) * 100 if changed else os.fstat(descriptor).st_mtime_ns
        finally:
            os.close(descriptor)

    def replace(self, new: Path, target: Path) -> None:
        """A virus scanner or another reader may hold either file for a moment."""
        for pause in _PAUSES_SECONDS:
            with suppress(PermissionError):
                return _replace(new, target)
            time.sleep(pause)
        _replace(new, target)

    def remove_folder(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        for mapped in list(filter(Path.is_file, folder.rglob("*"))):
            with suppress(OSError):
                _delete_when_closed(mapped.rename(_hidden_name_beside(folder)))
        shutil.rmtree(folder, ignore_errors=True)

    def after_fork(self, function: Callable[[], object]) -> None:
        pass

    def describe_exit(self, status: int) -> str:
        return f"exception 0x{status:X}" if status >= _FIRST_EXCEPTION_STATUS else f"exit status {status}"

    def prepare_listener(self, listener: socket) -> None:
        """Windows behaves so by default. Its SO_REUSEADDR would take a port from another server."""

    def is_closed_pipe(self, error: OSError) -> bool:
        """The C library has no better number for Windows's "the pipe is being closed"."""
        return super().is_closed_pipe(error) or (error.errno == errno.EINVAL and not (error.filename or error.winerror))

    def _load(self, code: bytes) -> tuple[int, object]:
        (block := self.map_zeros(len(code)))[:] = code
        start = ctypes.addressof(ctypes.c_char.from_buffer(block))
        self.make_executable(start, len(code))
        return start, block

    def _cpuid(self, leaf: int, subleaf: int) -> ctypes.Array[c_uint32]:
        (start, _alive), registers = self._load(win64.CPUID), (c_uint32 * 4)()
        ctypes.CFUNCTYPE(None, c_uint32, c_uint32, c_void_p)(start)(leaf, subleaf, registers)
        return registers


@functools.cache
def _topology(relation: int, fields: struct.Struct) -> list[tuple[int, ...]]:
    size = c_uint32()
    _kernel32.GetLogicalProcessorInformationEx(relation, None, ctypes.byref(size))
    records = ctypes.create_string_buffer(size.value)
    _kernel32.GetLogicalProcessorInformationEx(relation, records, ctypes.byref(size))
    found, start = [], 0
    while start < size.value:
        found.append(fields.unpack_from(records, start))
        start += struct.unpack_from("<4xI", records, start)[0]
    return found


def _usable_cores() -> list[tuple[int, ...]]:
    """Each one's efficiency class, threads and group. A process that has an affinity mask stays in one group."""
    own, whole = c_size_t(), c_size_t()
    _kernel32.GetProcessAffinityMask(_THIS_PROCESS, ctypes.byref(own), ctypes.byref(whole))
    cores = _topology(_RELATION_CORE, _CORE)
    if own.value == whole.value:
        return cores
    return [(kind, mask & own.value, group) for kind, mask, group in cores if group == 0 and mask & own.value] or cores


def _memory_status() -> tuple[int, ...]:
    status = ctypes.create_string_buffer(_MEMORY_STATUS.pack(_MEMORY_STATUS.size, 0, 0), _MEMORY_STATUS.size)
    _kernel32.GlobalMemoryStatusEx(status)
    return _MEMORY_STATUS.unpack(status)[1:]


def _open_shared(path: Path, access: int) -> int:
    if "\0" in (name := os.fspath(path)):
        raise ValueError("embedded null character")
    handle = _kernel32.CreateFileW(name, c_uint32(access), _FILE_SHARE_ALL, None, _OPEN_EXISTING, 0, None)
    if handle == -1:
        code = ctypes.get_last_error()
        raise OSError(None, ctypes.FormatError(code), name, code)
    return msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT)


def _replace(new: Path, target: Path) -> None:
    """A mapped file can't be replaced or deleted. But it can be renamed, and marked to go when it is last closed."""
    try:
        return os.replace(new, target)
    except PermissionError:
        if not (os.path.isfile(target) and os.access(target, os.W_OK)):
            raise
    os.rename(target, aside := _hidden_name_beside(target))
    try:
        os.replace(new, target)
    except BaseException:
        os.rename(aside, target)
        raise
    _delete_when_closed(aside)


def _hidden_name_beside(path: Path) -> Path:
    return path.with_name(f".{os.urandom(8).hex()}.partial")


def _delete_when_closed(path: Path) -> None:
    with suppress(OSError):
        os.close(os.open(path, os.O_RDONLY | os.O_TEMPORARY))
