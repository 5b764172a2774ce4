"""What the layers read on real samples. Only one sample's tensors are in memory at a time."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tensorglass.engine.graphs import CompiledGraph
from tensorglass.ir import ops
from tensorglass.ir.copying import GraphCopy
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Graph, Value
from tensorglass.passes.driver import remove_dead_code
from tensorglass.progress import Progress
from tensorglass.quantize.annotate import WeightLayer
from tensorglass.quantize.gptq import Moments
from tensorglass.runtime.device import Device
from tensorglass.samples.datasets import Sample
from tensorglass.samples.evaluation import run_samples

_MOMENTS_BYTES = 1 << 30
_DEEPEST = 16_384
_ROWS = 12_288
_ROWS_AT_ONCE = 1024


def stream(
    graph: Graph, values: Iterable[Value], samples: Sequence[Sample], device: Device, progress: Progress, phase: str
) -> Iterator[dict[Value, Array]]:
    """These tensors, for each sample in turn. Nothing after the last of them is computed."""
    wanted, copy = list(dict.fromkeys(values)), GraphCopy(graph)
    for node in graph.nodes:
        copy.add(node)
    probe = copy.finish(copy[value] for value in wanted)
    probe.output_names = [f"tensor {number}" for number in range(len(wanted))]
    remove_dead_code(probe)
    for _, arrays in run_samples(CompiledGraph(probe, device, progress).run, samples, phase, progress):
        yield dict(zip(wanted, arrays, strict=True))


def moments(
    graph: Graph, layers: Iterable[WeightLayer], samples: Sequence[Sample], device: Device, progress: Progress
) -> Iterator[tuple[WeightLayer, Moments]]:
    """For as many layers at a time as fit in memory. Those that are too deep, grouped or nested are left out."""
    readers: dict[object, list[WeightLayer]] = {}
    for layer in layers:
        is_grouped = isinstance(layer.node.op, ops.Conv) and (layer.node.op.groups > 1 or layer.node.op.symbols())
        if not (layer.is_table or layer.is_nested or is_grouped or _depth(layer) > _DEEPEST):
            readers.setdefault((layer.input, layer.node.op, layer.weights.shape[2:]), []).append(layer)
    pending = list(readers.values())
    while pending:
        totals = np.cumsum([4 * _depth(first) ** 2 for first, *_ in pending])
        count = max(int(totals.searchsorted(_MOMENTS_BYTES)), 1)
        sums, pending = {_Sums(alike[0]): alike for alike in pending[:count]}, pending[count:]
        for arrays in stream(graph, (own.layer.input for own in sums), samples, device, progress, "weighing inputs"):
            for own in sums:
                own.include(arrays[own.layer.input], math.ceil(_ROWS / len(samples)))
        for done, own in enumerate(list(sums)):
            progress("rounding weights", done, count)
            alike, found = sums.pop(own), own.finish()
            yield from ((layer, found) for layer in alike if found)


def some_rows(x: Array, most: int) -> Array:
    """Evenly spaced, from the first on, which in a transformer is often unlike the others."""
    rows = x.reshape(-1, x.shape[-1])
    return rows if len(rows) <= most else rows[np.linspace(0, len(rows) - 1, most).astype(int)]


def _depth(layer: WeightLayer) -> int:
    return int(layer.weights.data.size // layer.channels)


class _Sums:
    def __init__(self, layer: WeightLayer) -> None:
        self.layer, self._waiting, self._rows = layer, list[Array](), 0
        self._products, self._total = np.zeros((_depth(layer),) * 2, np.float32), np.zeros(_depth(layer))

    def include(self, x: Array, most: int) -> None:
        op, kernel = self.layer.node.op, self.layer.weights.data.shape[2:]
        if isinstance(op, ops.Conv):
            padded, positions = op.window.pad(x, 0), op.window.positions(x.shape[2:], kernel)
            taps = (np.moveaxis(padded[index], 1, -1) for _, index in op.window.taps(kernel, positions))  # type: ignore[arg-type]
            x = np.concatenate([some_rows(tap, most) for tap in taps], axis=1)
        self._waiting.append(some_rows(x, most))
        if sum(map(len, self._waiting)) >= _ROWS_AT_ONCE:
            self._add_waiting()

    def finish(self) -> Moments | None:
        """None if there were no rows, or some that are not finite."""
        self._add_waiting()
        if not self._rows or not np.isfinite(self._products).all():
            return None
        products, self._products = self._products / self._rows, np.empty((0, 0), np.float32)
        return Moments(products, self._total / self._rows, self._rows)

    def _add_waiting(self) -> None:
        if self._waiting:
            rows, self._waiting = np.concatenate(self._waiting), []
            with np.errstate(all="ignore"):
                self._products += rows.T @ rows
                self._total += rows.sum(0)
            self._rows += len(rows)
