"""Matrix products."""

from __future__ import annotations

from tensorglass.errors import UnsupportedError
from tensorglass.formats.tflite import tensors
from tensorglass.formats.tflite.layout import transposed
from tensorglass.formats.tflite.operators.arguments import activated, biased
from tensorglass.formats.tflite.registry import (
    TfliteCall,
    operator,
)
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value


@operator("FULLY_CONNECTED", takes="weights", note="Shuffled weights are refused.")
def fully_connected(call: TfliteCall, x: Value, w: Value, bias: Value | None) -> Value:
    if call.options.weights_format:
        raise UnsupportedError("shuffled weights are not supported")
    w = transposed(w, (1, 0))
    rows = x if call.options.keep_dims else tb.reshape(x, (-1, w.shape[0]))
    return activated(call, biased(call, tb.matmul(rows, w), bias, -1))


@operator("BATCH_MATMUL")
def batch_matmul(call: TfliteCall, a: Value, b: Value) -> Value:
    if call.dtype() is DType.I32:
        a, b = (tb.cast(call.codes(side), DType.I32) - tensors.zero_of(call.tensor(side)) for side in (0, 1))
    return tb.matmul(_adjoint(a) if call.options.adjoint_x else a, _adjoint(b) if call.options.adjoint_y else b)


def _adjoint(x: Value) -> Value:
    return transposed(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))
