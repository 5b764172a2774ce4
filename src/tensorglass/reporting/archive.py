"""What a report holds. The page is drawn from this alone, so a new lens needs no change to the page.

In JSON each class is an object with all of its fields, under the same names. The top one also has `"format":
"tensorglass-report"` and `"version": 1`. A number that is not finite is `{"number": "NaN"}`, `{"number": "Infinity"}`
or `{"number": "-Infinity"}`. Every text may come from a model, and is never markup.

A layer is referred to by its place in `Archive.layers`, and a node by its place in `Stage.nodes`.

A `unit` is one of these, which the page scales and formats, or any other text, which it puts after the number:
`s`, `B`, `FLOP`, `FLOP/s`, `B/s`, `dB`, `share` (1 is shown as 100%), `x` (a ratio), or none.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from tensorglass.errors import InputError
from tensorglass.reporting.encoding import decode, encode

FORMAT, VERSION = "tensorglass-report", 1

Kind: TypeAlias = Literal["op", "input", "output", "constant"]
Status: TypeAlias = Literal["good", "warning", "bad", "unknown"]
Cell: TypeAlias = bool | float | str | None
"""None is a value that was not measured, or does not apply."""


@dataclass
class Layer:
    """One of the user's own layers. Names may be empty, and need not differ."""

    name: str
    op_type: str
    source: str = ""
    """The file and line that made it, where the format says."""
    module: str = ""
    """The path of the module that made it, where the format says. Otherwise the page reads one from the name."""


@dataclass
class Node:
    op: str
    label: str = ""
    type: str = ""
    """The types of its results, such as `float32[1, 64, 56, 56]`."""
    inputs: list[int] = field(default_factory=list)
    """The earlier nodes that it reads."""
    layers: list[int] = field(default_factory=list)
    """The layers that it came from, the main one first. Nodes of two stages correspond if they share one."""
    details: dict[str, str] = field(default_factory=dict)
    kind: Kind = "op"
    sizes: str = ""
    """`type` with the first sample's sizes, if it has symbolic ones."""
    code: int | None = None
    """For a kernel, the place of its source in `Stage.code`, if the report holds it."""


@dataclass
class Fact:
    """A figure for a whole stage. Facts of one lens and name can be set side by side across stages."""

    name: str
    value: Cell
    unit: str = ""
    note: str = ""


@dataclass
class Column:
    """A value for each layer, or for each node of the stage. It can sort the table and colour the graph."""

    name: str
    values: list[Cell]
    """Numbers make a scale, and texts make categories."""
    over: Literal["layers", "nodes"] = "layers"
    unit: str = ""
    note: str = ""
    role: Literal["", "time", "error", "detail"] = ""
    """`time` and `error` mark the main column of each kind. A `detail` is shown only for what is selected."""
    worse: Literal["higher", "lower"] = "higher"
    total: Literal["worst", "sum", "squares"] = "worst"
    """How a module's numbers become one. `squares` is the root of the sum of squares, as for independent errors."""


@dataclass
class Heading:
    name: str
    unit: str = ""


@dataclass
class Table:
    name: str
    headings: list[Heading]
    rows: list[list[Cell]]
    layers: list[list[int]] = field(default_factory=list)
    """The layers that each row is about, or empty."""
    note: str = ""


@dataclass
class Axis:
    name: str
    unit: str = ""
    log: bool = False


@dataclass
class Series:
    name: str
    x: list[float]
    y: list[float]
    style: Literal["line", "steps", "points"] = "line"
    layers: list[list[int]] = field(default_factory=list)
    """The layers that each point is about, or empty."""


@dataclass
class Chart:
    name: str
    x: Axis
    y: Axis
    series: list[Series]
    note: str = ""


@dataclass
class Findings:
    """What one lens found at one stage."""

    lens: str
    facts: list[Fact] = field(default_factory=list)
    columns: list[Column] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    failure: str = ""
    """Why the lens stopped, if it did."""
    run: int | None = None
    """In a comparison's `Archive.findings`, the run that they are about, if they are not about both."""


@dataclass
class Stage:
    name: str
    nodes: list[Node]
    description: str = ""
    findings: list[Findings] = field(default_factory=list)
    run: int = 0
    """In a comparison, its place in `Archive.runs`."""
    code: list[str] = field(default_factory=list)
    """The generated source of its kernels."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"code": []} | state)  # an older pickle has none


@dataclass
class Ranked:
    """A layer, with those that are fused or measured with it."""

    layers: list[int]
    value: float
    unit: str = ""
    note: str = ""


@dataclass
class Summary:
    """The first screen."""

    verdict: str = ""
    status: Status = "unknown"
    facts: list[Fact] = field(default_factory=list)
    """A few headline figures."""
    slowest: list[Ranked] = field(default_factory=list)
    errors: list[Ranked] = field(default_factory=list)
    """By the error that each adds, the largest first."""
    advice: str = ""
    """The one change that would help most."""
    advice_layers: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What limits the figures, such as seeded inputs."""
    disturbance: str = ""
    """Why the times should not be trusted, if they should not."""
    errors_are_changes: bool = True
    """Only for a comparison. False if the references differ, so that `errors` are the second run's own."""


@dataclass
class Run:
    """One side of a comparison."""

    title: str
    summary: Summary
    about: list[Fact] = field(default_factory=list)


@dataclass
class Archive:
    """A comparison has the same form: the layers and stages of both `runs`, and a summary of what changed.

    A layer that both runs have is listed once, so it can be followed from one run into the other.
    """

    title: str
    layers: list[Layer]
    stages: list[Stage]
    summary: Summary = field(default_factory=Summary)
    about: list[Fact] = field(default_factory=list)
    """The model, the data and the machine."""
    findings: list[Findings] = field(default_factory=list)
    """Findings about no one stage, such as the differences between two runs. Their columns are over layers."""
    runs: list[Run] = field(default_factory=list)
    """Two in a comparison, the earlier first, and otherwise none."""
    reference: str = ""
    """Identifies the model from which errors were measured. Two runs' errors can be compared only if it is equal."""

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, "version": VERSION, **encode(self)}

    @staticmethod
    def from_json(document: object) -> Archive:
        """Unknown fields are passed over, so that a later release may add some without a new version."""
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise InputError("it is not a report's archive; write one with `tensorglass report MODEL -o r.json`")
        version = document.get("version")
        if type(version) is not int or version < 1:
            raise InputError("the archive is damaged: it has no version")
        if version > VERSION:
            raise InputError(
                f"the archive has version {version}, and this release reads {VERSION}; upgrade tensorglass"
            )
        try:
            archive = decode(Archive, document)
            archive.check()
        except ValueError as error:
            raise InputError(f"the archive is damaged: {error}") from None
        return archive

    def check(self) -> None:
        """Raises `ValueError` unless every reference and length is right, which the page relies on."""
        layers = len(self.layers)
        for summary in (self.summary, *(run.summary for run in self.runs)):
            ranked = [entry.layers for entry in (*summary.slowest, *summary.errors)]
            _require_places("the summary", "layer", [summary.advice_layers, *ranked], layers)
        for stage in self.stages:
            where = f"stage {stage.name!r}"
            _require_places(where, "run", [[stage.run]], len(self.runs) or 1)
            _require_places(where, "layer", (node.layers for node in stage.nodes), layers)
            _require_places(where, "kernel", ([n.code] for n in stage.nodes if n.code is not None), len(stage.code))
            for place, node in enumerate(stage.nodes):
                _require_places(f"node {place} of {where}", "earlier node", [node.inputs], place)
            for findings in stage.findings:
                check_findings(findings, layers, len(stage.nodes))
        for findings in self.findings:
            _require_places("a finding", "run", [[findings.run or 0]], len(self.runs) or 1)
            check_findings(findings, layers, 0)

    def columns(self) -> Iterator[tuple[Stage, Column]]:
        return ((stage, column) for stage in self.stages for found in stage.findings for column in found.columns)


def check_findings(findings: Findings, layers: int, nodes: int) -> None:
    for column in findings.columns:
        _require_length(f"column {column.name!r}", column.values, layers if column.over == "layers" else nodes)
    for table in findings.tables:
        for row in table.rows:
            _require_length(f"a row of table {table.name!r}", row, len(table.headings))
        _require_length(f"the layers of table {table.name!r}", table.layers or table.rows, len(table.rows))
        _require_places(f"table {table.name!r}", "layer", table.layers, layers)
    for series in (series for chart in findings.charts for series in chart.series):
        for each in (series.y, series.layers or series.x):
            _require_length(f"series {series.name!r}", each, len(series.x))
        _require_places(f"series {series.name!r}", "layer", series.layers, layers)


def _require_length(where: str, items: Sized, length: int) -> None:
    if len(items) != length:
        raise ValueError(f"{where} has {len(items)} entries instead of {length}")


def _require_places(where: str, kind: str, lists: Iterable[list[int]], count: int) -> None:
    for place in (place for places in lists for place in places if not 0 <= place < count):
        raise ValueError(f"{where} refers to {kind} {place}, and there are {count}")
