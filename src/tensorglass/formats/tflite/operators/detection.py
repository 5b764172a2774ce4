"""Choosing among detected boxes. The results have a fixed size, and are filled up with zeros."""

from __future__ import annotations

import math

from tensorglass.formats.composite import (
    indexing,
)
from tensorglass.formats.composite.operands import flat
from tensorglass.formats.tflite.operators.arguments import Settings
from tensorglass.formats.tflite.registry import (
    TfliteCall,
    operator,
)
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Operand, Value
from tensorglass.ir.types import TensorType, expect

_NOTE = "A NumPy step on a GPU."


def _survivors(boxes: Value, scores: Value, limit: Dim, overlap: Operand, least: Operand) -> tuple[Value, Value]:
    """From [boxes, 4] and [classes, boxes], the class and the box of each that stays, by class and then by score."""
    boxes, count = tb.assume_shape(boxes, (scores.shape[-1], 4)), tb.fresh_symbol()
    expect(boxes.dtype is scores.dtype is DType.F32 and scores.rank == 2, f"can't rank {boxes.type} by {scores.type}")
    # The step drops a score that equals its threshold, which TFLite keeps.
    eligible = tb.where(scores >= least, scores, -math.inf)
    most_overlap = (
        tb.cast(tb.reshape(overlap, ()), DType.F32) if isinstance(overlap, Value) else tb.scalar(overlap, DType.F32)
    )
    settings = [tb.scalar(limit, DType.I64), most_overlap, tb.scalar(-math.inf, DType.F32)]
    inputs = [tb.unsqueeze(boxes, 0), tb.unsqueeze(eligible, 0), *settings]
    (rows,) = tb.host("non_max_suppression", inputs, [TensorType(DType.I64, (count, 3))], [count], centred=False)
    return tb.index_axis(rows, 1, 1), tb.index_axis(rows, 1, 2)


def _filled(x: Value, size: Dim) -> Value:
    return tb.narrow(tb.pad_axis(x, 0, 0, size), 0, 0, size)


@operator("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", note=f"{_NOTE} Soft suppression is refused.")
def non_max_suppression(
    call: TfliteCall, boxes: Value, scores: Value, limit: Value, overlap: Value, least: Value, sigma: Value | None
) -> list[Value]:
    if sigma is not None:
        message = "soft suppression, with a sigma other than 0, is not supported"
        tb.require(tb.condition_of(tb.equal(sigma, 0)), message)
    (size,) = tb.sizes_of(tb.reshape(limit, ()))
    above = tb.where(scores > tb.reshape(least, ()), scores, -math.inf)
    _, chosen = _survivors(boxes, tb.unsqueeze(above, 0), size, overlap, -math.inf)
    indices, count = _filled(tb.cast(chosen, DType.I32), size), tb.scalar(chosen.size, DType.I32)
    return [indices, count] if sigma is None else [indices, _filled(tb.gather(scores, chosen, 0), size), count]


@operator("TFLite_Detection_PostProcess", is_custom=True, note=_NOTE)
def detection_post_process(call: TfliteCall, encodings: Value, scores: Value, anchors: Value) -> list[Value]:
    """The boxes, their classes, their scores and their number."""
    settings = Settings(call)
    limit, classes = settings.integer("max_detections"), settings.integer("num_classes")
    per_box = settings.integer("max_classes_per_detection")
    expect(min(limit, classes, per_box) > 0, "its numbers of detections and of classes must be positive")
    expect(encodings.rank == scores.rank == 3, f"can't decode {encodings.type} with the scores {scores.type}")
    boxes = _decoded(settings, tb.squeeze(encodings, 0), anchors)
    scores = tb.narrow(tb.squeeze(scores, 0), 1, scores.shape[2] - classes, classes)  # without the background
    thresholds = settings.real("nms_iou_threshold"), settings.real("nms_score_threshold")
    if settings.integer("use_regular_nms", 0):
        per_class = min(settings.integer("detections_per_class", 100), limit)
        labels, chosen = _survivors(boxes, tb.swap_last_axes(scores), per_class, *thresholds)
        count = dims.minimum(chosen.size, limit)
        best = tb.top_indices(indexing.gather_at(scores, [chosen, labels]), 0, count, largest=True)
        labels, chosen = (tb.gather(x, best, 0) for x in (labels, chosen))
    else:
        _, chosen = _survivors(boxes, tb.swap_last_axes(tb.reduce("max", scores, [1])), limit, *thresholds)
        count, labels = chosen.size, tb.top_indices(tb.gather(scores, chosen, 0), 1, per_box, largest=True)
        labels, chosen = flat(labels), flat(tb.broadcast_to(tb.unsqueeze(chosen, 1), labels.shape))
    found = tb.gather(boxes, chosen, 0), tb.cast(labels, DType.F32), indexing.gather_at(scores, [chosen, labels])
    return [*(tb.unsqueeze(_filled(x, limit * per_box), 0) for x in found), tb.full((1,), count, DType.F32)]


def _decoded(settings: Settings, encodings: Value, anchors: Value) -> Value:
    """The corners, from each box's centre and the logarithm of its size, both relative to its anchor."""
    scales = tb.constant([settings.real(f"{name}_scale") for name in "yxhw"], DType.F32)
    shifts, growths = tb.split(tb.narrow(encodings, 1, 0, 4) / scales, 1, [2, 2])
    centres, sizes = tb.split(anchors, 1, [2, 2])
    middles, halves = shifts * sizes + centres, tb.exp(growths) * sizes * 0.5
    return tb.concat([middles - halves, middles + halves], 1)
