"""Operators that combine the elements along axes."""

from __future__ import annotations

from tensorglass.formats.composite import (
    indexing,
    reductions,
)
from tensorglass.formats.tflite.layout import Layout
from tensorglass.formats.tflite.registry import (
    TfliteCall,
    integer,
    integers,
    operator,
)
from tensorglass.ir import build as tb
from tensorglass.ir import ops
from tensorglass.ir.graph import Value

_KINDS: dict[str, ops.ReduceKind] = {
    "MEAN": "mean",
    "SUM": "sum",
    "REDUCE_PROD": "prod",
    "REDUCE_MAX": "max",
    "REDUCE_MIN": "min",
    "REDUCE_ANY": "max",
    "REDUCE_ALL": "min",
}
_LEAST_NORM = 1e-6


@operator(*_KINDS)
def reduce(call: TfliteCall, x: Value, axes: Value) -> Value:
    layout, reduced = Layout.of(x), integers(axes, "its axes")
    y = layout.leave(tb.reduce(_KINDS[call.operation.type], layout.enter(x), map(layout.axis, reduced)))
    return y if call.options.keep_dims else tb.squeeze(y, *reduced)


@operator("ARG_MAX", "ARG_MIN", takes="codes")
def best_index(call: TfliteCall, x: Value, axis: Value) -> Value:
    along = integer(axis, "its axis")
    return tb.cast(tb.squeeze(tb.top_indices(x, along, 1, call.operation.type == "ARG_MAX"), along), call.dtype())


@operator("TOPK_V2", takes="codes")
def top_k(call: TfliteCall, x: Value, count: Value) -> list[Value]:
    indices = tb.top_indices(x, -1, tb.sizes_of(tb.reshape(count, ()))[0], largest=True)
    return [indexing.gather_elements(x, indices, -1), tb.cast(indices, call.dtype(1))]


@operator("CUMSUM")
def cumsum(call: TfliteCall, x: Value, axis: Value) -> Value:
    return reductions.cumulative("add", x, integer(axis, "its axis"), call.options.exclusive, call.options.reverse)


@operator("SOFTMAX")
def softmax(call: TfliteCall, x: Value) -> Value:
    return tb.softmax(x if call.options.beta == 1 else x * call.options.beta, -1)


@operator("LOG_SOFTMAX")
def log_softmax(call: TfliteCall, x: Value) -> Value:
    return tb.softmax(x, -1, log=True)


@operator("L2_NORMALIZATION")
def l2_normalization(call: TfliteCall, x: Value) -> Value:
    return x / tb.maximum(reductions.l2_norm(x, [-1]), _LEAST_NORM)
