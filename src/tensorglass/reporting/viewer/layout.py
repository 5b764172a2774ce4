"""Layered drawings of graphs.

Rows are chosen here. All the long edges that leave a node share one *trunk*, a chain of waypoints with one in each
row that it passes, so a mask that feeds every block is one line with branches. fast-sugiyama then orders each row so
that few edges cross. It runs in a child process, and what it does not finish is ordered by the row above.
"""

from __future__ import annotations

import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from tensorglass.children import Child
from tensorglass.errors import RunError
from tensorglass.reporting.viewer.alignment import SLOT, align

_ARRANGER = "tensorglass.reporting.viewer.arranger"
_PATIENCE_SECONDS = 10.0
_BAND_EDGES = 300
_ROWS_TO_SEEK_WAIST = 16
_WAYPOINTS_PER_NODE = 3
_SPARE_WAYPOINTS = 2000
_SHELF_WIDTH = 12 * SLOT


@dataclass(frozen=True)
class Topology:
    """Nodes `0 .. size - 1`, and edges that each lead to a later node, as those of an archive's stage do."""

    size: int
    edges: tuple[tuple[int, int], ...]
    entries: int = 0
    """So many of the first nodes are ports, which have the top row to themselves."""
    exits: int = 0
    """So many of the last nodes have the bottom row to themselves."""


@dataclass(frozen=True)
class Drawing:
    """Where each node is. `trunks[n]` is the x of node n's trunk in each row below it."""

    x: list[int]
    row: list[int]
    trunks: dict[int, list[int]]


@dataclass(frozen=True)
class _Layered:
    """A graph whose edges all join adjacent rows. Waypoints are numbered after the nodes."""

    row: list[int]
    edges: list[tuple[int, int]]
    trunks: dict[int, range]


def lay_out(topologies: Sequence[Topology]) -> list[Drawing]:
    layered = [_layer(topology) for topology in topologies]
    drawings = []
    for topology, graph, arranged in zip(topologies, layered, _arrange(layered), strict=True):
        x, row = _shelve(graph, arranged, topology)
        trunks = {node: [x[point] for point in points] for node, points in graph.trunks.items()}
        drawings.append(Drawing(x[: topology.size], row[: topology.size], trunks))
    return drawings


def _rows(successors: list[list[int]]) -> list[int]:
    """The longest path's start and its descendants go as high as they can. Others sit just above their first use."""
    order = range(len(successors))
    row = [0] * len(successors)
    for node in order:
        for target in successors[node]:
            row[target] = max(row[target], row[node] + 1)
    height = [0] * len(successors)
    for node in reversed(order):
        height[node] = max((height[target] + 1 for target in successors[node]), default=0)
    anchored = {max(order, key=height.__getitem__, default=0)}
    for node in order:
        if node in anchored:
            anchored.update(successors[node])
    for node in reversed(order):
        if successors[node] and node not in anchored:
            row[node] = min(row[target] for target in successors[node]) - 1
    return row


def _with_ports(row: list[int], topology: Topology) -> list[int]:
    inner = row[topology.entries : topology.size - topology.exits]
    ranks = {each: rank for rank, each in enumerate(sorted(set(inner)), min(topology.entries, 1))}
    last = max(ranks.values(), default=0) + 1
    return [0] * topology.entries + [ranks[each] for each in inner] + [last] * topology.exits


def _layer(topology: Topology) -> _Layered:
    successors: list[list[int]] = [[] for _ in range(topology.size)]
    for source, target in topology.edges:
        successors[source].append(target)
    row = _with_ports(_rows(successors), topology)
    reach = [max((row[target] - row[node] for target in targets), default=1) for node, targets in enumerate(successors)]
    budget = _WAYPOINTS_PER_NODE * topology.size + _SPARE_WAYPOINTS
    edges: list[tuple[int, int]] = []
    trunks = {}
    # The longest trunks are the first to go without waypoints. Their edges are drawn straight.
    for node in sorted(range(topology.size), key=reach.__getitem__):
        length = reach[node] - 1 if 1 < reach[node] <= budget else 0
        budget -= length
        points = range(len(row), len(row) + length)
        row.extend(range(row[node] + 1, row[node] + 1 + length))
        chain = [node, *points]
        edges.extend(zip(chain, points, strict=False))
        edges.extend((chain[gap], to) for to in successors[node] if 0 <= (gap := row[to] - row[node] - 1) <= length)
        if length:
            trunks[node] = points
    return _Layered(row, sorted(edges), trunks)


def _arrange(graphs: Sequence[_Layered]) -> list[dict[int, float]]:
    """The x that fast-sugiyama gives each vertex. The vertices of a band that it did not finish are left out."""
    bands = [(index, band) for index, graph in enumerate(graphs) for band in _bands(graph)]
    bands.sort(key=lambda entry: len(entry[1]) > 2 * _BAND_EDGES)  # The likeliest to hang go last.
    arranged: list[dict[int, float]] = [{} for _ in graphs]
    if bands:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        with suppress(OSError, RunError), Child(_ARRANGER, name="fast-sugiyama", error=RunError) as child:
            for index, band in bands:
                _stitch(arranged[index], child.call("arrange", band, SLOT, timeout=deadline - time.monotonic()))
    return arranged


def _bands(graph: _Layered) -> Iterator[list[tuple[int, int]]]:
    """The library's time grows faster than a graph's size, so a deep graph is cut at narrow rows."""
    leaving: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for edge in graph.edges:
        leaving[graph.row[edge[0]]].append(edge)
    width = Counter(graph.row)
    band: list[tuple[int, int]] = []
    for row, edges in sorted(leaving.items()):
        is_waist = width[row] == min(width[below] or width[row] for below in range(row, row + _ROWS_TO_SEEK_WAIST))
        if len(band) >= _BAND_EDGES and is_waist:
            yield band
            band = []
        band += edges
    if band:
        yield band


def _stitch(placed: dict[int, float], parts: list[dict[int, float]]) -> None:
    """Moves and mirrors each connected part of a band to meet the row that it shares with the band above."""
    right = 0.0
    for part in sorted(parts, key=lambda part: placed.keys().isdisjoint(part)):
        shared = [vertex for vertex in part if vertex in placed]
        sign, shift = 1, right - min(part.values())
        if shared:
            here, there = (statistics.fmean(xs[vertex] for vertex in shared) for xs in (part, placed))
            sign = -1 if sum((part[vertex] - here) * (placed[vertex] - there) for vertex in shared) < 0 else 1
            shift = there - sign * here
        for vertex, x in part.items():
            right = max(right, placed.setdefault(vertex, sign * x + shift) + SLOT)


def components(size: int, edges: Iterable[tuple[int, int]]) -> list[list[int]]:
    """The connected parts of a graph, the largest first."""
    neighbours: list[list[int]] = [[] for _ in range(size)]
    for source, target in edges:
        neighbours[source].append(target)
        neighbours[target].append(source)
    seen = [False] * size
    found = []
    for start in range(size):
        if seen[start]:
            continue
        seen[start] = True
        members = [start]
        for vertex in members:
            for neighbour in neighbours[vertex]:
                if not seen[neighbour]:
                    seen[neighbour] = True
                    members.append(neighbour)
        found.append(members)
    return sorted(found, key=len, reverse=True)


def _shelve(graph: _Layered, arranged: dict[int, float], topology: Topology) -> tuple[list[int], list[int]]:
    """Aligns each connected part, and sets the parts side by side: on shelves, unless they have ports."""
    cards = range(topology.entries, topology.size - topology.exits)
    keeps_rows = len(cards) < topology.size
    above: list[list[int]] = [[] for _ in graph.row]
    for source, target in graph.edges:
        above[target].append(source)
    x, row = [0] * len(graph.row), list(graph.row)
    left = top = bottom = 0
    for members in components(len(graph.row), graph.edges):
        rows: dict[int, list[int]] = defaultdict(list)
        for vertex in members:
            rows[graph.row[vertex]].append(vertex)
        aligned = align([rows[each] for each in sorted(rows)], above, arranged, cards)
        if left > _SHELF_WIDTH and not keeps_rows:
            left, top = 0, bottom + 2
        shift, first = left - min(aligned.values()), 0 if keeps_rows else min(rows)
        for vertex in members:
            x[vertex] = aligned[vertex] + shift
            row[vertex] += top - first
        left = max(x[vertex] for vertex in members) + SLOT
        bottom = max(bottom, top + max(rows) - first)
    return x, row
