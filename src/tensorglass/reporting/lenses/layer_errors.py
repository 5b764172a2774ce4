"""The error at each layer: what has built up there, and what that layer adds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from tensorglass.compare.layers import LayerComparison, LayerError, TwoWayComparison, layer_groups
from tensorglass.compare.pairing import map_feeds, pair_values
from tensorglass.compare.traces import Trace
from tensorglass.ir.graph import Graph, Value
from tensorglass.progress import Progress
from tensorglass.reporting.archive import Cell, Series
from tensorglass.reporting.drawing import LayerTable
from tensorglass.reporting.lens import Lens, Notebook, StageView
from tensorglass.samples.datasets import Feeds, Samples
from tensorglass.samples.evaluation import run_samples

ADDED, ACCUMULATED = "added error", "accumulated error"
_FIGURES = (ADDED, ACCUMULATED, ("PSNR", "dB"), "cosine", "largest error")

ErrorsByName: TypeAlias = dict[str, LayerError[Value]]


class ErrorRow(NamedTuple):
    names: tuple[str, ...]
    layers: list[int]
    error: LayerError[Any]

    @property
    def added(self) -> float:
        return self.error.added.relative_l2


def write_errors(found: Notebook, name_headings: Sequence[str], rows: Sequence[ErrorRow]) -> None:
    """`rows` has one for each compared tensor, in the model's order. A column shows each layer's worst row."""
    if not rows:
        return
    ranked = sorted(rows, key=lambda row: -row.added)
    worst = {row.layers[0]: row for row in reversed(ranked)}
    added = {layer: row.added for layer, row in worst.items()}
    accumulated = {layer: row.error.accumulated.relative_l2 for layer, row in worst.items()}
    found.fact("tensors compared", len(rows))
    note = "Relative L2 error, when both sides have the same inputs."
    found.column(ADDED, added, note=note, role="error", total="squares")
    found.column(ACCUMULATED, accumulated, note="Relative L2 error, with all that earlier layers added.")

    cells: list[list[Cell]] = []
    for row in ranked:
        total = row.error.accumulated
        cells.append([*row.names, row.added, total.relative_l2, total.psnr, total.cosine, total.max_absolute])
    found.table("errors", [*name_headings, *_FIGURES], cells, [row.layers for row in ranked])
    x, layers = [float(place) for place in range(len(rows))], [row.layers for row in rows]
    series = [
        Series("accumulated", x, [row.error.accumulated.relative_l2 for row in rows], "line", layers),
        Series("added", x, [row.added for row in rows], "points", layers),
    ]
    found.chart("error along the model", "tensor", "relative error", series)


class LayerErrors(Lens):
    """`measure` gives its results by the names of the imported graph's tensors."""

    name = "error per layer"

    def __init__(self, measure: Callable[[], ErrorsByName], imported: Graph, table: LayerTable) -> None:
        self._measure, self._imported, self._table = measure, imported, table

    def look(self, stage: StageView, found: Notebook) -> None:
        measured, graph = self._measure(), self._imported
        values = graph.named_values() | dict(zip(graph.output_names, graph.outputs, strict=True))
        names = {values[name]: name for name in measured if name in values}
        # The layers are read from the user's own graph, in which merged matmuls are still apart.
        groups = {names[value]: self._table.places(layers) for value, layers in layer_groups(graph, names).items()}
        rows = [
            ErrorRow((self._table.name(layers), name), layers, measured[name])
            for name, layers in groups.items()
            if layers
        ]
        write_errors(found, ("layer", "tensor"), rows)


def measure_twin(reference: Trace, subject: Trace, samples: Samples, progress: Progress) -> ErrorsByName:
    """For two forms of one model, whose tensors have the same names."""
    comparison = LayerComparison(reference, subject)
    list(run_samples(comparison.include, samples, "comparing layers", progress))
    return {error.value: error for error in comparison.errors}


def measure_other(reference: Trace, subject: Trace, samples: Samples, progress: Progress) -> ErrorsByName:
    """For two different models, whose tensors are paired on the first sample."""
    first = samples[0].feeds
    pairs = pair_values(reference, subject, map_feeds(first, reference.source), first)
    comparison = TwoWayComparison(reference, subject, pairs)

    def include(feeds: Feeds) -> None:
        comparison.include(map_feeds(feeds, reference.source), feeds)

    list(run_samples(include, samples, "comparing layers", progress))
    return {pairs[error.value]: error for error, _ in comparison.errors()}
