"""Compiles many kernels at once. One lock guards LLVM, so the other cores are used through child processes."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress

from tensorglass.children import Child, parent_channel, python_command
from tensorglass.cpu.isa import InstructionSet
from tensorglass.cpu.llvm import codegen
from tensorglass.runtime.host import available_cores

_TEXT_PER_PROCESS = 600_000
"""About a second of LLVM's time, which is worth starting a Python for."""
_MOST_PROCESSES = 8


def compile_objects(sources: Sequence[str], isa: InstructionSet) -> Iterator[tuple[str, bytes]]:
    """Each source with its object code, in any order."""
    can_spawn = bool(sys.executable) and not getattr(sys, "frozen", False)
    count = min(available_cores(), _MOST_PROCESSES, sum(map(len, sources)) // _TEXT_PER_PROCESS) if can_spawn else 1
    own, *others = (sorted(sources, key=len, reverse=True)[first :: max(count, 1)] for first in range(max(count, 1)))
    with ExitStack() as stack:
        children = [_start(stack) for _ in others]
        for share, child in zip(others, children, strict=True):
            if child:
                child.send((share, isa))
        yield from _compiled(own, isa)
        for share, child in zip(others, children, strict=True):
            yield from _result(child, share) or _compiled(share, isa)


def _compiled(sources: Sequence[str], isa: InstructionSet) -> Iterator[tuple[str, bytes]]:
    return ((source, codegen.compile_object(source, isa)) for source in sources)


def _start(stack: ExitStack) -> Child | None:
    try:
        child = Child(python_command(__name__), {"OPENBLAS_NUM_THREADS": "1"})
    except OSError:
        return None
    stack.callback(child.close)
    return child


def _result(child: Child | None, sources: Sequence[str]) -> list[tuple[str, bytes]]:
    """Nothing, if the child could not be run."""
    with suppress(ChildProcessError):
        return list(zip(sources, child.receive(), strict=True)) if child else []
    return []


def _serve() -> None:
    parent = os.getppid()
    with parent_channel() as (requests, reply):
        for sources, isa in requests:
            objects = []
            for _, code in _compiled(sources, isa):
                if os.getppid() != parent:  # it was killed
                    return
                objects.append(code)
            reply(objects)


if __name__ == "__main__":
    _serve()
