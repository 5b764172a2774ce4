"""Two archives as one, with what changed from the first to the second."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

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
from tensorglass.reporting.lenses.accuracy import FROM_REFERENCE, RELATIVE_ERROR
from tensorglass.reporting.lenses.placement import COMPUTE_ACCEPTED, DEVICE, TARGET, Devices
from tensorglass.reporting.lenses.timing import SPREAD
from tensorglass.reporting.summary import (
    HEADLINES,
    SHOWN,
    describe,
    format_cell,
    latest_facts,
    layer_values,
    number,
    ranking,
    sort,
)

_ERROR_FACTOR, _TIME_FACTOR, _SHARE_STEP = 1.5, 1.1, 0.01
"""A smaller change is taken for noise."""
_SETTING = ("data", "inputs", "processor", "threads", "math")
_QUANTIZED_NAME = re.compile(r"(_MatMul)?_(quant|quantized|Q4|Q8)$")
_QUANTIZED_OP = re.compile(r"^QLinear|^DynamicQuantize(?!Linear)|^Q(?=Gemm|Attention)|(Integer(ToFloat)?|NBits)$")
"""What ONNX Runtime's quantizers add to the name and to the op type of a layer that they replace."""

_Facts = dict[str, Fact]


def compare(before: Archive, after: Archive) -> Archive:
    if before.runs or after.runs:
        raise InputError("a comparison can't be compared again; give the reports of two single runs")
    layers, places = _merge_layers(before.layers, after.layers)
    old, new = (
        _renumbered(side, own, layers, run) for run, (side, own) in enumerate(zip((before, after), places, strict=True))
    )
    if old.title == new.title:
        old.title, new.title = f"{old.title} (before)", f"{new.title} (after)"

    has_one_reference = _reference(old) == _reference(new)
    facts = _facts(old, has_one_reference), _facts(new, has_one_reference)
    found = Findings("comparison", tables=[_fact_table(*facts)])
    shown = [name for name in (COMPUTE_ACCEPTED, *HEADLINES) if name in facts[1]]
    summary = Summary(facts=[_beside(facts[1][name], facts[0].get(name)) for name in shown])
    summary.slowest = _changes_in_time(old, new, found)
    summary.errors = _changes_in_error(old, new, found) if has_one_reference else new.summary.errors
    summary.errors_are_changes = has_one_reference
    summary.disturbance = "; ".join(
        f"in the {which} run, {side.summary.disturbance}"
        for which, side in (("first", old), ("second", new))
        if side.summary.disturbance
    )
    _changes_of_device(old, new, found)
    _judge(summary, *facts, layers)
    if not has_one_reference:
        _decline_accuracy(summary)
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
    runs = [Run(side.title, side.summary, side.about) for side in (old, new)]
    findings = [found, *old.findings, *new.findings]
    return Archive(f"{old.title} → {new.title}", layers, old.stages + new.stages, summary, [], findings, runs)


def _reference(archive: Archive) -> object:
    """An archive from before references were identified has only the names of its model and of its reference."""
    named = (*archive.about, *latest_facts(archive.stages).values())
    return archive.reference or [fact.value for fact in named if fact.name in ("model", "reference")]


def _facts(archive: Archive, with_errors: bool) -> _Facts:
    facts = latest_facts(archive.stages)
    facts |= {fact.name: fact for found in archive.findings if found.lens == Devices.name for fact in found.facts}
    return {name: fact for name, fact in facts.items() if with_errors or name not in FROM_REFERENCE}


def _merge_layers(*sides: list[Layer]) -> tuple[list[Layer], list[list[int]]]:
    """The layers of all sides, and the place of each side's among them. Layers of one name are matched in order."""
    merged: list[Layer] = []
    known: dict[object, int] = {}
    places: list[list[int]] = [[] for _ in sides]
    for side, own in zip(sides, places, strict=True):
        seen: Counter[object] = Counter()
        for layer in side:
            op_type = _QUANTIZED_OP.sub("", layer.op_type).replace("Gemm", "MatMul")
            seen[key := (_QUANTIZED_NAME.sub("", layer.name), op_type)] += 1
            own.append(place := known.setdefault((key, seen[key]), len(merged)))
            if place == len(merged):
                merged.append(layer)
            elif (first := merged[place]).op_type != layer.op_type:
                merged[place] = replace(first, op_type=f"{first.op_type} → {layer.op_type}")
    return merged, places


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
    for found in result.findings:
        found.run = run
    for found in (*result.findings, *(found for stage in result.stages for found in stage.findings)):
        renumber(each for table in found.tables for each in table.layers)
        renumber(each for chart in found.charts for series in chart.series for each in series.layers)
        for column in (column for column in found.columns if column.over == "layers"):
            values = dict(zip(places, column.values, strict=True))
            column.values = [values.get(place) for place in range(len(layers))]
    result.layers = layers
    return result


def _fact_table(old: _Facts, new: _Facts) -> Table:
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


def _measured(archive: Archive, role: str) -> dict[int, Ranked]:
    return {entry.layers[0]: entry for entry in ranking(archive.stages, role)}


def _hosts(entries: dict[int, Ranked]) -> dict[int, int]:
    """For each layer, the one under which it was measured."""
    return {layer: main for main, entry in entries.items() for layer in entry.layers} | {main: main for main in entries}


def _changes_in_time(old: Archive, new: Archive, found: Findings) -> list[Ranked]:
    """Layers that share a kernel in only one run are taken together in both, so the changes add up to the total's."""
    sides = _measured(old, "time"), _measured(new, "time")
    if not all(sides):
        return []
    pools = {main: {main} for side in sides for main in side}
    for side, other in (sides, sides[::-1]):
        hosts = _hosts(other)
        for main in side.keys() & hosts.keys() - other.keys():
            pool = pools[main] | pools[hosts[main]]
            pools |= dict.fromkeys(pool, pool)
    leaders = {
        main: min(pool, key=lambda p: (-max(s[p].value for s in sides if p in s), p)) for main, pool in pools.items()
    }
    before, after, noise = (defaultdict[int, float](float) for _ in range(3))
    members: dict[int, dict[int, None]] = defaultdict(dict)
    for run, side, seconds in zip((old, new), sides, (before, after), strict=True):
        spreads = layer_values(run, SPREAD)
        for main, entry in side.items():
            seconds[leaders[main]] += entry.value
            noise[leaders[main]] += entry.value * spreads.get(main, 0)
            members[leaders[main]] |= dict.fromkeys((leaders[main], *entry.layers))
    changes = _write_changes(found, Column("time", [], unit="s", role="time", total="sum"), before, after, new)
    grown = (p for p, by in changes.items() if by > noise[p])
    return sort([Ranked(list(members[p]), changes[p], "s", _from_to(before, after, p, "s")) for p in grown])[:SHOWN]


def _changes_in_error(old: Archive, new: Archive, found: Findings) -> list[Ranked]:
    """A layer that one run measured only along with another is given that one's error there."""
    first, second = _measured(old, "error"), _measured(new, "error")
    if not first or not second:
        return []
    before, after = (
        {main: side[hosts[main]].value for main in (*first, *second) if main in hosts}
        for side, hosts in ((first, _hosts(first)), (second, _hosts(second)))
    )
    unit = next(iter(second.values())).unit
    changes = _write_changes(found, Column("added error", [], unit=unit, role="error"), before, after, new)
    grown = (p for p in second if not changes[p] <= 0)
    return sort([Ranked(second[p].layers, changes[p], unit, _from_to(before, after, p, unit)) for p in grown])[:SHOWN]


def _write_changes(
    found: Findings, kind: Column, before: dict[int, float], after: dict[int, float], archive: Archive
) -> dict[int, float]:
    """Adds three columns like `kind`, and returns the changes. What one run lacks counts as zero there."""
    changes = {p: 0.0 if after.get(p) == before.get(p) else after.get(p, 0) - before.get(p, 0) for p in before | after}
    for name, values in ((f"{kind.name} before", before), (f"{kind.name} after", after)):
        found.columns.append(replace(kind, name=name, values=_cells(values, archive), role=""))
    found.columns.append(replace(kind, name=f"change in {kind.name}", values=_cells(changes, archive)))
    return changes


def _cells(values: Mapping[int, Cell], archive: Archive) -> list[Cell]:
    return [values.get(place) for place in range(len(archive.layers))]


def _from_to(before: dict[int, float], after: dict[int, float], layer: int, unit: str) -> str:
    now = format_cell(after[layer], unit)
    return f"from {format_cell(before[layer], unit)} to {now}" if layer in before else f"{now}, in the second run only"


def _changes_of_device(old: Archive, new: Archive, found: Findings) -> None:
    devices = [c.values for side in (old, new) for each in side.findings for c in each.columns if c.name == DEVICE]
    if len(devices) == 2:
        moves: list[Cell] = [a and b and (f"{a} → {b}" if a != b else "none") for a, b in zip(*devices, strict=True)]
        found.columns.append(Column("change of device", moves))


def _judge(summary: Summary, old: _Facts, new: _Facts, layers: list[Layer]) -> None:
    def both(name: str) -> tuple[float, float] | None:
        a, b = (number(side[name].value) if name in side else None for side in (old, new))
        return None if a is None or b is None else (a, b)

    clauses, is_worse, is_slower, has_lost = [], False, False, False
    if shares := both(COMPUTE_ACCEPTED):
        has_lost = shares[1] < shares[0] - _SHARE_STEP
        a, b = (format_cell(share, "share") for share in shares)
        first = "the first had" if old[TARGET].value == new[TARGET].value else f"{old[TARGET].value} had"
        clauses.append(f"has {b} of its compute on {new[TARGET].value}, where {first} {a}")
    if errors := both(RELATIVE_ERROR):
        was, now = errors
        is_worse = now > max(was * _ERROR_FACTOR, FLOAT32.good)
        is_better = was > max(now * _ERROR_FACTOR, FLOAT32.good)
        word = "less accurate" if is_worse else "more accurate" if is_better else "about as accurate"
        clauses.append(f"is {word} (relative error {was:.2g} → {now:.2g})")
    if (times := both("time")) and all(times) and not shares:  # with a target, this machine's time is beside the point
        ratio = times[1] / times[0]
        is_slower = ratio > _TIME_FACTOR
        length = "about as long" if 1 / _TIME_FACTOR <= ratio <= _TIME_FACTOR else f"{ratio:.2f} times as long"
        doubt = ", though the timing was disturbed" * bool(summary.disturbance)
        clauses.append(f"takes {length}{doubt}")
    if not clauses:
        summary.verdict = "The runs have no measurement in common."
        return
    lead = f"The second run {clauses.pop(0)}. It" if shares and len(clauses) > 1 else "The second run"
    summary.verdict = f"{lead} {' and '.join(clauses)}."
    summary.status = "warning" if is_worse or is_slower or has_lost else "good"
    if errors and is_worse and errors[1] > QUANTIZED.bad:
        summary.status = "bad"
    for applies, entries, what in (
        (is_slower and not summary.disturbance, summary.slowest, "time"),
        (is_worse, summary.errors, "added error"),
    ):
        if applies and entries:
            summary.advice = (
                f"Look at {describe(layers[entries[0].layers[0]])}: its {what} grew most, {entries[0].note}."
            )
            summary.advice_layers = entries[0].layers


def _decline_accuracy(summary: Summary) -> None:
    summary.verdict += " Their accuracy can't be compared, because each run's error is from a different reference."
    summary.status = "unknown" if summary.status == "good" else summary.status
    summary.advice = summary.advice or (
        "To see how far the second model is from the first, run `tensorglass report SECOND --against FIRST`."
    )
