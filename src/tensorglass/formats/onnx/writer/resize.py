"""Writes resampling and repeated pixels as Resize where that is provably equivalent, and otherwise with gathers."""

from __future__ import annotations

import numpy as np

from tensorglass.formats.onnx.editing.graph import OnnxValue
from tensorglass.formats.onnx.writer.scope import OnnxWriter, idiom, spelling
from tensorglass.formats.patterns import as_repetition, as_resize
from tensorglass.ir import ops
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value


@spelling(ops.Resample)
def resample(scope: OnnxWriter, op: ops.Resample, x: Value, indices: Value, weights: Value) -> OnnxValue:
    last = scope.cast(scope.sizes.scalar(x.shape[op.axis] - 1), DType.I32)
    if indices.is_constant and last.data is not None:
        inside = scope.constant(np.clip(indices.data, 0, last.data))
    else:
        inside = scope.call("Clip", scope[indices], scope.constant(0, DType.I32), last)
    taps = scope.call("Gather", scope.cast(scope[x], weights.dtype), inside, axis=op.axis)
    spread = scope.reshape(scope[weights], (*weights.shape, *(1,) * (x.rank - 1 - op.axis)))
    total = scope.call("ReduceSum", scope.call("Mul", taps, spread), scope.integers([op.axis + 1]), keepdims=0)
    return scope.cast(total, x.dtype)


@idiom("resample")
def interpolation(scope: OnnxWriter, result: Value, *_: Value) -> OnnxValue | None:
    if not (resized := as_resize(result)):
        return None
    x, method = resized
    target = scope.sizes.vector(result.shape)
    return scope.call(
        "Resize", scope[x], None, None, target, mode=method.mode, coordinate_transformation_mode=method.mapping
    )


@idiom("reshape")
def repetition(scope: OnnxWriter, result: Value, repeated: Value) -> OnnxValue | None:
    if result.dtype not in (DType.F16, DType.F32, DType.I8, DType.U8) or not (found := as_repetition(result)):
        return None
    x, shape, factors = found
    scope.absorb(repeated)
    return scope.call(
        "Resize",
        scope.reshape(scope[x], shape),
        None,
        scope.constant(factors, DType.F32),
        mode="nearest",
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )
