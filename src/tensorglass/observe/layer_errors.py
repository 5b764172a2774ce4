"""The error at each layer of a stage, against the first stage of its model."""

from __future__ import annotations

from functools import partial

from tensorglass.compare.layers import LayerError, measure_sample, take_ancestors
from tensorglass.compare.traces import Holder
from tensorglass.observe.lineage import Recorded
from tensorglass.observe.snapshot import Inputs, SnapshotStep
from tensorglass.reporting.lens import Lens, Notebook, StageView
from tensorglass.reporting.lenses.layer_errors import ErrorRow, LayerErrors, write_errors


class StageLayerErrors(Lens):
    name = LayerErrors.name

    def __init__(self, samples: int) -> None:
        self._samples = samples

    def look(self, stage: StageView, found: Notebook) -> None:
        recorded: Recorded = stage.graph
        first = recorded.family.stages[0]
        if recorded is first or not (recorded.snapshot.is_traceable and first.snapshot.is_traceable):
            return
        samples = [list(sample.feeds.values()) for sample in stage.samples[: self._samples]]
        pairs = {ours: recorded.holders[layer] for layer, ours in first.holders.items() if layer in recorded.holders}
        pairs = _comparable(first, recorded, pairs, samples[0]) if samples and pairs else {}
        errors = {ours: LayerError(Holder(ours), Holder(theirs)) for ours, theirs in pairs.items()}
        for inputs in samples if errors else ():
            measure_sample(errors.values(), partial(first.snapshot.trace, inputs), recorded.snapshot.trace(inputs))

        rows, taken = [], set[SnapshotStep]()
        for root in filter(errors.__contains__, first.snapshot.steps):
            steps = take_ancestors(root, lambda step: step.inputs, taken)
            if layers := sorted({first.origin[step] for step in steps if step in first.origin}):
                rows.append(ErrorRow((stage.layers[layers[0]].name,), layers, errors[root]))
        write_errors(found, ("layer",), rows)


def _comparable(
    first: Recorded, stage: Recorded, pairs: dict[SnapshotStep, SnapshotStep], inputs: Inputs
) -> dict[SnapshotStep, SnapshotStep]:
    """A tensor that has changed its shape, or has become integer codes, no longer means what it did."""
    ours, theirs = (
        {step: (array.shape, array.dtype.kind in "iub") for step, array in each.snapshot.trace(inputs)}
        for each in (first, stage)
    )
    return {a: b for a, b in pairs.items() if a in ours and ours[a] == theirs.get(b)}
