"""Takes samples through a stage's graph, in NumPy or as native code."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence

from tensorglass.compare.traces import InterpretedTrace, NativeTrace
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Graph
from tensorglass.ir.interpreter import Interpreter
from tensorglass.progress import Progress
from tensorglass.quantize.running import Feeds, Subset
from tensorglass.reporting.drawing import Sizes
from tensorglass.runtime.device import Device

_INTERPRETED_FLOPS = 20 * 10**9
"""For each stage, which always gets one sample."""
_FLOPS_PER_NUMPY_CALL = 10**6
_KEPT_BYTES = 128 << 20


class Interpreted:
    method = "this graph, in NumPy"
    compiled = None

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    @functools.cached_property
    def trace(self) -> InterpretedTrace:
        return InterpretedTrace(self.graph)

    def run(self, feeds: Feeds) -> list[Array]:
        outputs = Interpreter().run(self.graph, feeds)
        return [outputs[name] for name in self.graph.output_names]


class Compiled:
    """One compilation serves for outputs, for each layer's tensors and for times."""

    method = "the compiled kernels"

    def __init__(self, graph: Graph, device: Device, progress: Progress) -> None:
        self.graph, self.trace = graph, NativeTrace(graph, device, progress)
        self.compiled = self.trace.compiled
        self.run = self.compiled.run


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
