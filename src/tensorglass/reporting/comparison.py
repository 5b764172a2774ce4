"""Two archives as one, with what changed from the first to the second."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable

from tensorglass.compare.tolerances import FLOAT32, QUANTIZED
from tensorglass.errors import InputError
from tensorglass.reporting.archive import (
    Archive,
    Cell,
    Column,
    Fact,
    Findings,
    Heading,
    Layer,
    Ranked,
    Run,
    Summary,
    Table,
)
from tensorglass.reporting.lenses.accuracy import RELATIVE_ERROR
from tensorglass.reporting.summary import (
    HEADLINES,
    SHOWN,
    describe,
    format_cell,
    latest_facts,
    number,
    ranking,
    sort,
)

_ERROR_FACTOR, _TIME_FACTOR = 1.5, 1.1
"""A smaller change is taken for noise."""
_SETTING = ("data", "processor", "threads", "math")


def compare(before: Archive, after: Archive) -> Archive:
    if before.runs or after.runs:
        raise InputError("a comparison can't be compared again; give the reports of two single runs")
    known: dict[tuple[str, str, int], int] = {}
    layers: list[Layer] = []
    places = [_merge_layers(side.layers, known, layers) for side in (before, after)]
    old, new = (
        _renumbered(side, own, layers, run) for run, (side, own) in enumerate(zip((before, after), places, strict=True))
    )
    if old.title == new.title:
        old.title, new.title = f"{old.title} (before)", f"{new.title} (after)"

    facts = latest_facts(old.stages), latest_facts(new.stages)
    found = Findings("comparison", tables=[_fact_table(*facts)])
    summary = Summary(facts=[_beside(facts[1][name], facts[0].get(name)) for name in HEADLINES if name in facts[1]])
    summary.slowest = _changes(old, new, "time", found)
    summary.errors = _changes(old, new, "error", found)
    _judge(summary, *facts, layers)
    ours, theirs = map(set, places)
    if ours != theirs:
        sides: list[Cell] = [
            "both" if p in ours & theirs else "first" if p in ours else "second" for p in range(len(layers))
        ]
        found.columns.append(Column("in which run", sides))
        summary.notes.append(
            f"Layers are matched by name and op type: {len(ours & theirs)} of {len(layers)} are in both runs."
        )
    settings = [{fact.name: fact.value for fact in side.about} for side in (old, new)]
    summary.notes += [
        f"The runs differ in their {name}." for name in _SETTING if settings[0].get(name) != settings[1].get(name)
    ]
    if len({side["reference"].value for side in facts if "reference" in side}) > 1:
        summary.notes.append("Each run's error is measured from a reference of its own.")
    runs = [Run(side.title, side.summary, side.about) for side in (old, new)]
    findings = [found, *old.findings, *new.findings]
    return Archive(f"{old.title} → {new.title}", layers, old.stages + new.stages, summary, [], findings, runs)


def _merge_layers(own: list[Layer], known: dict[tuple[str, str, int], int], merged: list[Layer]) -> list[int]:
    """Adds new layers to `merged`, and returns the place of each there. Layers of one name are matched in order."""
    seen: Counter[tuple[str, str]] = Counter()
    places = []
    for layer in own:
        seen[layer.name, layer.op_type] += 1
        places.append(known.setdefault((layer.name, layer.op_type, seen[layer.name, layer.op_type]), len(merged)))
        if places[-1] == len(merged):
            merged.append(layer)
    return places


def _renumbered(archive: Archive, places: list[int], layers: list[Layer], run: int) -> Archive:
    result = Archive.from_json(archive.to_json())  # a copy in which no list is shared

    def renumber(lists: Iterable[list[int]]) -> None:
        for each in lists:
            each[:] = [places[place] for place in each]

    summary = result.summary
    renumber([summary.advice_layers, *(entry.layers for entry in (*summary.slowest, *summary.errors))])
    for stage in result.stages:
        stage.run = run
        renumber(node.layers for node in stage.nodes)
    for found in (*result.findings, *(found for stage in result.stages for found in stage.findings)):
        renumber(each for table in found.tables for each in table.layers)
        renumber(each for chart in found.charts for series in chart.series for each in series.layers)
        for column in (column for column in found.columns if column.over == "layers"):
            values = dict(zip(places, column.values, strict=True))
            column.values = [values.get(place) for place in range(len(layers))]
    result.layers = layers
    return result


def _fact_table(old: dict[str, Fact], new: dict[str, Fact]) -> Table:
    rows: list[list[Cell]] = []
    for name in (name for name in old if name in new):
        a, b = number(old[name].value), number(new[name].value)
        if a is not None and b is not None:
            unit = new[name].unit
            # A heading has one unit for its whole column, so a row's own goes into its cells.
            cells: list[Cell] = [format_cell(value, unit) if unit else value for value in (a, b)]
            rows.append([name, *cells, b / a if a and math.isfinite(a) else None])
    return Table("figures", [Heading("figure"), Heading("before"), Heading("after"), Heading("ratio", "x")], rows)


def _beside(new: Fact, old: Fact | None) -> Fact:
    return Fact(new.name, new.value, new.unit, f"was {format_cell(old.value, old.unit)}" if old else "")


def _changes(old: Archive, new: Archive, role: str, found: Findings) -> list[Ranked]:
    """Adds the columns for one role, and returns the layers that grew most in it."""
    before, after = ({entry.layers[0]: entry for entry in ranking(side.stages, role)} for side in (old, new))
    if not before or not after:
        return []
    name, unit = "added error" if role == "error" else role, next(iter(after.values())).unit
    changes = {
        p: 0.0 if entry.value == before[p].value else entry.value - before[p].value
        for p, entry in after.items()
        if p in before
    }
    everywhere = range(len(new.layers))
    for label, side in (("before", before), ("after", after)):
        found.columns.append(
            Column(f"{name} {label}", [side[p].value if p in side else None for p in everywhere], unit=unit)
        )
    change = Column(f"change in {name}", [changes.get(place) for place in everywhere], unit=unit)
    change.role = "error" if role == "error" else "time"
    found.columns.append(change)

    def shown(entry: Ranked) -> str:
        return format_cell(entry.value, unit)

    grown = [
        Ranked(after[p].layers, by, unit, f"from {shown(before[p])} to {shown(after[p])}")
        for p, by in changes.items()
        if by > 0
    ]
    return sort(grown)[:SHOWN]


def _judge(summary: Summary, old: dict[str, Fact], new: dict[str, Fact], layers: list[Layer]) -> None:
    def both(name: str) -> tuple[float, float] | None:
        a, b = (number(side[name].value) if name in side else None for side in (old, new))
        return None if a is None or b is None else (a, b)

    clauses, is_worse, is_slower = [], False, False
    if errors := both(RELATIVE_ERROR):
        a, b = errors
        is_worse, is_better = b > max(a * _ERROR_FACTOR, FLOAT32.good), a > max(b * _ERROR_FACTOR, FLOAT32.good)
        word = "less accurate" if is_worse else "more accurate" if is_better else "about as accurate"
        clauses.append(f"is {word} (relative error {a:.2g} → {b:.2g})")
    if (times := both("time")) and all(times):
        ratio = times[1] / times[0]
        is_slower = ratio > _TIME_FACTOR
        is_same = 1 / _TIME_FACTOR <= ratio <= _TIME_FACTOR
        clauses.append("takes about as long" if is_same else f"takes {ratio:.2f} times as long")
    if not clauses:
        summary.verdict = "The runs have no measurement in common."
        return
    summary.verdict = f"The second run {' and '.join(clauses)}."
    summary.status = "warning" if is_worse or is_slower else "good"
    if errors and is_worse and errors[1] > QUANTIZED.bad:
        summary.status = "bad"
    for applies, entries, what in ((is_slower, summary.slowest, "time"), (is_worse, summary.errors, "added error")):
        if applies and entries:
            summary.advice = (
                f"Look at {describe(layers[entries[0].layers[0]])}: its {what} grew most, {entries[0].note}."
            )
            summary.advice_layers = entries[0].layers
