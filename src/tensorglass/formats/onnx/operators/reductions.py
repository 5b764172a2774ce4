"""Reductions, running totals, and the search for the best elements."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Literal

from tensorglass.formats.composite.indexing import gather_elements
from tensorglass.formats.composite.operands import widen
from tensorglass.formats.composite.reductions import best_index, l2_norm, log_sum_exp, running
from tensorglass.formats.onnx.node import OnnxNode
from tensorglass.formats.onnx.registry import operator
from tensorglass.ir import build as tb
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect

_REDUCTIONS: dict[str, Callable[[Value, Sequence[int]], Value]] = {
    "ReduceSum": functools.partial(tb.reduce, "sum"),
    "ReduceMean": functools.partial(tb.reduce, "mean"),
    "ReduceProd": functools.partial(tb.reduce, "prod"),
    "ReduceMax": functools.partial(tb.reduce, "max"),
    "ReduceMin": functools.partial(tb.reduce, "min"),
    "ReduceL1": lambda x, axes: tb.reduce("sum", tb.absolute(x), axes),
    "ReduceL2": lambda x, axes: l2_norm(widen(x), axes),
    "ReduceSumSquare": lambda x, axes: tb.reduce("sum", x * x, axes),
    "ReduceLogSum": lambda x, axes: tb.log(tb.reduce("sum", widen(x), axes)),
    "ReduceLogSumExp": lambda x, axes: log_sum_exp(widen(x), axes),
}


@operator(*_REDUCTIONS)
def reduce(node: OnnxNode) -> Value:
    x = node[0]
    axes = node.constant_integers(1, "axes") or range(0 if node.flag("noop_with_empty_axes") else x.rank)
    return _keep_axes(node, tb.cast(_REDUCTIONS[node.op_type](x, axes), x.dtype), axes)


@operator("ArgMax", "ArgMin")
def arg_best(node: OnnxNode) -> Value:
    axis = node.integer("axis", 0)
    index = best_index(node[0], axis, largest=node.op_type == "ArgMax", last=node.flag("select_last_index"))
    return _keep_axes(node, index, [axis])


def _keep_axes(node: OnnxNode, reduced: Value, axes: Sequence[int]) -> Value:
    return reduced if node.flag("keepdims", True) else tb.squeeze(reduced, *axes)


@operator("TopK")
def top_k(node: OnnxNode) -> tuple[Value, Value]:
    x, axis = node[0], node.integer("axis", -1)
    (count,) = tb.sizes_of(tb.reshape(node[1], (1,))) if node.opset >= 10 else (node.integer("k"),)
    indices = tb.top_indices(x, axis, count, node.flag("largest", True))
    return gather_elements(x, indices, axis), indices


@operator("CumSum", "CumProd")
def cumulative(node: OnnxNode) -> Value:
    axes = node.constant_integers(1, "axis") or ()
    expect(len(axes) == 1, f"there must be one axis, not {len(axes)}")
    function: Literal["add", "mul"] = "add" if node.op_type == "CumSum" else "mul"
    return running(function, node[0], axes[0], node.flag("exclusive"), node.flag("reverse"))
