"""An object file's calls to the C libraries of Linux, Android and Apple's systems."""

from __future__ import annotations

from tensorglass.backends.cpu.aot import cgroups, cores
from tensorglass.backends.cpu.aot.libc import UNREADABLE, Libc
from tensorglass.backends.cpu.aot.records import LockField, Result
from tensorglass.backends.cpu.aot.routines import I64, Record, Routine
from tensorglass.backends.cpu.llvm.values import Index, Val
from tensorglass.ir.dtypes import DType
from tensorglass.systems import macos
from tensorglass.systems.cgroups import CORES, MEMORY

_PROT_READ, _MAP_PRIVATE, _SEEK_END, _MADV_HUGEPAGE = 1, 2, 2, 14


class _Posix(Libc):
    lock, unlock, signal = "pthread_mutex_lock", "pthread_mutex_unlock", "pthread_cond_signal"
    free_aligned, yield_core = "free", "sched_yield"
    random_bytes = "arc4random_buf"
    errno_location: str
    open_nonblocking: int
    online_cores: int
    physical_pages: int
    """These two are names for `sysconf`."""

    def default_threads(self, f: Routine) -> Val:
        return f.maximum(f.invoke("sysconf", self.online_cores), 1)

    def memory_limit(self, f: Routine) -> Val:
        return f.invoke("sysconf", self.physical_pages) * f.invoke_for_int("getpagesize")

    def allocate_aligned(self, f: Routine, nbytes: Val, alignment: Val) -> Val:
        place = f.local(1)
        return f.select(f.invoke_for_int("posix_memalign", place.address, alignment, nbytes).equals(0), place[0], 0)

    def map_file(self, f: Routine, model: Val, path: Val, most: int) -> tuple[Val, Val, Val]:
        def say_why_if(failed: Val) -> None:
            with f.when(failed):
                errno = f.invoke(self.errno_location).as_pointer(DType.I32).load().to(I64)
                f.say(model, UNREADABLE, path, f.invoke("strerror", errno))

        file = f.invoke_for_int("open", path, self.open_nonblocking)
        say_why_if(file < 0)
        f.return_if(file < 0, Result.BAD_WEIGHTS)
        nbytes = f.maximum(f.invoke("lseek", file, 0, _SEEK_END), 0)
        mapped_bytes = f.minimum(f.maximum(nbytes, 1), most)
        mapping = f.invoke("mmap", 0, mapped_bytes, _PROT_READ, _MAP_PRIVATE, file, 0)
        say_why_if(mapping.equals(-1))
        f.invoke("close", file)
        f.return_if(mapping.equals(-1), Result.BAD_WEIGHTS)
        return mapping, mapped_bytes, nbytes

    def unmap(self, f: Routine, address: Val, nbytes: Val) -> None:
        f.invoke("munmap", address, nbytes)

    def seed(self, f: Routine) -> Val:
        place = f.local(1)
        place[0] = 0
        f.invoke(self.random_bytes, place.address, 8)
        return place[0]

    def start_thread(self, f: Routine, lock: Record, function: Val, argument: Index) -> None:
        f.invoke("pthread_mutex_init", lock.at(LockField.MUTEX), 0)
        f.invoke("pthread_cond_init", lock.at(LockField.CONDITION), 0)
        with f.when(f.invoke_for_int("pthread_create", lock.at(LockField.THREAD), 0, function, argument).differs(0)):
            lock[LockField.THREAD] = 0

    def wait(self, f: Routine, lock: Record) -> None:
        f.invoke("pthread_cond_wait", lock.at(LockField.CONDITION), lock.at(LockField.MUTEX))

    def join_thread(self, f: Routine, lock: Record) -> None:
        with f.when(lock[LockField.THREAD].differs(0)):
            f.invoke("pthread_join", lock[LockField.THREAD], 0)
        f.invoke("pthread_cond_destroy", lock.at(LockField.CONDITION))
        f.invoke("pthread_mutex_destroy", lock.at(LockField.MUTEX))


class _LinuxKernel(_Posix):
    open_nonblocking = 0o4000

    def default_threads(self, f: Routine) -> Val:
        return cores.performance_cores(f, super().default_threads(f))

    def prefer_huge_pages(self, f: Routine, address: Val, nbytes: Val) -> None:
        f.invoke("madvise", address, nbytes, _MADV_HUGEPAGE)


class Linux(_LinuxKernel):
    """glibc or musl."""

    link_advice = "Link its object file with -lm -pthread."
    errno_location, online_cores, physical_pages, random_bytes = "__errno_location", 84, 85, "getentropy"

    def default_threads(self, f: Routine) -> Val:
        return cgroups.limited(f, super().default_threads(f), CORES)

    def memory_limit(self, f: Routine) -> Val:
        return cgroups.limited(f, super().memory_limit(f), MEMORY)


class Android(_LinuxKernel):
    """Bionic. An app may not read its control groups. Its heap tags a pointer's top byte, so an address may be < 0."""

    link_advice = "Link its object file with -lm -Wl,-z,max-page-size=16384."
    errno_location, online_cores, physical_pages = "__errno", 0x61, 0x62


class Apple(_Posix):
    link_advice = "Its object file needs no library but the system's."
    errno_location, open_nonblocking, online_cores, physical_pages = "__error", 4, 58, 200
    yield_core = macos.YIELD

    def default_threads(self, f: Routine) -> Val:
        count = super().default_threads(f)
        for name in reversed(macos.CORE_COUNTS):
            answer = f.local(2)
            answer[0], answer[1] = 0, 8  # the value, of which 32 bits are written, and its room
            failure = f.invoke_for_int("sysctlbyname", f.text(name), answer.at(0), answer.at(1), 0, 0)
            count = f.select(failure.equals(0) & (answer[0] > 0), answer[0], count)
        return count
