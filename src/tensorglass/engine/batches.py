"""Runs several calls of a model as one batch, each with its own caches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from tensorglass.engine import structures
from tensorglass.engine.state import State
from tensorglass.engine.variants import are_as_declared
from tensorglass.ir.dtypes import Array
from tensorglass.ir.signature import TensorSpec
from tensorglass.runtime.executable import Executable


def run_together(
    executable: Executable,
    specs: Mapping[str, TensorSpec],
    calls: Sequence[Mapping[str, Array]],
    states: Sequence[State] | None,
) -> list[dict[str, Any]] | None:
    """None if some call needs other code than that for the declared inputs. Then, as on an error, no state moves."""
    program = executable.program
    names = [port.name for port in program.inputs[: len(program.inputs) - len(program.caches)]]
    assemble = structures.assembler(tuple(port.name for port in program.outputs))
    if any(feeds.keys() != set(names) for feeds in calls):
        return None
    if states is None:
        if not all(are_as_declared(specs, {name: x.shape for name, x in feeds.items()}) for feeds in calls):
            return None
        return list(map(assemble, executable.run_batch([[feeds[name] for name in names] for feeds in calls])))

    caches = [state._as_caches() for state in states]
    with ExitStack() as locks:
        for state in sorted(states, key=id):
            locks.enter_context(state._lock)
        if not all(own._fits(feeds) for own, feeds in zip(caches, calls, strict=True)):
            return None
        results = executable.run_batch([own._arguments(executable, x) for own, x in zip(caches, calls, strict=True)])
        accepted = (own._accept(executable, outputs) for own, outputs in zip(caches, results, strict=True))
        return [assemble(list(parts.values())) for parts in accepted]
