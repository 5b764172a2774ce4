"""Makes attention masks small enough to share a range with the scores that they are added to."""

from __future__ import annotations

import numpy as np

from tensorglass.ir import ops
from tensorglass.ir.graph import Graph, Node, Value

_HUGE, _ENOUGH = -8192, -100
"""A softmax gives no weight that float32 can hold to a score that lies 100 below another."""


def soften_masks(graph: Graph) -> None:
    for node in graph.nodes:
        for x in node.inputs if node.op.name in ("select", "mul", "add") else ():
            if x.is_constant and x.dtype.is_float and x.data.min(initial=0) <= _HUGE and _only_feeds_softmax(node):
                softer = Value.constant(np.where(x.data <= _HUGE, _ENOUGH, x.data).astype(x.data.dtype))
                node.set_inputs([softer if operand is x else operand for operand in node.inputs])


def _only_feeds_softmax(node: Node) -> bool:
    pending, seen = [node], {node}
    while pending:
        top = pending.pop()
        if not isinstance(top.op, ops.Softmax):
            if not (isinstance(top.op, ops.View) or top.op.name in ("select", "mul", "add", "cast", "max")):
                return False
            pending += (users := top.output.uses.keys() - seen)
            seen |= users
    return True
