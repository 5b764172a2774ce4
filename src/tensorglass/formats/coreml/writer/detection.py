"""Non-maximum suppression, which is the one NumPy step that Core ML has an operation for."""

from __future__ import annotations

from tensorglass.formats.coreml.writer.builder import InexpressibleError, MilValue
from tensorglass.formats.coreml.writer.movement import sliced, stretched, transposed
from tensorglass.formats.coreml.writer.scope import MilScope, spelling
from tensorglass.ir import dims, ops, partial
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value

_MOST_KEPT = 2**20


@spelling(ops.Host)
def host(scope: MilScope, op: ops.Host, *inputs: Value) -> MilValue:
    if op.function != "non_max_suppression":
        raise InexpressibleError(f"Core ML has no {op.function.replace('_', ' ')} that means the same")
    scope.in_half = False  # rounding would make ties, and areas would overflow
    return _suppressed(scope, op.fresh[0], bool(dict(op.attributes)["centred"]), *inputs)


def _suppressed(
    scope: MilScope,
    count: Dim,
    centred: bool,
    boxes: Value,
    scores: Value,
    limit: Value,
    overlap: Value,
    least_score: Value | None = None,
) -> MilValue:
    """Core ML gives each box only its best class, so each class of each image becomes an image with one class.

    It has no threshold for scores either. A box suppresses only worse ones, so that can be applied afterwards.
    """
    if not (partial.is_numeric(limit.known) and partial.is_numeric(overlap.known)):
        raise InexpressibleError("Core ML needs constants for the most boxes and the overlap; pin them with --value")
    images, classes, length = scores.shape
    most = min(int(limit.data), scope.limits.most(length))
    if not 0 < most <= _MOST_KEPT:
        raise InexpressibleError(f"Core ML pads to the most boxes for a class, which must be from 1 to {_MOST_KEPT:,}")
    groups = dims.product((images, classes))
    centres = scope.reshape(_centres_and_sizes(scope, boxes, centred), (images, 1, 4, length))
    shapes = (groups, 4, most), (groups, 1, most), (groups, most)
    _, best, places = scope.call_many(
        "non_maximum_suppression",
        list(map(MilValue, (DType.F32, DType.F32, DType.I32), shapes)),
        boxes=scope.reshape(stretched(scope, centres, (images, classes, 4, length)), (groups, 4, length)),
        scores=scope.reshape(scope.unify(scope[scores])[0], (groups, 1, length)),
        iou_threshold=scope.constant(overlap.data, DType.F32),
        max_boxes=most,
        per_class_suppression=False,
    )
    best, places = (scope.reshape(y, (images, classes, most)) for y in (best, places))
    is_kept = scope.apply("less_equal", 0, places)
    if least_score is not None:
        is_kept = scope.apply("logical_and", is_kept, scope.apply("less", scope[least_score], best))
    slots = scope.call("non_zero", (count, 3), x=scope.cast(is_kept, DType.I32))
    scope.sizes.learn_from(slots)
    chosen = scope.call("gather_nd", (count,), x=places, indices=slots, batch_dims=0, validate_indices=False)
    owners = sliced(scope, slots, ops.Slice((0, 0), (count, 2), (1, 1)))
    return scope.concat([owners, scope.reshape(chosen, (count, 1))], 1)


def _centres_and_sizes(scope: MilScope, boxes: Value, centred: bool) -> MilValue:
    """With the boxes along the last axis. Which of two axes is the horizontal one makes no difference to an overlap."""
    images, length, _ = boxes.shape
    rows = transposed(scope, scope.unify(scope[boxes])[0], (0, 2, 1))
    if centred:
        return rows
    a, b = (sliced(scope, rows, ops.Slice((0, start, 0), (images, 2, length), (1, 1, 1))) for start in (0, 2))
    middle = scope.apply("mul", scope.apply("add", a, b), 0.5)
    return scope.concat([middle, scope.apply("abs", scope.apply("sub", b, a))], 1)
