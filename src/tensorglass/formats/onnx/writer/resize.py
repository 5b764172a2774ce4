"""Resize, for tables of taps and for repeats that are provably one. Other resampling is gathers."""

from __future__ import annotations

import itertools

import numpy as np

from tensorglass.formats.composite.resize import Method, Target, resize
from tensorglass.formats.onnx.writer.draft import Tensor
from tensorglass.formats.onnx.writer.scope import Scope, idiom, spelling
from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Graph, Value
from tensorglass.ir.types import TensorType, replace_at

_MAPPINGS = ("half_pixel", "align_corners", "asymmetric")
_MODES_BY_TAPS = {2: "linear", 4: "cubic"}
_WEIGHT_ROUNDING = 2e-7


@spelling(ops.Resample)
def resample(scope: Scope, op: ops.Resample, x: Value, indices: Value, weights: Value) -> Tensor:
    last = scope.cast(scope.sizes.scalar(x.shape[op.axis] - 1), DType.I32)
    if indices.is_constant and last.data is not None:
        inside = scope.constant(np.clip(indices.data, 0, last.data))
    else:
        inside = scope.call("Clip", scope[indices], scope.constant(0, DType.I32), last)
    taps = scope.call("Gather", scope.cast(scope[x], weights.dtype), inside, axis=op.axis)
    spread = scope.reshape(scope[weights], (*weights.shape, *(1,) * (x.rank - 1 - op.axis)))
    total = scope.call("ReduceSum", scope.call("Mul", taps, spread), scope.integers([op.axis + 1]), keepdims=0)
    return scope.cast(total, x.dtype)


def _methods(value: Value) -> list[Method]:
    """The ways of resizing an image that give the very tables by which `value` was resampled."""
    if not (made := value.made_by(ops.Resample)):
        return []
    op, (x, indices, weights) = made
    is_image = x.rank == 4 and op.axis >= 2 and x.dtype in (DType.F16, DType.F32) and dims.is_static(x.shape[2:])
    if not (is_image and indices.is_constant and weights.is_constant and 0 not in x.shape + value.shape):
        return []
    mode = _MODES_BY_TAPS.get(weights.data.shape[1])
    candidates = [Method(mode, mapping) for mapping in _MAPPINGS] if mode else []
    return [method for method in candidates if _has_tables(method, x.shape[op.axis], indices, weights)]


def _has_tables(method: Method, length: Dim, indices: Value, weights: Value) -> bool:
    with tb.Builder(Graph()) as builder:
        line = builder.graph.add_input(TensorType(DType.F32, (length,)))
        made = resize(line, [Target(0, indices.shape[0])], method).made_by(ops.Resample)
        places, shares = map(tb.try_evaluate, made[1][1:]) if made else (None, None)
    if places is None or shares is None:
        return False
    return np.array_equal(places, indices.data) and np.allclose(shares, weights.data, 0, _WEIGHT_ROUNDING)


@idiom("resample")
def interpolation(scope: Scope, result: Value, x: Value, *_: Value) -> Tensor | None:
    if not (methods := _methods(result)):
        return None
    if x.sole_use and x.producer and (shared := [method for method in _methods(x) if method in methods]):
        source = x.producer.inputs[0]
        if all(old != new for old, new in zip(source.shape[2:], result.shape[2:], strict=True)):
            x, methods = source, shared
    attributes = {"mode": methods[0].mode, "coordinate_transformation_mode": methods[0].mapping}
    return scope.call_many("Resize", [scope[x], None, None, scope.sizes.vector(result.shape)], [x.dtype], **attributes)[
        0
    ]


@idiom("reshape")
def repetition(scope: Scope, result: Value, repeated: Value) -> Tensor | None:
    """An image in which each pixel is stretched along new axes, which then merge with its rows and columns."""
    made = repeated.made_by(ops.Broadcast)
    if not made or result.rank != 4 or result.dtype not in (DType.F16, DType.F32, DType.I8, DType.U8):
        return None
    (x,) = made[1]
    for stretched in itertools.product((True, False), repeat=2):
        before, after, factors = x.shape, repeated.shape, [1, 1, 1, 1]
        for axis in itertools.compress((2, 3), stretched):
            if len(before) == len(after) > axis + 1 and before[axis + 1] == 1 and isinstance(n := after[axis + 1], int):
                before, after, factors[axis] = replace_at(before, axis + 1), replace_at(after, axis + 1), n
        fits = before == after and len(before) == 4 and 0 not in result.shape and max(factors) > 1
        if fits and result.shape == tuple(size * factor for size, factor in zip(before, factors, strict=True)):
            scope.absorb(repeated)
            return scope.call(
                "Resize",
                scope.reshape(scope[x], before),
                None,
                scope.constant(factors, DType.F32),
                mode="nearest",
                coordinate_transformation_mode="asymmetric",
                nearest_mode="floor",
            )
    return None
