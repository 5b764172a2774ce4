"""An object file's reading of the limits that `systems.cgroups` describes."""

from __future__ import annotations

from collections.abc import Sequence

from tensorglass.backends.cpu.aot.routines import Routine
from tensorglass.backends.cpu.aot.texts import TEXT_BYTES, append_line, formatted
from tensorglass.backends.cpu.llvm.values import Index, Val
from tensorglass.ir.dtypes import DType
from tensorglass.systems import system_files
from tensorglass.systems.cgroups import MEMBERSHIP, Setting


def limited(f: Routine, amount: Val, settings: Sequence[Setting]) -> Val:
    """`amount`, or the lowest limit if that is less."""
    least = f.variable(amount)
    for setting in settings:
        group, numbers, rest = formatted(f, ""), formatted(f, ""), f.local(1)
        f.invoke(find_group, f.text(f",{setting.controller},"), group)
        with f.forever() as leave_if:
            _end_at(numbers)
            for name in setting.files:
                path = formatted(f, "%s%s/%s", f.text(system_files.ROOT + setting.mount), group, f.text(name))
                f.invoke(append_line, path, numbers)
            limit = f.invoke("strtoll", numbers, rest.address, 10)
            period = f.maximum(f.invoke("strtoll", rest[0], 0, 10), 1)
            with f.when(limit > 0):
                least.value = f.minimum(least.value, (limit - 1) // period + 1)
            last_slash = f.invoke("strrchr", group, ord("/"))
            leave_if(last_slash.equals(0))
            _end_at(last_slash)
    return least.value


def find_group(f: Routine, controller: Val, group: Val) -> Index:
    """Copies the process's group to `group`, if it has one. `controller` has a comma on each side."""
    file = f.invoke("fopen", f.text(system_files.ROOT + MEMBERSHIP), f.text("r"))
    f.return_if(file.equals(0), 0)
    line, rest = formatted(f, ""), f.local(1)
    with f.forever() as leave_if:
        leave_if(f.invoke("fgets", line, TEXT_BYTES, file).equals(0))
        rest[0] = line
        _, controllers, path = (f.invoke("strsep", rest.address, f.text(end)) for end in "::\n")
        with f.when(path.differs(0)):
            with f.when(f.invoke("strstr", formatted(f, ",%s,", controllers), controller).differs(0)):
                f.invoke("strcpy", group, path)
    return f.invoke("fclose", file)


def _end_at(address: Val) -> None:
    address.as_pointer(DType.U8).store(0)
