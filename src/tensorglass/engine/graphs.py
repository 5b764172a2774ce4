"""Compiles and runs a graph that is in memory and has no file. Every tool that needs that does it here."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from tensorglass.backends.objects import link_schedule
from tensorglass.collector import collector_paused
from tensorglass.engine import compiler
from tensorglass.ir.copying import GraphCopy
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Graph, Value
from tensorglass.progress import Progress, silent
from tensorglass.runtime import memory
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.device import Device
from tensorglass.runtime.executable import AssumptionError, Executable
from tensorglass.schedule.steps import Tap

T = TypeVar("T")


class CompiledGraph:
    """The graph is left as it was. Unlike a `Model`, this trusts its feeds to have the right types and ranks.

    With `taps`, it keeps the graph as it was lowered (`fused`), its steps (`plan`) and what the passes did (`log`).
    A fallback replaces them.
    """

    def __init__(
        self, graph: Graph, device: Device, progress: Progress = silent, taps: compiler.Taps | None = None
    ) -> None:
        self.device, self._graph, self._progress, self._taps = device, graph, progress, taps
        self._executable, self._is_speculative = self._compile(speculative=True), True

    def run(self, feeds: Mapping[str, Any]) -> list[Any]:
        return with_fallback(lambda: self._executable.run(self.arguments(feeds)), self)

    def trace(self, feeds: Mapping[str, Array]) -> Iterator[tuple[Value, Array]]:
        """As `Executable.trace`. It may raise `AssumptionError` midway, so use it inside `with_fallback`."""
        return ((self._tapped[number], array) for number, array in self._executable.trace(self.arguments(feeds)))

    def without_taps(self) -> Executable:
        """The same program with no pauses, for timing. The kernels are in the cache already, so this costs little."""
        with collector_paused():
            return self.device.load(*link_schedule(self.plan, self._backend, Cache()))

    def arguments(self, feeds: Mapping[str, Any]) -> list[Any]:
        given = (feeds[port.name] for port in self._executable.program.inputs)
        return [
            memory.row_major(np.asarray(x), x.dtype) if isinstance(x, np.ndarray | np.generic) else x for x in given
        ]

    def assume_nothing(self) -> None:
        if self._is_speculative:
            self._executable, self._is_speculative = self._compile(speculative=False), False

    def _compile(self, speculative: bool) -> Executable:
        tapped: list[Value] = []

        def taps(fused: Graph) -> list[Value]:
            tapped.extend(self._taps(fused) if self._taps else ())
            return tapped

        backend = compiler.backend_for(self.device.platform, speculative)
        with collector_paused():
            graph = GraphCopy(self._graph).whole()
            program, weights, plan, log, _ = compiler.build(graph, backend, Cache(), self._progress, taps=taps)
        self._backend, self._tapped = backend, tapped
        if self._taps:  # they hold a second copy of the weights, which only a tool that looks inside should pay for
            self.fused, self.log = graph, log
            self.plan = plan._replace(steps=backend.chain([step for step in plan.steps if not isinstance(step, Tap)]))
        return self.device.load(program, weights)


def with_fallback(work: Callable[[], T], *graphs: CompiledGraph | None) -> T:
    """Does the work again, on code that assumes nothing, if speculative code meets an unusual case such as a NaN."""
    try:
        return work()
    except AssumptionError:
        for graph in filter(None, graphs):
            graph.assume_nothing()
        return work()
