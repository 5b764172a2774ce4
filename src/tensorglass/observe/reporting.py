"""Measures what was recorded into an archive."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

from tensorglass.ir.dtypes import Array
from tensorglass.observe.lenses import Delegation, FileMetadata, LayerErrors, draw
from tensorglass.observe.lineage import Family, Lineage, Recorded
from tensorglass.observe.samples import Chosen, choose_samples
from tensorglass.observe.verdict import conclude
from tensorglass.progress import Progress
from tensorglass.reporting import archive
from tensorglass.reporting.archive import Archive, Fact
from tensorglass.reporting.lens import Lens, Snapshot, examine
from tensorglass.reporting.lenses.accuracy import Accuracy
from tensorglass.samples.datasets import Source
from tensorglass.samples.images import ImageOptions


@dataclass(frozen=True)
class Settings:
    data: Source | None
    images: ImageOptions | None
    labels: bool
    samples: int
    lenses: Sequence[Lens]
    progress: Progress


class _Reference:
    """The samples of one model, and what its first stage makes of them."""

    def __init__(self, family: Family, chosen: Chosen) -> None:
        self.chosen, self._first = chosen, family.stages[0]
        self._run = functools.cache(self._run_once)

    def outputs(self, stage: Recorded) -> _Outputs:
        run = self._run if stage is self._first else self._run_once
        return _Outputs(functools.partial(run, stage), len(self.chosen.samples))

    def _run_once(self, stage: Recorded, sample: int) -> list[Array]:
        return stage.snapshot.run(list(self.chosen.samples[sample].feeds.values()))


@dataclass
class _Outputs:
    """Every lens may go through them."""

    run: Callable[[int], list[Array]]
    count: int

    def __iter__(self) -> Iterator[list[Array]]:
        return map(self.run, range(self.count))


def build_archive(title: str, lineage: Lineage, settings: Settings, failure: str, notes: Sequence[str]) -> Archive:
    """After Ctrl-C, the stages that remain are drawn but not measured."""
    result = Archive(title, [archive.Layer(*layer) for layer in lineage.layers], [])
    notes, errors = list(notes), LayerErrors(settings.samples)
    references: dict[Family, _Reference] = {}
    try:
        for family in lineage.families:
            chosen = choose_samples(family, settings.data, settings.images, settings.labels, settings.samples)
            references[family] = _Reference(family, chosen)
            notes += chosen.warnings
            count = f"{len(chosen.samples)} from {chosen.origin}"
            result.about.append(Fact("samples", count, note=f"for {family.stages[0].name!r} and what came of it"))
            if chosen.samples and chosen.origin != "the given data":
                notes.append(f"{family.stages[0].name!r} and its later stages were measured on {chosen.origin}.")
        for done, stage in enumerate(lineage.stages):
            settings.progress("measuring stages", done, len(lineage.stages))
            with closing(stage.snapshot):
                view = _view(stage, result, references[stage.family])
                result.stages.append(
                    examine(view, [FileMetadata(), Accuracy(), errors, Delegation(), *settings.lenses])
                )
    except KeyboardInterrupt:
        notes.append("Measuring was interrupted, so the last stages have no figures.")
        rest = lineage.stages[len(result.stages) :]
        result.stages += [examine(_view(stage, result), [FileMetadata(), Delegation()]) for stage in rest]
    result.summary = conclude(result, lineage, failure)
    result.summary.notes += notes
    return result


def _view(stage: Recorded, result: Archive, reference: _Reference | None = None) -> Snapshot:
    view = Snapshot(stage.name, result.layers, draw(stage), stage.description, stage)
    if reference and reference.chosen.samples:
        first = stage.family.stages[0]
        view.samples, view.outputs, view.method = (
            reference.chosen.samples,
            reference.outputs(stage),
            stage.snapshot.engine,
        )
        if stage is not first:
            view.expected, view.reference = reference.outputs(first), f"the stage {first.name!r}"
    return view
