"""Reductions, cumulative sums, and the search for the best elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from tensorglass.formats.composite import reductions
from tensorglass.formats.composite.indexing import gather_elements
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.registry import operator
from tensorglass.ir import build as tb
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect

_KINDS = {
    **{f"Reduce{kind.title()}": kind for kind in ("sum", "mean", "prod", "max", "min")},
    "ReduceL1": "l1_norm",
    "ReduceL2": "l2_norm",
    "ReduceLogSum": "log_sum",
    "ReduceLogSumExp": "log_sum_exp",
    "ReduceSumSquare": "sum_square",
}


@operator(*_KINDS)
def reduce(node: OnnxCall) -> Value:
    x = node[0]
    axes = node.constant_integers(1, "axes") or range(0 if node.flag("noop_with_empty_axes") else x.rank)
    return _keep_axes(node, tb.cast(reductions.REDUCTIONS[_KINDS[node.op_type]](x, axes), x.dtype), axes)


@operator("ArgMax", "ArgMin")
def arg_best(node: OnnxCall) -> Value:
    axis = node.integer("axis", 0)
    index = reductions.best_index(node[0], axis, largest=node.op_type == "ArgMax", last=node.flag("select_last_index"))
    return _keep_axes(node, index, [axis])


def _keep_axes(node: OnnxCall, reduced: Value, axes: Sequence[int]) -> Value:
    return reduced if node.flag("keepdims", True) else tb.squeeze(reduced, *axes)


@operator("TopK")
def top_k(node: OnnxCall) -> tuple[Value, Value]:
    x, axis = node[0], node.integer("axis", -1)
    (count,) = tb.sizes_of(tb.reshape(node[1], (1,))) if node.opset >= 10 else (node.integer("k"),)
    indices = tb.top_indices(x, axis, count, node.flag("largest", True))
    return gather_elements(x, indices, axis), indices


@operator("CumSum", "CumProd")
def cumulative(node: OnnxCall) -> Value:
    axes = node.constant_integers(1, "axis") or ()
    expect(len(axes) == 1, f"there must be one axis, not {len(axes)}")
    function: Literal["add", "mul"] = "add" if node.op_type == "CumSum" else "mul"
    return reductions.cumulative(function, node[0], axes[0], node.flag("exclusive"), node.flag("reverse"))
