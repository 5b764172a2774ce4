"""Choosing among detected boxes."""

from __future__ import annotations

import math

from tensorglass.formats.composite import (
    indexing,
    reductions,
)
from tensorglass.formats.composite.operands import widen
from tensorglass.formats.coreml.operators.arguments import expect_rank
from tensorglass.formats.coreml.registry import MilCall, operation
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import TensorType, expect


@operation("non_maximum_suppression", note="A NumPy step on a GPU.")
def non_maximum_suppression(
    call: MilCall,
    boxes: Value,
    scores: Value,
    iou_threshold: float,
    max_boxes: int,
    score_threshold: float = -math.inf,
    per_class_suppression: bool = False,
) -> list[Value]:
    """The chosen boxes, their scores and their indices, padded to `max_boxes`; before iOS 17, their number too."""
    expect_rank(scores, 3, 3)
    expect(max_boxes >= 0, f"max_boxes can't be {max_boxes}")
    boxes_last = call.opset >= 17
    boxes, scores = (tb.swap_last_axes(x) if boxes_last else x for x in (boxes, scores))
    batch, count, classes = scores.shape
    boxes = tb.assume_shape(boxes, (batch, count, 4))
    best = tb.reduce("max", widen(scores), [2])
    rivals = best
    if per_class_suppression:
        rivals = tb.where(tb.equal(reductions.best_index(scores, 2, largest=True), tb.iota(classes)), best, -math.inf)
    kept = _survivors(boxes, rivals, max_boxes, iou_threshold, score_threshold)
    # As in the reference of coremltools' own tests, the best box stays even if it is below the threshold.
    kept |= tb.equal(tb.iota(count, 1, 3), reductions.best_index(best, 1, largest=True))

    places = dims.minimum(count, max_boxes)
    order = tb.top_indices(tb.where(kept, best, -math.inf), 1, places, largest=True)
    is_filled = indexing.gather_elements(kept, order, 1)

    def padded(x: Value, fill: int) -> Value:
        return tb.pad_axis(tb.where(is_filled, x, fill), 1, 0, max_boxes - places, fill)

    chosen = [padded(indexing.gather_nd(x, order, 1), 0) for x in (boxes, scores)]
    indices = tb.squeeze(padded(tb.cast(order, DType.I32), -1), 2)
    if boxes_last:
        return [*map(tb.swap_last_axes, chosen), indices]
    return [*chosen, indices, tb.reduce("sum", tb.cast(is_filled, DType.I32), (1, 2), keep=False)]


def _survivors(boxes: Value, scores: Value, limit: int, overlap: float, least_score: float) -> Value:
    """[batch, boxes, 1]: whether a box is kept in any class."""
    count = tb.fresh_symbol()
    settings = [tb.scalar(limit, DType.I64), tb.scalar(overlap, DType.F32), tb.scalar(least_score, DType.F32)]
    inputs = [widen(boxes), tb.swap_last_axes(scores), *settings]
    (rows,) = tb.host("non_max_suppression", inputs, [TensorType(DType.I64, (count, 3))], [count], centred=True)
    nothing = tb.full((*scores.shape[:2], 1), 0, DType.BOOL)
    coordinates = [tb.index_axis(rows, 1, column) for column in (0, 2)]
    return indexing.scatter_at(nothing, coordinates, tb.full((count, 1), 1, DType.BOOL))
