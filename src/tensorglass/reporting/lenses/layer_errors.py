"""The error at each layer: what has built up there, and what that layer adds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorglass.compare.layers import LayerComparison, layer_groups
from tensorglass.compare.metrics import Deviation
from tensorglass.compare.pairing import map_feeds, pair_values
from tensorglass.engine.graphs import with_fallback
from tensorglass.ir.graph import Graph
from tensorglass.progress import Progress
from tensorglass.quantize.running import Feeds, Subset
from tensorglass.reporting.archive import Cell, Series
from tensorglass.reporting.drawing import LayerTable
from tensorglass.reporting.lens import Lens, Notebook, Snapshot
from tensorglass.reporting.running import Compiled, Interpreted

ADDED, ACCUMULATED = "added error", "accumulated error"
_FIGURES = (ADDED, ACCUMULATED, ("PSNR", "dB"), "cosine", "largest error")


class Measured(NamedTuple):
    added: float
    accumulated: Deviation


class ErrorRow(NamedTuple):
    names: tuple[str, ...]
    layers: list[int]
    added: float
    accumulated: Deviation


def write_errors(found: Notebook, name_headings: Sequence[str], rows: Sequence[ErrorRow]) -> None:
    """There is a row for each compared tensor, in the model's order. A layer that leads several shows its worst."""
    if not rows:
        return
    ranked = sorted(rows, key=lambda row: -row.added)
    worst = {row.layers[0]: row for row in reversed(ranked)}
    added = {layer: row.added for layer, row in worst.items()}
    accumulated = {layer: row.accumulated.relative_l2 for layer, row in worst.items()}
    found.fact("tensors compared", len(rows))
    found.column(ADDED, added, note="Relative L2 error, when both sides have the same inputs.", role="error")
    found.column(ACCUMULATED, accumulated, note="Relative L2 error, with all that earlier layers added.")

    cells: list[list[Cell]] = [
        [*names, own, total.relative_l2, total.psnr, total.cosine, total.max_absolute]
        for names, _, own, total in ranked
    ]
    found.table("errors", [*name_headings, *_FIGURES], cells, [row.layers for row in ranked])
    x, layers = [float(place) for place in range(len(rows))], [row.layers for row in rows]
    series = [
        Series("accumulated", x, [row.accumulated.relative_l2 for row in rows], "line", layers),
        Series("added", x, [row.added for row in rows], "points", layers),
    ]
    found.chart("error along the model", "tensor", "relative error", series)


class LayerErrors(Lens):
    """`measure` gives its results by the names of the imported graph's tensors."""

    name = "error per layer"

    def __init__(self, measure: Callable[[], dict[str, Measured]], imported: Graph, table: LayerTable) -> None:
        self._measure, self._imported, self._table = measure, imported, table

    def look(self, stage: Snapshot, found: Notebook) -> None:
        measured, graph = self._measure(), self._imported
        values = graph.named_values() | dict(zip(graph.output_names, graph.outputs, strict=True))
        names = {values[name]: name for name in measured if name in values}
        # The layers are read from the user's own graph, in which merged products are still apart.
        groups = {names[value]: self._table.places(layers) for value, layers in layer_groups(graph, names).items()}
        rows = [
            ErrorRow((self._table.name(layers), name), layers, *measured[name])
            for name, layers in groups.items()
            if layers
        ]
        write_errors(found, ("layer", "tensor"), rows)


def measure_twin(
    reference: Interpreted | Compiled, subject: Interpreted | Compiled, samples: Subset, progress: Progress
) -> dict[str, Measured]:
    """For two forms of one model, whose tensors have the same names."""

    def measure() -> dict[str, Measured]:
        comparison = LayerComparison(reference.trace, subject.trace)
        for _ in samples.run(comparison.include, "comparing layers", progress):
            pass
        return {error.value: Measured(error.added.relative_l2, error.accumulated) for error in comparison.errors}

    return with_fallback(measure, reference.compiled, subject.compiled)


def measure_other(
    other: Interpreted | Compiled, subject: Interpreted | Compiled, samples: Subset, progress: Progress
) -> dict[str, Measured]:
    """Each model is led by the other in turn, and a layer adds the lesser of the two errors.

    A tensor with a spoiled scale can't hold the other model's values, which would put blame on its readers too.
    """

    def measure() -> dict[str, Measured]:
        feeds = samples.samples[samples.positions[0]].feeds
        pairs = pair_values(other.trace, subject.trace, map_feeds(feeds, other.graph), feeds)
        forward = LayerComparison(other.trace, subject.trace, pairs)
        backward = LayerComparison(subject.trace, other.trace, {ours: theirs for theirs, ours in pairs.items()})

        def include(feeds: Feeds) -> None:
            theirs = map_feeds(feeds, other.graph)
            forward.include(theirs, feeds)
            backward.include(feeds, theirs)

        for _ in samples.run(include, "comparing layers", progress):
            pass
        holders = subject.trace.holders
        reverse = {holders[error.value].value: error.added for error in backward.errors}
        return {
            name: Measured(
                min(e.added.relative_l2, reverse.get(holders[name].value, e.added).relative_l2), e.accumulated
            )
            for e in forward.errors
            for name in [pairs[e.value]]
        }

    return with_fallback(measure, other.compiled, subject.compiled)
