"""Orders the steps of a program that several calls run together.

Each call runs the whole program, with registers and an arena of its own. The first does the work on the rows of all,
which the others skip. After each stretch of its own work, a call hands over to the next.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tensorglass.ir import dims, ops
from tensorglass.ir.graph import Graph
from tensorglass.schedule.steps import Batching, Branch, HandOver, Launch, Step, buffers_of, walk


def batching_of(graph: Graph) -> Batching | None:
    rows = dict.fromkeys(node.op.rows for node in graph.nodes if isinstance(node.op, ops.Pack))
    return Batching(graph.fresh_symbol(), list(rows)) if rows else None


def in_turns(steps: Sequence[Step], batching: Batching) -> list[Step]:
    def is_for_all(step: Step) -> bool:
        return any(isinstance(inner, Launch) and batching.spans_all(*inner.result.shape) for inner in walk([step]))

    ordered: list[Step] = []
    for for_all, group in itertools.groupby(steps, is_for_all):
        stretch = list(group)
        if for_all:
            ordered.append(Branch(dims.equal(batching.position, 0), stretch, []))
        else:
            used = dict.fromkeys(buffer for step in walk(stretch) for buffer in buffers_of(step))
            ordered += [*stretch, HandOver([buffer for buffer in used if batching.spans_all(buffer.nbytes)])]
    return ordered
