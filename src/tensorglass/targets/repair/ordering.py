"""Makes the results of an If or a Loop depend openly on all that it reads, for a provider that overlooks captures."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import numpy as np

from tensorglass.formats.onnx.editing.graph import OnnxNode
from tensorglass.ir.dtypes import DType
from tensorglass.targets.repair.candidate import Candidate, Change, named_constant

_CHANGE = Change("made the results of an If or a Loop wait for all that it reads")
_TYPES = (DType.F16, DType.F32, DType.F64, DType.I32, DType.I64, DType.U8, DType.BOOL)
"""ONNX Runtime has a Where for all but the last."""


def ordered(candidate: Candidate) -> Candidate:
    """It must be the last repair, since folding would undo it."""
    graph = candidate.graph.copy()
    count = sum(_wait_for_operands(node) for node in graph.nodes if any(x.producer() for x in node.captures))
    return replace(candidate, graph=graph, changes=candidate.changes + Counter({_CHANGE: count}))


def _wait_for_operands(node: OnnxNode) -> bool:
    """Each result is chosen from itself and itself, by a truth that is computed from the sizes of the operands."""
    operands = [x for x in node.reads if x.producer() and x.tensor_type]
    results = [(y, list(y.uses())) for y in node.writes if y.uses() and y.tensor_type and y.element in _TYPES]
    if not operands or not results:
        return False
    least = node.call_before("Min", *(node.call_before("Size", x) for x in operands))
    truth = node.call_before("GreaterOrEqual", least, named_constant(node.graph, np.zeros((), np.int64), "zero"))
    for y, uses in results:
        is_bool = y.element is DType.BOOL
        late = node.call_before("And", truth, y) if is_bool else node.call_before("Where", truth, y, y)
        node.append(late.producer() or ())  # which moves it to after the node
        late.tensor_type = y.tensor_type
        for user, position in uses:
            user.replace_input_with(position, late)
    return True
