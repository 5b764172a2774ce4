"""Compiles many kernels at once. One lock guards LLVM, so the other cores are used through child processes."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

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
    with ThreadPoolExecutor(_MOST_PROCESSES) as threads:
        children = [threads.submit(_in_a_child, share, isa) for share in others]
        yield from _compiled(own, isa)
        for share, child in zip(others, children, strict=True):
            yield from child.result() or _compiled(share, isa)


def _compiled(sources: Sequence[str], isa: InstructionSet) -> Iterator[tuple[str, bytes]]:
    return ((source, codegen.compile_object(source, isa)) for source in sources)


def _in_a_child(sources: Sequence[str], isa: InstructionSet) -> list[tuple[str, bytes]]:
    """Nothing, if the child can't be run."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
    try:
        command, job = [sys.executable, "-P", "-m", __name__], pickle.dumps((sources, isa))
        child = subprocess.run(command, input=job, capture_output=True, env=environment, check=True)
        return list(zip(sources, pickle.loads(child.stdout), strict=True))
    except (OSError, subprocess.SubprocessError, pickle.UnpicklingError, EOFError):
        return []


if __name__ == "__main__":
    pickle.dump([code for _, code in _compiled(*pickle.load(sys.stdin.buffer))], sys.stdout.buffer)
