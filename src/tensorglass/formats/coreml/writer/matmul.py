"""Matmuls, convolutions and pooling."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import numpy as np

from tensorglass.formats.composite.windows import same_padding
from tensorglass.formats.coreml.writer.builder import MAX_RANK, InexpressibleError, MilValue
from tensorglass.formats.coreml.writer.movement import padded, sliced, stretched
from tensorglass.formats.coreml.writer.scalars import wrapped
from tensorglass.formats.coreml.writer.scope import MilScope, idiom, spelling
from tensorglass.formats.patterns import has_narrow_padding, is_per_channel, operands_of, uncropped
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Shape
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import common_shape

_MAX_LINEAR_RANK = 3


@spelling(ops.MatMul)
def matmul(scope: MilScope, op: ops.MatMul, a: Value, b: Value) -> MilValue:
    if _is_linear(a, b):
        return _linear(scope, a, b)
    batch = common_shape(a.shape[:-2], b.shape[:-2])
    shape = (*batch, a.shape[-2], b.shape[-1])
    x, y = scope.unify(scope[a], scope[b])
    if len(shape) > MAX_RANK:
        batch, full = (dims.product(batch),), batch
        x, y = (scope.reshape(stretched(scope, m, full + m.shape[-2:]), batch + m.shape[-2:]) for m in (x, y))
    result = scope.call("matmul", batch + shape[-2:], x=x, y=y, transpose_x=False, transpose_y=False)
    return scope.reshape(wrapped(scope, result, a.dtype), shape)


def _is_linear(a: Value, b: Value) -> bool:
    return b.is_constant and b.rank == 2 and a.dtype.is_float


def _linear(scope: MilScope, a: Value, b: Value, bias: Value | None = None) -> MilValue:
    rows = a.shape[:-1] if a.rank <= _MAX_LINEAR_RANK else (dims.product(a.shape[:-1]),)
    weight = scope.shared.setdefault((b, "transposed"), scope.constant(b.data.T))
    weight.name = next(iter(b.names), None)
    offsets = scope.constant(bias.data.ravel() if bias else np.zeros(b.data.shape[1], np.float16))
    x, weight, offsets = scope.unify(scope.reshape(scope[a], (*rows, a.shape[-1])), weight, offsets)
    result = scope.call("linear", (*rows, b.shape[1]), x=x, weight=weight, bias=offsets)
    return scope.reshape(result, (*a.shape[:-1], b.shape[1]))


def _operands(scope: MilScope, x: Value, w: Value, bias: Value | None) -> dict[str, MilValue]:
    if not x.dtype.is_float:
        raise InexpressibleError("Core ML convolves only floats; convert the model before it is quantized")
    if x.rank > MAX_RANK:
        raise InexpressibleError("Core ML convolves along three axes at most")
    tensors = [scope[x], scope[w], *([scope.reshape(scope[bias], (bias.size,))] if bias else [])]
    return dict(zip(("x", "weight", "bias"), scope.unify(*tensors), strict=False))


def _is_weight(w: Value) -> bool:
    return all(operand.is_constant for operand in operands_of(w, "dequantize") or [w])


@spelling(ops.Conv)
def conv(scope: MilScope, op: ops.Conv, x: Value, w: Value, bias: Value | None = None) -> MilValue:
    if not _is_weight(w) and set(op.window.dilations) != {1}:
        raise InexpressibleError("Core ML's dilated convolution needs constant weights")
    operands = _operands(scope, x, w, bias)
    operands["x"], window = _window(scope, op.window, operands["x"], w.shape[2:], 0)
    shape = op.infer(x.type, w.type).shape
    return scope.call("conv", shape, **operands, **window, dilations=op.window.dilations, groups=op.groups)


@spelling(ops.ConvTranspose)
def conv_transpose(
    scope: MilScope, op: ops.ConvTranspose, x: Value, w: Value, bias: Value | None = None, crop: tuple[int, ...] = ()
) -> MilValue:
    if not _is_weight(w):
        raise InexpressibleError("Core ML's transposed convolution needs constant weights")
    full, rank = op.infer(x.type, w.type).shape, x.rank - 2
    ends = list(zip(crop[:rank], crop[rank:], strict=True)) or [(0, 0)] * rank
    shape = (*full[:2], *(size - sum(pair) for size, pair in zip(full[2:], ends, strict=True)))
    window = {"strides": op.window.strides, "dilations": op.window.dilations, "pad": list(itertools.chain(*ends))}
    return scope.call(
        "conv_transpose", shape, **_operands(scope, x, w, bias), **window, pad_type="custom", groups=op.groups
    )


@idiom("add")
def with_bias(scope: MilScope, result: Value, first: Value, second: Value) -> MilValue | None:
    for term, bias in ((first, second), (second, first)):
        full, crop = uncropped(term)
        if not (full.producer and term.sole_use and bias.is_constant and term.shape == result.shape):
            continue
        op, inputs = full.producer.op, full.producer.inputs
        if isinstance(op, ops.MatMul) and _is_linear(*inputs) and is_per_channel(bias, term, term.rank - 1):
            scope.absorb(full)
            return _linear(scope, inputs[0], inputs[1], bias)
        if isinstance(op, ops.Conv | ops.ConvTranspose) and is_per_channel(bias, term, 1):
            scope.absorb(full)
            x, w = inputs
            return (
                conv(scope, op, x, w, bias) if isinstance(op, ops.Conv) else conv_transpose(scope, op, x, w, bias, crop)
            )
    return None


@spelling(ops.Pool)
def pool(scope: MilScope, op: ops.Pool, x: Value) -> MilValue:
    shape, window = op.infer(x.type).shape, op.window
    if not x.dtype.is_float or x.rank > MAX_RANK or set(window.dilations) != {1}:
        return _pool_by_taps(scope, op, x, shape)
    is_apart = not has_narrow_padding(op)
    image, arguments = _window(scope, window, scope.unify(scope[x])[0], op.kernel, op.fill(x.dtype), is_apart)
    arguments |= {"kernel_sizes": op.kernel, "ceil_mode": False}
    if op.kind == "max":
        return scope.call("max_pool", shape, x=image, **arguments)
    return scope.call("avg_pool", shape, x=image, **arguments, exclude_padding_from_average=False)


def _pool_by_taps(scope: MilScope, op: ops.Pool, x: Value, shape: Shape) -> MilValue:
    fill = op.fill(DType.I32 if x.dtype is DType.I64 else x.dtype)
    image = padded(scope, scope[x], _padding(op.window), fill)
    starts = (tuple(t * d for t, d in zip(tap, op.window.dilations, strict=True)) for tap in np.ndindex(*op.kernel))
    taps = (sliced(scope, image, ops.Slice((0, 0, *start), shape, (1, 1, *op.window.strides))) for start in starts)
    total = functools.reduce(functools.partial(scope.apply, "maximum" if op.kind == "max" else "add"), taps)
    return total if op.kind == "max" else scope.apply("real_div", total, math.prod(op.kernel))


def _padding(window: ops.Window) -> ops.Pad:
    return ops.Pad((0, 0, *window.before), (0, 0, *window.after))


def _window(
    scope: MilScope, window: ops.Window, x: MilValue, kernel: Shape, fill: float, pad_apart: bool = False
) -> tuple[MilValue, dict[str, Any]]:
    """Returns the input and the window's arguments. If those can't express the padding, the input is padded first."""
    pads = list(itertools.chain(*zip(window.before, window.after, strict=True)))
    arguments = {"strides": window.strides, "pad_type": "valid", "pad": [0] * len(pads)}
    if window.is_padded and not pad_apart:
        if dims.is_static(pads):
            return x, arguments | {"pad_type": "custom", "pad": pads}
        if window == same_padding(window, x.shape[2:], kernel, False):
            return x, arguments | {"pad_type": "same"}
    return padded(scope, x, _padding(window), fill), arguments
