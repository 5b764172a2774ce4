"""Spells a forest with gathers, for the writers and for the back ends that have no kernel for it."""

from __future__ import annotations

from tensorglass.ir import build as tb
from tensorglass.ir import ops
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Graph, Node, Value
from tensorglass.passes import pipeline
from tensorglass.passes.driver import Driver
from tensorglass.passes.rule import Outcome, Pass, rule

_MOST_UNROLLED_LEVELS = 8


@rule(ops.Forest)
def walk_by_levels(node: Node, op: ops.Forest, x: Value, *tables: Value) -> Outcome:
    """Every row takes one step down every tree at once. One that has reached a leaf stays there."""
    roots, features, bounds, children, values = tables
    rows, columns = x.shape
    elements, row_starts = tb.reshape(x, (x.size,)), tb.iota(rows, 0, 3) * columns
    lows, highs, outside, inside = (
        tb.constant(table.data[:, i].copy()) for table in (bounds, children) for i in (0, 1)
    )

    def descend(nodes: Value) -> Value:
        def of_nodes(table: Value) -> Value:
            return tb.gather(table, nodes, 0)

        tested = tb.gather(elements, row_starts + tb.cast(of_nodes(features), DType.I64), 0)
        return tb.where((of_nodes(lows) <= tested) & (tested <= of_nodes(highs)), of_nodes(inside), of_nodes(outside))

    def level(_: Dim, carried: list[Value]) -> tuple[None, list[Value], list[Value]]:
        return None, [descend(carried[0])], []

    nodes = tb.broadcast_to(roots, (rows, *roots.shape))
    if op.depth > _MOST_UNROLLED_LEVELS:
        (nodes,), _ = tb.loop(op.depth, [nodes], level)
    else:
        for _ in range(op.depth):
            nodes = descend(nodes)
    return tb.reduce(op.combine, tb.gather(values, nodes, 0), [2], keep=False)


def expand_forests(graph: Graph, driver: Driver | None = None) -> None:
    """In place."""
    if any(isinstance(node.op, ops.Forest) for node in graph.walk()):
        (driver or Driver()).run(graph, [Pass("expand forests", (walk_by_levels, *pipeline.CLEANUP))])
