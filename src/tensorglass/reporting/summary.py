"""The first screen, read from what the lenses found."""

from __future__ import annotations

import math
import statistics

from tensorglass.compare.tolerances import FLOAT32, QUANTIZED, ErrorBounds
from tensorglass.reporting.archive import Archive, Cell, Fact, Findings, Layer, Ranked, Stage, Summary
from tensorglass.reporting.drawing import MATMULS
from tensorglass.reporting.lenses.accuracy import MASKED, RELATIVE_ERROR, TOP1
from tensorglass.reporting.lenses.timing import DISTURBED, SHARE_OF_LIMIT, SPREAD
from tensorglass.reporting.modules import hides_module

SHOWN = 5
WORST_FIRST = ("bad", "warning", "good", "unknown")
HEADLINES = (RELATIVE_ERROR, "PSNR", TOP1, MASKED, "time", "weights", "arena")
_BUILT_IN = ("metadata", "accuracy", "time", "memory")
_OUTLIER = 4
"""A layer stands out if it adds this many times the median layer's error."""
_PREFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1, ""), (1e-3, "m"), (1e-6, "µ"), (1e-9, "n"))
_PREFIXED_UNITS = ("s", "B", "B/s", "FLOP", "FLOP/s")


def summarise(archive: Archive, bounds: ErrorBounds, subject: str, reference: str) -> Summary:
    """`subject` and `reference` are as a sentence would name them, such as "the float model"."""
    facts = latest_facts(archive.stages)
    errors, slowest = ranking(archive.stages, "error"), ranking(archive.stages, "time")
    summary = Summary(facts=[facts[name] for name in HEADLINES if name in facts])
    summary.errors = [entry for entry in errors[:SHOWN] if entry.value]
    summary.slowest = slowest[:SHOWN]
    total = number(facts["time"].value) if "time" in facts else None
    summary.disturbance = str(facts[DISTURBED].value) if DISTURBED in facts else ""
    spreads = layer_values(archive, SPREAD)
    for entry in summary.slowest:
        if total:
            spread = f", spread {spreads[entry.layers[0]]:.0%}" if entry.layers[0] in spreads else ""
            entry.note = f"{entry.value / total:.0%} of the time{spread}"

    error = number(facts[RELATIVE_ERROR].value) if RELATIVE_ERROR in facts else None
    outlier = _outlier(errors, bounds)
    subject = subject[:1].upper() + subject[1:]
    if error is None:
        summary.verdict = "The outputs were not compared with a reference."
    elif error <= bounds.good:
        summary.status = "warning" if outlier else "good"
        relation = "is close to" if bounds == QUANTIZED and error else "agrees with"
        summary.verdict = f"{subject} {relation} {reference}: {_amount(error)}."
    else:
        summary.status = "warning" if error <= bounds.bad else "bad"
        relation = "drifts from" if error <= bounds.bad else "is far from"
        summary.verdict = f"{subject} {relation} {reference}: {_amount(error)}."
    if outlier:
        summary.verdict += f" One layer stands out: {describe(archive.layers[outlier.layers[0]])}."

    if summary.status in ("warning", "bad") and summary.errors:
        summary.advice, summary.advice_layers = _accuracy_advice(archive, errors[0], bool(outlier), bounds)
    elif total and slowest:
        summary.advice, summary.advice_layers = _speed_advice(archive, slowest, total, bounds, summary.disturbance)
    summary.notes = [
        f"The lens {found.lens!r} failed at the stage {stage.name!r}: {found.failure}"
        for stage in archive.stages
        for found in stage.findings
        if found.failure
    ]
    return summary


def latest_facts(stages: list[Stage]) -> dict[str, Fact]:
    """The latest facts of the built-in lenses. Those about accuracy all come from the last stage that has any."""
    facts: dict[str, Fact] = {}
    accuracy: list[Fact] = []
    for found in (found for stage in stages for found in stage.findings if found.lens in _BUILT_IN):
        if found.lens == "accuracy":
            accuracy = found.facts
        else:
            facts |= {fact.name: fact for fact in found.facts}
    return facts | {fact.name: fact for fact in accuracy}


def ranking(stages: list[Stage], role: str) -> list[Ranked]:
    """The layers by their values in the last column that has this role, the highest first."""
    for found in (found for stage in reversed(stages) for found in stage.findings):
        for column in found.columns:
            if column.role == role and column.over == "layers":
                groups = _groups(found)
                values = {place: v for place, cell in enumerate(column.values) if (v := number(cell)) is not None}
                return sort([Ranked(groups.get(place, [place]), v, column.unit) for place, v in values.items()])
    return []


def layer_values(archive: Archive, name: str) -> dict[int, float]:
    """The numbers of the last column of this name, by layer."""
    columns = [column.values for _, column in archive.columns() if (column.name, column.over) == (name, "layers")]
    return {place: v for place, cell in enumerate(columns[-1] if columns else ()) if (v := number(cell)) is not None}


def sort(entries: list[Ranked]) -> list[Ranked]:
    return sorted(entries, key=lambda entry: -math.inf if math.isnan(entry.value) else -entry.value)


def number(cell: Cell) -> float | None:
    return None if cell is None or isinstance(cell, str | bool) else cell


def describe(layer: Layer) -> str:
    return f"{layer.op_type} {layer.name!r}" + (f" in {layer.module!r}" if hides_module(layer) else "")


def format_cell(cell: Cell, unit: str) -> str:
    value = number(cell)
    if value is None:
        return str(cell)
    if unit == "share":
        return "<0.1%" if 0 < value < 0.001 else ">99.9%" if 0.999 < value < 1 else f"{value:.1%}"
    if unit in _PREFIXED_UNITS and math.isfinite(value):
        for scale, prefix in _PREFIXES:
            if abs(value) >= scale * 0.9995:
                return f"{value / scale:.3g} {prefix}{unit}"
    return f"{value:.3g} {unit}".rstrip()


def _groups(found: Findings) -> dict[int, list[int]]:
    return {layers[0]: layers for table in found.tables for layers in reversed(table.layers) if layers}


def _amount(error: float) -> str:
    if math.isinf(error):
        return "an output differs in its shape, its NaNs or its infinities, or should be all zero"
    return f"the relative error is {error:.2g}" if error else "the outputs are identical"


def _outlier(errors: list[Ranked], bounds: ErrorBounds) -> Ranked | None:
    if len(errors) < 2 or errors[0].value <= bounds.good:
        return None
    return errors[0] if errors[0].value > _OUTLIER * statistics.median(e.value for e in errors[1:]) else None


def _accuracy_advice(archive: Archive, worst: Ranked, stands_out: bool, bounds: ErrorBounds) -> tuple[str, list[int]]:
    name = describe(archive.layers[worst.layers[0]])
    if bounds != QUANTIZED:
        advice = f"Look at {name}, which adds the most error, {worst.value:.2g}. `tensorglass verify` finds the cause."
    elif stands_out:
        advice = (
            f"Check the scales of {name}, or keep it in float: it alone adds a relative error of {worst.value:.2g}."
        )
    else:
        advice = (
            f"Many layers add error, and {name} the most, {worst.value:.2g}. "
            "Use a wider scheme, or let `tensorglass quantize --max-error` keep the worst in float."
        )
    return advice, worst.layers


def _speed_advice(
    archive: Archive, times: list[Ranked], total: float, bounds: ErrorBounds, disturbance: str
) -> tuple[str, list[int]]:
    shares = layer_values(archive, SHARE_OF_LIMIT)

    def spare(entry: Ranked) -> float:
        return entry.value * max(1 - shares.get(entry.layers[0], 1), 0)

    laggard = max(times, key=spare)
    matmuls = {place for node in archive.stages[0].nodes if node.op in MATMULS for place in node.layers[:1]}
    in_matmuls = sum(entry.value for entry in times if entry.layers[0] in matmuls)
    if bounds == FLOAT32 and in_matmuls > max(total / 2, 2 * spare(laggard)):
        share = in_matmuls / total
        return f"Try quantizing, with --quantize: float convolutions and matmuls take {share:.0%} of the time.", []
    if disturbance:
        return "Time it again on a quiet machine, before you act on any one layer's time.", []
    if spare(laggard) < total / 20:
        return "No one layer holds it back: none would save 5% of the time even at this machine's limit.", []
    advice = (
        f"Shrink or replace {describe(archive.layers[laggard.layers[0]])}: it takes {laggard.value / total:.0%} of the "
        f"time, and runs at {1 - spare(laggard) / laggard.value:.0%} of this machine's limit."
    )
    return advice, laggard.layers
