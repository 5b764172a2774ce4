"""Brings int32 matmuls of 8-bit values into the form that the integer kernels take."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Shape
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Node, Value
from tensorglass.passes.patterns import call, var
from tensorglass.passes.quantized import BYTES, sum_per_channel
from tensorglass.passes.rule import Declined, Outcome, Pass, Rule, rule

_WORD = 4
_widened = call("cast", var("codes", lambda value: value.dtype in BYTES))
_CENTERED = _widened | _widened - var("zero") | _widened + var("offset")


def _centered(x: Value) -> tuple[Value, Value, Value | None] | None:
    """If `x` is 8-bit codes less a zero point: the codes, the zero point, and the value that was subtracted, if any."""
    found = next(_CENTERED.match(x, {}), None) if x.dtype is DType.I32 else None
    if found is None or found["codes"].shape != x.shape:
        return None
    return found["codes"], found.get("zero") or -found.get("offset", tb.constant(0, DType.I32)), found.get("zero")


def _recoded(codes: Value, zero: Value, dtype: DType) -> tuple[Value, Value]:
    """The same differences, with the codes in `dtype`."""
    if codes.dtype is dtype:
        return codes, zero
    return tb.cast(codes ^ (-128 if codes.dtype is DType.I8 else 128), dtype), zero + (
        128 if dtype is DType.U8 else -128
    )


def widening_matmuls(
    activations: DType, has_depthwise: Callable[[Shape, int], bool], takes_two_variables: bool = True
) -> tuple[Rule, ...]:
    """For kernels that multiply `activations` by int8. `has_depthwise` is asked about some filters and their groups."""

    @rule(ops.MatMul, ops.Conv)
    def widen_in_the_matmul(node: Node, op: ops.MatMul | ops.Conv, x: Value, w: Value) -> Outcome:
        """sum((x - zero) * w) is sum(x * w) - zero * sum(w), and the last sum is a constant."""
        if (found := _centered(x)) is None:
            return None
        codes, zero, subtracted = found
        weights = tb.try_evaluate(w)
        if weights is None or weights.size == 0 or weights.min() < -255 or weights.max() > 255:
            return Declined("the weights are not small constants")
        if zero.size != 1 and (isinstance(op, ops.Conv) or zero.shape[-1] != 1):
            return Declined("the zero point varies along the sum")
        if isinstance(op, ops.Conv) and op.window.is_padded and not _is_code(zero, subtracted, codes.dtype):
            return Declined("the zero point is not an 8-bit value, so it can't be padding")
        is_depthwise = isinstance(op, ops.Conv) and has_depthwise(w.shape, op.groups)
        depth_axis = 1 if isinstance(op, ops.Conv) else w.rank - 2
        missing = 0 if is_depthwise else -weights.shape[depth_axis] % _WORD
        if missing and isinstance(op, ops.Conv) and op.groups > 1:
            return Declined("a group's channels do not fill whole words")

        codes, zero = _recoded(codes, zero, activations)
        correction = zero * tb.constant(sum_per_channel(op, weights), DType.I32)
        narrow = tb.constant(weights, DType.I8 if weights.min() >= -128 and weights.max() < 128 else DType.I16)
        narrow = tb.pad_axis(narrow, depth_axis, 0, missing)
        if isinstance(op, ops.MatMul):
            return tb.emit(ops.MatMul(widens=True), tb.pad_axis(codes, -1, 0, missing), narrow) - correction
        codes = tb.pad(codes, (0, 0, *op.window.before), (0, missing, *op.window.after), tb.cast(zero, activations))
        total = tb.emit(replace(op, window=op.window.unpadded(), widens=True), codes, narrow)
        return total - correction

    @rule(ops.MatMul)
    def widen_two_variables(node: Node, op: ops.MatMul, a: Value, b: Value) -> Outcome:
        """sum((x - zx) * (w - zw)) is sum(x * w) - zx * sum(w) - zw * sum(x - zx)."""
        if not ((left := _centered(a)) and (right := _centered(b))) or tb.try_evaluate(b) is not None:
            return None
        (x, x_zero), (w, w_zero), depth = _recoded(*left[:2], activations), _recoded(*right[:2], DType.I8), a.shape[-1]
        if x_zero.shape[-1:] not in ((), (1,)) or w_zero.shape[-2:-1] not in ((), (1,)):
            return Declined("a zero point varies along the sum")
        missing = dims.ceildiv(depth, _WORD) * _WORD - depth
        total = tb.emit(ops.MatMul(widens=True), tb.pad_axis(x, -1, 0, missing), tb.pad_axis(w, -2, 0, missing))
        return total - x_zero * tb.reduce("sum", tb.cast(w, DType.I32), [-2]) - w_zero * tb.reduce("sum", a, [-1])

    return (widen_two_variables, widen_in_the_matmul) if takes_two_variables else (widen_in_the_matmul,)


@rule(ops.MatMul, ops.Conv)
def shift_weights_into_bytes(node: Node, op: ops.MatMul | ops.Conv, x: Value, w: Value) -> Outcome:
    """sum(x * w) is sum(x * (w - shift)) + shift * sum(x), and a channel of unsigned weights has a shift that fits."""
    if not op.widens or w.dtype is not DType.I16 or (weights := tb.try_evaluate(w)) is None:
        return None
    is_conv = isinstance(op, ops.Conv)
    if isinstance(op, ops.Conv) and op.groups > 1:
        return Declined("each group would need its own sum")
    shift = weights.min(tuple(range(1, w.rank)) if is_conv else -2, keepdims=True) + 128
    if (shifted := weights - shift).max() > 127:
        return Declined("a channel's weights span more than a byte")
    total = tb.emit(op, x, tb.constant(shifted, DType.I8))
    sums = tb.reduce("sum", tb.cast(x, DType.I32), [1 if is_conv else -1])
    if is_conv and sums.shape[2:] != total.shape[2:]:
        sums = tb.emit(replace(op, widens=False), sums, tb.constant(np.ones((1, 1, *weights.shape[2:]), np.int32)))
    return total + sums * tb.constant(shift.swapaxes(0, 1) if is_conv else shift, DType.I32)


FIT_WEIGHTS_INTO_BYTES = Pass("fit weights into bytes", (shift_weights_into_bytes,))


def _is_code(zero: Value, subtracted: Value | None, dtype: DType) -> bool:
    if zero.known is not None and zero.known.dtype != object:
        low, high = dtype.finite_range
        return bool(low <= np.min(zero.data) and np.max(zero.data) <= high)
    while subtracted and subtracted.producer and subtracted.dtype is not dtype:
        is_lossless = isinstance(subtracted.producer.op, ops.Reshape) or subtracted.producer.op.name == "cast"
        subtracted = subtracted.producer.inputs[0] if is_lossless and subtracted.dtype is DType.I32 else None
    return bool(subtracted and subtracted.dtype is dtype)
