"""Choosing among detected boxes."""

from __future__ import annotations

from tensorglass.formats.composite.operands import widen
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.registry import operator
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import TensorType, expect


@operator("NonMaxSuppression", note="A NumPy step on a GPU, and in float64.")
def non_max_suppression(node: OnnxCall) -> list[Value]:
    boxes, scores = node[0], node[1]
    expect(scores.rank == 3, f"the scores must have three axes, but they are {scores.type}")
    boxes = tb.assume_shape(boxes, (scores.shape[0], scores.shape[2], 4))
    limit, overlap, least_score = (x and tb.reshape(x, ()) for x in map(node.nonempty, (2, 3, 4)))
    limit, overlap = limit or tb.scalar(0, DType.I64), overlap or tb.scalar(0, DType.F32)
    expect(boxes.dtype.is_float and scores.dtype.is_float, "the boxes and the scores must be floats")
    expect(limit.dtype.is_integer, f"the most boxes for a class must be an integer, not {limit.dtype}")
    inputs = [widen(boxes), widen(scores), limit, widen(overlap)]
    count = tb.fresh_symbol()
    return tb.host(
        "non_max_suppression",
        inputs if least_score is None else [*inputs, widen(least_score)],
        [TensorType(DType.I64, (count, 3))],
        [count],
        centred=node.flag("center_point_box"),
    )
