"""Runs a graph that was built in memory and has no file."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tensorglass.engine import compiler
from tensorglass.ir.copying import GraphCopy
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Graph
from tensorglass.runtime import memory
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.executable import AssumptionError, Executable


class CompiledGraph:
    """The graph is left as it was. Unlike a `Model`, this trusts its feeds to have the right types and ranks."""

    def __init__(self, graph: Graph, threads: int, progress: compiler.Progress) -> None:
        self._graph, self._threads, self._progress = graph, threads, progress
        self._executable = self._compile(optimistic=True)

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        given = [np.asarray(feeds[port.name]) for port in self._executable.program.inputs]
        arrays = [memory.row_major(x, x.dtype) for x in given]
        try:
            return self._executable.run(arrays)
        except AssumptionError:
            self._executable = self._compile(optimistic=False)
            return self._executable.run(arrays)

    def _compile(self, optimistic: bool) -> Executable:
        target = compiler.host_target(self._threads, optimistic)
        with compiler.collector_paused():
            program, weights = compiler.build(GraphCopy(self._graph).whole(), target, Cache(True), self._progress)
        return Executable(program, weights, self._threads)
