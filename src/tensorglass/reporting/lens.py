"""A lens looks at each stage, and writes down what it finds in forms that the page can draw."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from tensorglass.errors import Error, InputError
from tensorglass.ir.dtypes import Array
from tensorglass.reporting import archive
from tensorglass.reporting.archive import Axis, Cell, Chart, Column, Fact, Findings, Heading, Series, Table
from tensorglass.reporting.encoding import decode, encode
from tensorglass.samples.datasets import Sample

Outputs: TypeAlias = Sequence[Array]
Title: TypeAlias = str | tuple[str, str]
"""A name, or a name and a unit."""


@dataclass
class StageView:
    """One stage, as a lens sees it. A lens must not change it."""

    name: str
    layers: Sequence[archive.Layer]
    nodes: list[archive.Node]
    description: str = ""
    graph: Any = None
    """What the nodes were drawn from: an IR graph, a schedule, or another tool chain's graph."""
    samples: Sequence[Sample] = ()
    outputs: Iterable[Outputs] | None = None
    """What this stage computes from each sample in turn. A slow stage may stop early."""
    expected: Iterable[Outputs] = ()
    """What the reference computes from each sample in turn."""
    method: str = ""
    """How `outputs` are computed."""
    reference: str = ""
    """The name of the reference."""
    counted_axes: Sequence[list[int]] = ()
    """For each of `outputs`, the axes whose sizes depend on the data, if those are known."""


class Notebook:
    """Takes one lens's findings at one stage. Layers and nodes are given by their places in the stage's lists."""

    def __init__(self, lens: str, stage: StageView) -> None:
        self._stage, self._lens = stage, lens
        self.findings = Findings(lens)

    def fact(self, name: str, value: Cell, unit: str = "", note: str = "") -> None:
        self.findings.facts += self._checked(facts=[Fact(name, value, unit, note)]).facts

    def column(
        self,
        name: str,
        values: Mapping[int, Cell] | Iterable[Cell],
        unit: str = "",
        note: str = "",
        *,
        over: Literal["layers", "nodes"] = "layers",
        role: Literal["", "time", "error", "detail"] = "",
        worse: Literal["higher", "lower"] = "higher",
        total: Literal["worst", "sum", "squares"] = "worst",
    ) -> None:
        """A value for each layer or node, or a dict of those that have one."""
        if isinstance(values, Mapping):
            places = range(len(self._stage.layers if over == "layers" else self._stage.nodes))
            if strays := [key for key in values if key not in places]:
                raise ValueError(f"column {name!r} has the key {strays[0]!r}, which is not a place among the {over}")
            values = [values.get(place) for place in places]
        column = Column(name, list(values), over, unit, note, role, worse, total)
        self.findings.columns += self._checked(columns=[column]).columns

    def table(
        self,
        name: str,
        headings: Iterable[Title],
        rows: Iterable[Iterable[Cell]],
        layers: Iterable[Iterable[int]] = (),
        note: str = "",
    ) -> None:
        titles = [Heading(*_titled(heading)) for heading in headings]
        table = Table(name, titles, list(map(list, rows)), list(map(list, layers)), note)
        self.findings.tables += self._checked(tables=[table]).tables

    def chart(
        self,
        name: str,
        x: Title,
        y: Title,
        series: Iterable[Series] | Mapping[str, tuple[Iterable[float], Iterable[float]]],
        note: str = "",
        *,
        log: bool = False,
    ) -> None:
        """A dict has the x and the y values of each line, by its name."""
        if isinstance(series, Mapping):
            series = [Series(line, list(xs), list(ys)) for line, (xs, ys) in series.items()]
        chart = Chart(name, Axis(*_titled(x), log), Axis(*_titled(y), log), list(series), note)
        self.findings.charts += self._checked(charts=[chart]).charts

    def _checked(self, **parts: Any) -> Findings:
        """Checks them as loading does, so that a mistake fails the lens and does not make the archive unreadable."""
        findings = decode(Findings, encode(Findings(self._lens, **parts)))
        archive.check_findings(findings, len(self._stage.layers), len(self._stage.nodes))
        return findings


class Lens:
    """Subclass it, and pass an instance to `report` in `lenses`."""

    name = ""
    """The class's own, unless this is set."""

    def look(self, stage: StageView, found: Notebook) -> None:
        """Called for each stage in order. If it raises, the report keeps what was found, and shows the exception."""
        raise NotImplementedError("a lens must define look(self, stage, found)")


def require_lenses(lenses: Iterable[Lens]) -> list[Lens]:
    given = list(lenses) if isinstance(lenses, Iterable) else [lenses]
    for lens in given:
        if not isinstance(lens, Lens):
            raise InputError(f"each lens must be an instance of a subclass of tensorglass.Lens, and {lens!r} is not")
    return given


def examine(stage: StageView, lenses: Iterable[Lens]) -> archive.Stage:
    """Shows the stage to each lens, and returns its record. A lens that finds nothing is left out."""
    record = archive.Stage(stage.name, stage.nodes, stage.description)
    for lens in lenses:
        name = str(lens.name or type(lens).__name__)
        found = Notebook(name, stage)
        try:
            lens.look(stage, found)
        except Exception as error:
            found.findings.failure = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        if found.findings != Findings(name):
            record.findings.append(found.findings)
    return record


def _titled(title: Title) -> tuple[str, str]:
    return (title, "") if isinstance(title, str) else title
