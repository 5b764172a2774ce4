"""Reductions, softmax and norms."""

from __future__ import annotations

import numpy as np

from tensorglass.formats.onnx.editing.graph import OnnxValue
from tensorglass.formats.onnx.writer.promotion import promoted_type
from tensorglass.formats.onnx.writer.quantization import channel_vector
from tensorglass.formats.onnx.writer.scope import OnnxWriter, idiom, spelling
from tensorglass.formats.patterns import as_affine_norms, is_per_channel
from tensorglass.ir import dims, ops
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import with_rank


def _is_global_pool(op: ops.Reduce, x: Value) -> bool:
    return op.kind in ("mean", "max") and op.axes == (2, 3) and x.rank == 4 and x.dtype in (DType.F16, DType.F32)


@spelling(ops.Reduce)
def reduce(scope: OnnxWriter, op: ops.Reduce, x: Value, keep: bool = True) -> OnnxValue:
    if _is_global_pool(op, x) and 0 not in x.shape[1:]:
        return scope.call("GlobalAveragePool" if op.kind == "mean" else "GlobalMaxPool", scope[x])
    op_type = f"Reduce{op.kind.title()}"
    wide = promoted_type(op_type, x.dtype)
    result = scope.call(op_type, scope.cast(scope[x], wide), scope.integers(op.axes), keepdims=int(keep))
    may_be_empty = any(dims.bounds(x.shape[axis])[0] <= 0 for axis in op.axes)
    if op.kind in ("min", "max") and wide is not x.dtype and may_be_empty:
        # An empty axis gives the wide type's extreme, which a cast would not turn into the narrow type's.
        result = scope.call(op.kind.title(), result, scope.constant(x.dtype.extremes[op.kind == "min"], wide))
    return scope.cast(result, x.dtype)


@idiom("reshape")
def reduce_and_drop_axes(scope: OnnxWriter, result: Value, kept: Value) -> OnnxValue | None:
    if not (made := kept.made_by(ops.Reduce)) or not kept.sole_use:
        return None
    op, (x,) = made
    if _is_global_pool(op, x) or result.shape != tuple(n for axis, n in enumerate(x.shape) if axis not in op.axes):
        return None
    scope.absorb(kept)
    return reduce(scope, op, x, keep=False)


@spelling(ops.Softmax)
def softmax(scope: OnnxWriter, op: ops.Softmax, x: Value) -> OnnxValue:
    return scope.compute("LogSoftmax" if op.log else "Softmax", scope[x], axis=op.axis)


@spelling(ops.Cumulative)
def cumulative(scope: OnnxWriter, op: ops.Cumulative, x: Value) -> OnnxValue:
    return scope.compute("CumSum" if op.function == "add" else "CumProd", scope[x], scope.sizes.scalar(op.axis))


@spelling(ops.TopIndices)
def top_indices(scope: OnnxWriter, op: ops.TopIndices, x: Value) -> OnnxValue:
    if op.count == 1:
        return scope.compute("ArgMax" if op.largest else "ArgMin", scope[x], gives=DType.I64, axis=op.axis)
    keys = scope.cast(scope[x], promoted_type("TopK", x.dtype))
    inputs = [keys, scope.sizes.vector([op.count])]
    return scope.call_many("TopK", inputs, [keys.element, DType.I64], axis=op.axis, largest=int(op.largest))[1]


@spelling(ops.TruePositions)
def true_positions(scope: OnnxWriter, op: ops.TruePositions, x: Value) -> OnnxValue:
    return scope.reshape(scope.call("NonZero", scope[x], gives=DType.I64), (op.count,))


def _first_axis(op: ops.Norm, x: Value) -> int | None:
    """Where the axes start, if this is a norm of the kind that ONNX has operators for."""
    first = x.rank - len(op.axes)
    return first if op.centered and op.axes[:1] == (first,) and 0 not in x.shape else None


@spelling(ops.Norm)
def norm(scope: OnnxWriter, op: ops.Norm, x: Value) -> OnnxValue:
    first = _first_axis(op, x)
    if first == 2 and x.rank > 3 and isinstance(channels := x.shape[1], int) and x.dtype is not DType.F64:
        ones, zeros = (scope.constant(np.full(channels, number), x.dtype) for number in (1, 0))
        return scope.compute("InstanceNormalization", scope[x], ones, zeros, epsilon=float(op.epsilon))
    if first is not None and dims.is_static(x.shape[first:]) and x.dtype is not DType.F64:
        return _layer_norm(scope, op, x, scope.constant(np.ones(dims.static(x.shape[first:])), x.dtype))

    def mean(y: OnnxValue) -> OnnxValue:
        return scope.call("ReduceMean", y, scope.integers([axis - x.rank for axis in op.axes])) if op.axes else y

    y = scope.cast(scope[x], x.dtype.wide)
    y = scope.call("Sub", y, mean(y)) if op.centered else y
    energy = mean(scope.call("Pow", y, scope.constant(2, y.element)))
    deviation = scope.call("Sqrt", scope.call("Add", energy, scope.constant(op.epsilon, y.element)))
    return scope.cast(scope.call("Div", y, deviation), x.dtype)


def _layer_norm(scope: OnnxWriter, op: ops.Norm, x: Value, *parameters: OnnxValue) -> OnnxValue:
    return scope.compute("LayerNormalization", scope[x], *parameters, axis=-len(op.axes), epsilon=float(op.epsilon))


@idiom("mul", "add")
def affine_norm(scope: OnnxWriter, result: Value, *_: Value) -> OnnxValue | None:
    """A norm with its scale, and its bias if it has one."""
    for normal, op, x, parameters in as_affine_norms(result):
        first = _first_axis(op, x)
        if first is None or normal.dtype is DType.F64:
            continue
        row = x.shape[first:]
        if all(with_rank(p.shape, x.rank) == with_rank(row, x.rank) for p in parameters):
            rows = [channel_vector(scope, p) if len(row) == 1 else scope.reshape(scope[p], row) for p in parameters]
            scope.absorb(normal)
            return _layer_norm(scope, op, x, *rows)
        if first == 2 and len(parameters) > 1 and all(is_per_channel(p, x, 1) for p in parameters):
            vectors = [channel_vector(scope, p) for p in parameters]
            scope.absorb(normal)
            return scope.compute("InstanceNormalization", scope[x], *vectors, epsilon=float(op.epsilon))
    return None
