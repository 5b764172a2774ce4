"""An object file's count of the performance cores, as `systems.linux` makes it."""

from __future__ import annotations

from tensorglass.backends.cpu.aot.routines import Routine
from tensorglass.backends.cpu.aot.texts import append_line, formatted
from tensorglass.backends.cpu.llvm.values import Index, Val
from tensorglass.ir.dtypes import DType
from tensorglass.systems import linux, system_files

_MOST_CPUS = 1024


def performance_cores(f: Routine, otherwise: Val) -> Val:
    count, mask = f.variable(otherwise), f.local(_MOST_CPUS // 64).address
    with f.when(f.invoke_for_int("sched_getaffinity", 0, _MOST_CPUS // 8, mask).equals(0)):
        count.value = f.invoke(count_performance_cores, mask)
    return count.value


def count_performance_cores(f: Routine, mask: Val) -> Index:
    """Of the processors in an affinity mask. A core's speed is kept under the number of its first sibling."""
    speeds, fastest, count = f.local(_MOST_CPUS), f.variable(0), f.variable(0)
    f.invoke("memset", speeds.address, 0, 8 * _MOST_CPUS)
    efficient = _first_line(f, linux.INTEL_EFFICIENCY_CORES)
    with f.loop(0, _MOST_CPUS) as cpu:
        with f.when(((mask.as_pointer(DType.I64) + cpu // 64).load() >> cpu % 64 & 1).differs(0)):
            core = _first_number(f, linux.SIBLINGS, cpu, default=cpu) % _MOST_CPUS
            capacity = _first_number(f, linux.CAPACITY, core, default=linux.FULL_CAPACITY)
            speeds[core] = speed = f.maximum(capacity >> f.invoke(is_listed, efficient, core), 1)
            fastest.value = f.maximum(fastest.value, speed)
    with f.loop(0, _MOST_CPUS) as index:
        count.value += (100 * speeds[index] >= linux.LEAST_PERCENT * fastest.value).to(DType.I64)
    return count.value


def is_listed(f: Routine, text: Val, number: Val) -> Index:
    """In a text such as `0-3,8`. The end of a range reads as a negative number."""
    rest, previous = f.local(1), f.variable(0)
    rest[0] = text
    with f.forever() as leave_if:
        start = rest[0] + rest[0].as_pointer(DType.U8).load().equals(ord(",")).to(DType.I64)
        value = f.invoke("strtoll", start, rest.address, 10)
        leave_if(rest[0].equals(start))
        f.return_if(value.equals(number) | ((previous.value <= number) & (number <= -value) & (value < 0)), 1)
        previous.value = value
    return 0


def _first_line(f: Routine, path: str, *operands: Val) -> Val:
    text = formatted(f, "")
    f.invoke(append_line, formatted(f, f"%s{path}", f.text(system_files.ROOT), *operands), text)
    return text


def _first_number(f: Routine, path: str, cpu: Index, default: Index) -> Val:
    text, rest = _first_line(f, path, f.index(cpu).to(DType.I32)), f.local(1)
    number = f.invoke("strtoll", text, rest.address, 10)
    return f.select(rest[0].equals(text), default, number)
