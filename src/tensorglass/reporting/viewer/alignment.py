"""Gives the ordered rows of a connected graph their x, so that chains are straight and the whole stays upright.

fast-sugiyama's own coordinates step sideways at each residual block, which takes a deep model out of view.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from statistics import fmean

SLOT = 100
"""The least distance between neighbours in a row."""

_OPERAND_DEPTH = 3
"""A vertex with so short a chain above it probably prepares a weight, and gives way to the others."""

_OPERAND_WEIGHT, _LINE_WEIGHT = 1e-3, 1e-7


def align(
    rows: list[list[int]], above: Sequence[list[int]], order: Mapping[int, float], cards: range
) -> dict[int, int]:
    """A vertex wishes to be under its parent, and a join halfway from its parents to the middle.

    A vertex that is not among `cards` is a point on a line. It gives way to the cards, and pulls none from its chain.
    """
    x: dict[int, int] = {}
    depth: dict[int, int] = {}
    for row in rows:
        wishes = {}
        for vertex in row:
            depth[vertex] = max((depth[parent] + 1 for parent in above[vertex]), default=0)
            least = min(depth[vertex] - 1, _OPERAND_DEPTH)
            main = [parent for parent in above[vertex] if depth[parent] >= least]
            if parents := [x[parent] for parent in main if parent in cards] or [x[parent] for parent in main]:
                wishes[vertex] = parents[0] if len(parents) == 1 else fmean(parents) / 2
        keys = order if all(vertex in order for vertex in row) else wishes
        ordered = [vertex for _, vertex in sorted((keys.get(vertex, 0), vertex) for vertex in row)]
        # A source has no parent, and keeps beside its neighbour.
        wish = next((wishes[vertex] for vertex in ordered if vertex in wishes), 0.0)
        wanted = [wish := wishes.get(vertex, wish) for vertex in ordered]
        weights = [
            _LINE_WEIGHT if v not in cards else _OPERAND_WEIGHT if depth[v] < _OPERAND_DEPTH else 1 for v in ordered
        ]
        x.update(zip(ordered, _spread(wanted, weights), strict=True))
    return x


def _spread(wishes: list[float], weights: list[float]) -> list[int]:
    """The places, in order and a slot apart, that are nearest to the wishes: pool adjacent violators."""
    pools: list[tuple[float, float, int]] = []
    for place, (wish, weight) in enumerate(zip(wishes, weights, strict=True)):
        start, count = wish - place * SLOT, 1
        while pools and pools[-1][0] > start:
            other_start, other_weight, other_count = pools.pop()
            start = (start * weight + other_start * other_weight) / (weight + other_weight)
            weight, count = weight + other_weight, count + other_count
        pools.append((start, weight, count))
    starts = [round(start) for start, _, count in pools for _ in range(count)]
    return [start + place * SLOT for place, start in enumerate(starts)]
