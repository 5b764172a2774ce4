"""An object file's calls to Windows. They need only kernel32 and a C library, Microsoft's or MinGW's."""

from __future__ import annotations

from tensorglass.backends.cpu.aot.libc import UNREADABLE, Libc
from tensorglass.backends.cpu.aot.records import LockField, Result
from tensorglass.backends.cpu.aot.routines import I64, Record, Routine
from tensorglass.backends.cpu.aot.texts import TEXT_BYTES, formatted
from tensorglass.backends.cpu.llvm.values import Index, Val
from tensorglass.ir.dtypes import DType

_GENERIC_READ, _FILE_SHARE_READ_AND_DELETE, _OPEN_EXISTING, _PAGE_READONLY, _FILE_MAP_READ = 0x80000000, 5, 3, 2, 4
_UTF_8, _INFINITE = 65001, 0xFFFFFFFF
_MESSAGE_FROM_SYSTEM_ON_ONE_LINE, _ENGLISH = 0x12FF, 0x409
_RELATION_CORE = 0
_CORE_SIZE, _CORE_EFFICIENCY_CLASS, _CORE_MASK, _CORE_GROUP = 4, 9, 32, 40
"""Offsets in a PROCESSOR_RELATIONSHIP."""
_MEMORY_STATUS_WORDS, _TOTAL_PHYSICAL = 8, 1
_GOLDEN_RATIO = 0x9E3779B97F4A7C15 - 2**64


class Windows(Libc):
    link_advice = "Its object file needs only kernel32 and the C library."
    lock, unlock, signal = "AcquireSRWLockExclusive", "ReleaseSRWLockExclusive", "WakeConditionVariable"
    free_aligned, yield_core = "_aligned_free", "SwitchToThread"

    def default_threads(self, f: Routine) -> Val:
        return f.maximum(f.invoke(count_performance_cores), 1)

    def memory_limit(self, f: Routine) -> Val:
        status = f.local(_MEMORY_STATUS_WORDS)
        status[0], status[_TOTAL_PHYSICAL] = 8 * _MEMORY_STATUS_WORDS, 0
        f.invoke("GlobalMemoryStatusEx", status.address)
        return status[_TOTAL_PHYSICAL]

    def allocate_aligned(self, f: Routine, nbytes: Val, alignment: Val) -> Val:
        return f.invoke("_aligned_malloc", nbytes, alignment)

    def map_file(self, f: Routine, model: Val, path: Val, most: int) -> tuple[Val, Val, Val]:
        wide, size = f.local(2 * TEXT_BYTES // 8), f.local(1)
        with f.when(f.invoke_for_int("MultiByteToWideChar", _UTF_8, 0, path, -1, wide.address, TEXT_BYTES).equals(0)):
            wide[0] = 0  # it is too long, and an empty path is not found
        file = f.invoke(
            "CreateFileW", wide.address, _GENERIC_READ, _FILE_SHARE_READ_AND_DELETE, 0, _OPEN_EXISTING, 0, 0
        )
        with f.when(file.equals(-1)):
            f.finish(f.invoke(explain_unreadable, model, path))
        size[0], mapping = 0, f.variable(0)
        f.invoke("GetFileSizeEx", file, size.address)
        mapped_bytes = f.minimum(size[0], most)
        with f.when(size[0] > 0):  # an empty file can't be mapped, and is left for the caller to refuse
            section = f.invoke("CreateFileMappingW", file, 0, _PAGE_READONLY, 0, 0, 0)
            with f.when(section.differs(0)):
                mapping.value = f.invoke("MapViewOfFile", section, _FILE_MAP_READ, 0, 0, mapped_bytes)
            with f.when(mapping.value.equals(0)):
                f.invoke(explain_unreadable, model, path)
            with f.when(section.differs(0)):
                f.invoke("CloseHandle", section)
        f.invoke("CloseHandle", file)
        f.return_if(mapping.value.equals(0) & (size[0] > 0), Result.BAD_WEIGHTS)
        return mapping.value, mapped_bytes, size[0]

    def unmap(self, f: Routine, address: Val, nbytes: Val) -> None:
        f.invoke("UnmapViewOfFile", address)

    def seed(self, f: Routine) -> Val:
        """Random bytes would need another library."""
        ticks = f.local(1)
        f.invoke("QueryPerformanceCounter", ticks.address)
        return (ticks[0] ^ f.invoke_for_int("GetCurrentThreadId") << 40) * _GOLDEN_RATIO

    def start_thread(self, f: Routine, lock: Record, function: Val, argument: Index) -> None:
        lock[LockField.THREAD] = f.invoke("CreateThread", 0, 0, function, argument, 0, 0)

    def wait(self, f: Routine, lock: Record) -> None:
        f.invoke("SleepConditionVariableSRW", lock.at(LockField.CONDITION), lock.at(LockField.MUTEX), _INFINITE, 0)

    def join_thread(self, f: Routine, lock: Record) -> None:
        with f.when(lock[LockField.THREAD].differs(0)):
            f.invoke("WaitForSingleObject", lock[LockField.THREAD], _INFINITE)
            f.invoke("CloseHandle", lock[LockField.THREAD])


def explain_unreadable(f: Routine, model: Val, path: Val) -> Index:
    code = f.invoke_for_int("GetLastError")
    reason = formatted(f, "error %lld", code)  # it stays if Windows has no English
    f.invoke("FormatMessageA", _MESSAGE_FROM_SYSTEM_ON_ONE_LINE, 0, code, _ENGLISH, reason, TEXT_BYTES, 0)
    f.say(model, UNREADABLE, path, reason)
    return Result.BAD_WEIGHTS


def count_performance_cores(f: Routine) -> Index:
    """The cores of the highest efficiency class that the process may use."""
    size, masks = f.local(1), f.local(2)
    size[0] = masks[0] = masks[1] = 0
    f.invoke("GetProcessAffinityMask", -1, masks.at(0), masks.at(1))
    f.invoke_for_int("GetLogicalProcessorInformationEx", _RELATION_CORE, 0, size.address)
    start = f.invoke("malloc", size[0])
    f.return_if(start.equals(0), 0)
    with f.when(f.invoke_for_int("GetLogicalProcessorInformationEx", _RELATION_CORE, start, size.address).equals(0)):
        size[0] = 0
    position, best, count = f.variable(0), f.variable(0), f.variable(0)

    def field(offset: int, dtype: DType) -> Val:
        return (start + position.value + offset).as_pointer(dtype).load().to(I64)

    with f.forever() as leave_if:
        leave_if(position.value >= size[0])
        is_in_mask = field(_CORE_GROUP, DType.U16).equals(0) & (field(_CORE_MASK, I64) & masks[0]).differs(0)
        kind = field(_CORE_EFFICIENCY_CLASS, DType.U8)
        with f.when((masks[0].equals(masks[1]) | is_in_mask) & (kind >= best.value)):
            count.value = f.select(kind > best.value, 1, count.value + 1)
            best.value = kind
        position.value += field(_CORE_SIZE, DType.U32)
    f.invoke("free", start)
    return count.value
