"""Measures the recorded stages, and builds an archive of the results."""

from __future__ import annotations

import hashlib
import math
import os
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from tensorglass.errors import InputError
from tensorglass.observe.layer_errors import StageLayerErrors
from tensorglass.observe.lenses import Delegation, FileMetadata, draw
from tensorglass.observe.lineage import Family, Lineage, Recorded
from tensorglass.observe.samples import choose_samples
from tensorglass.observe.verdict import conclude
from tensorglass.progress import Progress
from tensorglass.reporting import archive
from tensorglass.reporting.archive import Archive, Fact
from tensorglass.reporting.lens import Lens, Outputs, StageView, examine, require_lenses
from tensorglass.reporting.lenses.accuracy import Accuracy
from tensorglass.samples.datasets import Sample, Source, refuse_sample_options
from tensorglass.samples.evaluation import CachedOutputs
from tensorglass.samples.images import ImageOptions


@dataclass
class ObserverSettings:
    data: Source | None
    images: ImageOptions | None
    labels: bool
    samples: int
    lenses: Iterable[Lens]
    progress: Progress

    def __post_init__(self) -> None:
        """Checked before the script spends its time. Paths become absolute, since it may change the working folder."""
        if not isinstance(self.samples, int) or self.samples < 1:
            raise InputError(f"samples must be a whole number of at least 1, not {self.samples!r}")
        if self.data is None:
            refuse_sample_options(self.images, self.labels)
        if isinstance(self.data, str | os.PathLike):
            if not os.path.exists(self.data):
                raise InputError(
                    f"there is no data at {os.fspath(self.data)}; give a folder of .npz files or of images"
                )
            self.data = Path(self.data).absolute()
        self.lenses = require_lenses(self.lenses)


def build_archive(
    title: str, lineage: Lineage, settings: ObserverSettings, failure: str, notes: Sequence[str]
) -> Archive:
    """After Ctrl-C, the stages that remain are drawn but not measured."""
    result = Archive(title, [archive.Layer(*layer) for layer in lineage.layers], [])
    notes, errors = list(notes), StageLayerErrors(settings.samples)
    references: dict[Family, tuple[Sequence[Sample], CachedOutputs]] = {}
    identity = hashlib.sha256()  # of what each model first computed
    try:
        for family in lineage.families:
            chosen = choose_samples(family, settings.data, settings.images, settings.labels, settings.samples)
            # All of these are kept, since a stage's process has ended by the time later stages are compared with it.
            references[family] = chosen.samples, _outputs(family.stages[0], chosen.samples, room=math.inf)
            notes += chosen.warnings
            count = f"{len(chosen.samples)} from {chosen.origin}"
            result.about.append(Fact("samples", count, note=f"for {family.stages[0].name!r} and what came of it"))
            if chosen.samples and chosen.origin != "the given data":
                notes.append(f"{family.stages[0].name!r} and its later stages were measured on {chosen.origin}.")
        for done, stage in enumerate(lineage.stages):
            settings.progress("measuring stages", done, len(lineage.stages))
            with closing(stage.snapshot):
                view = _view(stage, result, *references[stage.family])
                result.stages.append(
                    examine(view, [FileMetadata(), Accuracy(), errors, Delegation(), *settings.lenses])
                )
                has_run = not any(found.failure for found in result.stages[-1].findings if found.lens == Accuracy.name)
                if has_run and stage is stage.family.stages[0]:
                    identity.update(b"".join(y.tobytes() for y in next(iter(view.outputs or ()), ())))
    except KeyboardInterrupt:
        notes.append("Measuring was interrupted, so the last stages have no figures.")
        rest = lineage.stages[len(result.stages) :]
        result.stages += [examine(_view(stage, result), [FileMetadata(), Delegation()]) for stage in rest]
    result.reference = identity.hexdigest()
    result.summary = conclude(result, lineage, failure)
    result.summary.notes += notes
    return result


def _outputs(stage: Recorded, samples: Sequence[Sample], room: float) -> CachedOutputs:
    return CachedOutputs(lambda sample: stage.snapshot.run(list(sample.feeds.values())), samples, room=room)


def _view(
    stage: Recorded, result: Archive, samples: Sequence[Sample] = (), expected: Iterable[Outputs] = ()
) -> StageView:
    view, first = StageView(stage.name, result.layers, draw(stage), stage.description, stage), stage.family.stages[0]
    if samples:
        view.samples, view.outputs, view.method = samples, expected, stage.snapshot.engine
        if stage is not first:
            view.outputs = _outputs(stage, samples, room=0)
            view.expected, view.reference = expected, f"the stage {first.name!r}"
    return view
