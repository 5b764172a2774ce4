"""Makes attention masks small enough for a narrow type, which their usual value of -3.4e38 is not."""

from __future__ import annotations

import numpy as np

from tensorglass.ir import ops
from tensorglass.ir.graph import Graph, Node, Value
from tensorglass.passes.driver import remove_dead_code
from tensorglass.passes.patterns import operands_of
from tensorglass.progress import Progress
from tensorglass.quantize.layer_inputs import stream
from tensorglass.runtime.device import Device
from tensorglass.samples.datasets import Samples

_IN_FLOAT16 = -1e4
_HUGE = -8192
_VANISHES = 20
"""A softmax gives next to no weight to a score that lies this far below another."""
_SAMPLES = 16


def fit_masks_to_float16(graph: Graph) -> None:
    _drop_tests_for_infinity(graph)
    _set_masks(graph, _IN_FLOAT16)


def fit_masks_to_scores(graph: Graph, samples: Samples, device: Device, progress: Progress) -> None:
    """They get the value nearest to zero that still hides any score, as they share a range of integers with those."""
    _drop_tests_for_infinity(graph)
    scores = [softmax.inputs[0] for node, _ in _masks(graph) for softmax in _softmaxes_after(node)]
    found = stream(graph, scores, samples[:_SAMPLES], device, progress, "measuring scores") if scores else ()
    spans = (float(np.ptp(np.append(x[x > _HUGE], 0))) for arrays in found for x in arrays.values())
    _set_masks(graph, max(-1.25 * max(spans, default=0) - _VANISHES, _IN_FLOAT16))


def _drop_tests_for_infinity(graph: Graph) -> None:
    """PyTorch zeroes a row whose keys are all masked, by a test that a finite mask would never pass."""
    for node in graph.nodes:
        match operands_of(node.inputs[0], "equal") if node.op.name == "select" else None:
            case [largest, least] if least.scalar == -np.inf and largest.made_by(ops.Reduce):
                if node.inputs[2].type == node.output.type:
                    node.output.replace_with(node.inputs[2])
    remove_dead_code(graph)


def _set_masks(graph: Graph, value: float) -> None:
    for node, x in _masks(graph):
        softer = Value.constant(np.where(x.data <= _HUGE, value, x.data).astype(x.data.dtype))
        node.set_inputs([softer if operand is x else operand for operand in node.inputs])


def _masks(graph: Graph) -> list[tuple[Node, Value]]:
    uses = ((node, x) for node in graph.nodes if node.op.name in ("select", "mul", "add") for x in node.inputs)
    return [
        (node, x)
        for node, x in uses
        if x.is_constant and x.dtype.is_float and x.data.min(initial=0) <= _HUGE and _softmaxes_after(node)
    ]


def _softmaxes_after(node: Node) -> list[Node]:
    """None at all if its result reaches anything else."""
    pending, seen = [node], {node: None}
    while pending:
        top = pending.pop()
        if not isinstance(top.op, ops.Softmax):
            if not (isinstance(top.op, ops.View) or top.op.name in ("select", "mul", "add", "cast", "max")):
                return []
            pending += [user for user in top.output.uses if user not in seen]
            seen |= top.output.uses
    return [found for found in seen if isinstance(found.op, ops.Softmax)]
