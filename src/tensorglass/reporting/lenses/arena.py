"""How much of the arena is in use at each step."""

from __future__ import annotations

import copy
import itertools

from tensorglass.ir import dims
from tensorglass.reporting.archive import Series
from tensorglass.reporting.drawing import LayerTable, SampleSizes, Work
from tensorglass.reporting.lens import Lens, Notebook, StageView
from tensorglass.schedule.planner import find_lifetimes, plan_memory
from tensorglass.schedule.steps import Schedule, walk

ARENA = "arena"


class Arena(Lens):
    name = "memory"

    def __init__(self, plan: Schedule, sizes: SampleSizes, table: LayerTable) -> None:
        self._plan, self._sizes, self._table = plan, sizes, table

    def look(self, stage: StageView, found: Notebook) -> None:
        memory, steps = plan_memory(self._plan), list(walk(self._plan.steps))
        sizes = copy.copy(self._sizes)
        sizes.known = dict(sizes.known)
        for name, offset in memory.definitions:
            sizes.known |= dict.fromkeys(dims.symbols(name), sizes.of(offset))
        changes = [0] * (len(steps) + 1)
        for buffer, (first, last) in find_lifetimes(self._plan.steps).items():
            if buffer in memory.offsets:  # its steps are counted from 1
                changes[first - 1] += sizes.of(buffer.nbytes)
                changes[last] -= sizes.of(buffer.nbytes)
        work = [(s, used) for s, used in zip(steps, itertools.accumulate(changes), strict=False) if isinstance(s, Work)]
        live, total = [float(used) for _, used in work], sizes.of(memory.arena_bytes)
        found.fact(ARENA, total, "B", "without buffers whose sizes depend on data" if memory.blocks else "")
        found.fact("most in use", max(live, default=0), "B")
        if work:
            x, layers = [float(i) for i in range(len(work))], [self._table.places(step.provenance) for step, _ in work]
            series = [Series("in use", x, live, "steps", layers), Series(ARENA, [x[0], x[-1]], [total, total])]
            found.chart("arena over time", "kernel", ("memory", "B"), series)
            found.column("arena in use", dict(enumerate(live, len(self._plan.inputs))), "B", over="nodes")
