"""The first screen of a script's report: how it ended, and the stage and the layer that lost most accuracy."""

from __future__ import annotations

import dataclasses
import itertools

from tensorglass.compare.tolerances import FLOAT16, FLOAT32, QUANTIZED
from tensorglass.observe.lineage import Lineage, Recorded
from tensorglass.reporting.archive import Archive, Stage, Summary
from tensorglass.reporting.lenses.accuracy import RELATIVE_ERROR, Accuracy
from tensorglass.reporting.summary import WORST_FIRST, describe, latest_facts, number, summarise

_HEADLINES = ("delegated", "partitions", "file size")


def conclude(archive: Archive, lineage: Lineage, failure: str) -> Summary:
    """If there are several models, the summary is that of the worst."""
    records = dict(zip(lineage.stages, archive.stages, strict=True))
    summaries = [_of_model(archive, {stage: records[stage] for stage in family.stages}) for family in lineage.families]
    nothing = Summary("No stage was recorded: nothing was exported, quantized or lowered.")
    summary = min(reversed(summaries), key=lambda each: WORST_FIRST.index(each.status), default=nothing)
    summary.notes += [line for other in summaries if other is not summary for line in (other.verdict, *other.notes)]
    if failure:
        after = f", after the stage {archive.stages[-1].name!r}" if archive.stages else ""
        summary.verdict, summary.status = f"{failure.rstrip('.')}{after}. {summary.verdict}", "bad"
    return summary


def _of_model(archive: Archive, records: dict[Recorded, Stage]) -> Summary:
    first, last = next(iter(records)), next(reversed(records))
    errors = {
        stage: error
        for stage, record in records.items()
        if (fact := latest_facts([record]).get(RELATIVE_ERROR)) and (error := number(fact.value)) is not None
    }
    judged, steps = next(reversed(errors), last), [step for stage in records for step in stage.snapshot.steps]
    is_quantized = any(step.role == "encoding" for step in steps)
    bounds = QUANTIZED if is_quantized else FLOAT16 if any("float16[" in step.type for step in steps) else FLOAT32
    stages = list(records.values())
    count = list(records).index(judged) + 1
    summary = summarise(
        dataclasses.replace(archive, stages=stages[:count]), bounds, f"the stage {judged.name!r}", repr(first.name)
    )
    summary.facts += [fact for found in records[last].findings for fact in found.facts if fact.name in _HEADLINES]

    if errors.get(judged, 0) > FLOAT32.good:
        pairs = zip(errors, itertools.pairwise([0.0, *errors.values()]), strict=True)
        rises = {stage: now - before for stage, (before, now) in pairs if now > before}
        culprit = max(rises, key=rises.__getitem__)
        summary.verdict += f" The error rises most at {culprit.name!r}." if len(errors) > 1 else ""
        _advise(summary, archive, culprit)
    for record in stages[count:]:
        for failure in (found.failure for found in record.findings if found.failure and found.lens == Accuracy.name):
            summary.verdict = f"The stage {record.name!r} could not be run: {failure.rstrip('.')}. {summary.verdict}"
            summary.status = "bad" if summary.status == "bad" else "warning"  # this machine may lack the back end
    return summary


def _advise(summary: Summary, archive: Archive, culprit: Recorded) -> None:
    """Replaces the usual advice, which applies only to tensorglass's own pipeline."""
    summary.advice, summary.advice_layers = "", []
    if not culprit.snapshot.is_traceable:
        summary.advice = "Look at the delegates and the runtime's kernels: the same graph does better in PyTorch."
    elif summary.errors:
        summary.advice_layers = layers = summary.errors[0].layers
        is_quantized = any(s.role == "encoding" and set(layers) & set(each) for s, each in culprit.layers.items())
        remedy = "keep it in float, or give it more bits" if is_quantized else f"see what {culprit.name!r} made of it"
        summary.advice = f"The layer that adds most error is {describe(archive.layers[layers[0]])}: {remedy}."
