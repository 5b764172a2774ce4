"""Takes samples through a stage's graph, in NumPy or as native code."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from tensorglass.compare.traces import InterpretedTrace, NativeTrace
from tensorglass.cpu import backend, schedule
from tensorglass.engine import compiler
from tensorglass.engine.compiler import Progress, collector_paused
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Graph
from tensorglass.ir.interpreter import Interpreter
from tensorglass.observe.drawing import Sizes
from tensorglass.passes.driver import Driver
from tensorglass.quantize.running import Feeds, Subset
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.executable import AssumptionError, Executable

T = TypeVar("T")

_INTERPRETED_FLOPS = 20 * 10**9
"""For each stage, which always gets one sample."""
_FLOPS_PER_NUMPY_CALL = 10**6
_KEPT_BYTES = 128 << 20


class Interpreted:
    method = "this graph, in NumPy"

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    @functools.cached_property
    def trace(self) -> InterpretedTrace:
        return InterpretedTrace(self.graph)

    def run(self, feeds: Feeds) -> list[Array]:
        outputs = Interpreter().run(self.graph, feeds)
        return [outputs[name] for name in self.graph.output_names]

    def assume_nothing(self) -> None:
        """It never did."""


class Compiled:
    """One compilation serves for outputs, for each layer's tensors and for times."""

    method = "the compiled kernels"

    def __init__(self, graph: Graph, threads: int, progress: Progress) -> None:
        self.graph, self.threads, self._progress = graph, threads, progress
        self._compile(optimistic=True)

    def run(self, feeds: Feeds) -> list[Array]:
        try:
            return self.trace.executable.run(self.trace.arguments(feeds))
        except AssumptionError:
            self.assume_nothing()
            return self.trace.executable.run(self.trace.arguments(feeds))

    def assume_nothing(self) -> None:
        if self._is_optimistic:
            self._compile(optimistic=False)

    def _compile(self, optimistic: bool) -> None:
        driver = Driver()
        self.trace = NativeTrace(self.graph, self.threads, optimistic, driver, self._progress)
        self.log, self._is_optimistic = driver.log, optimistic
        self.plan = self.trace.plan._replace(
            steps=[s for s in self.trace.plan.steps if not isinstance(s, schedule.Tap)]
        )


def whatever_the_values(work: Callable[[], T], *runners: Interpreted | Compiled) -> T:
    """Starts again if a trace meets what it assumed away, such as a NaN."""
    try:
        return work()
    except AssumptionError:
        for runner in runners:
            runner.assume_nothing()
        return work()


def link(plan: schedule.Schedule, threads: int) -> Executable:
    """A tapped plan's kernels are in the cache already, so its twin without the pauses costs little."""
    with collector_paused():
        built = backend.build(plan, compiler.host_target(threads).isa, Cache(), lambda *_: None)
    return Executable(*built, threads)


def affordable_runs(graph: Graph, sizes: Sizes) -> int:
    """As many as NumPy gets through in a second or two."""
    cost = sum(sizes.flops(node) + _FLOPS_PER_NUMPY_CALL for node in graph.walk())
    return _INTERPRETED_FLOPS // max(cost, 1)


def first(samples: Subset, count: int) -> Subset:
    return Subset(samples.samples, samples.positions[: max(count, 1)])


class Results:
    """The outputs for each sample, computed when first asked for, and kept as long as they are small."""

    def __init__(self, run: Callable[[Feeds], Sequence[Array]], samples: Subset, progress: Progress) -> None:
        self._run, self._samples, self._progress = run, samples, progress
        self._kept: dict[int, Sequence[Array]] = {}
        self._room = _KEPT_BYTES

    def __iter__(self) -> Iterator[Sequence[Array]]:
        samples, positions = self._samples
        for done, position in enumerate(positions):
            if position in self._kept:
                yield self._kept[position]
                continue
            self._progress("measuring", done, len(positions))
            ((_, outputs),) = Subset(samples, [position]).run(self._run, "", lambda *_: None)
            if self._room > 0:
                self._kept[position] = outputs
                self._room -= sum(array.nbytes for array in outputs)
            yield outputs
