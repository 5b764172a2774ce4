"""Matmuls, convolutions and pooling."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorglass.formats.composite.windows import same_padding
from tensorglass.formats.onnx.editing.graph import OnnxValue
from tensorglass.formats.onnx.writer.integers import centred
from tensorglass.formats.onnx.writer.quantization import bias_vector
from tensorglass.formats.onnx.writer.scope import OnnxWriter, idiom, spelling
from tensorglass.formats.patterns import has_narrow_padding, is_per_channel, operands_of, uncropped
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Shape
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value


@spelling(ops.MatMul)
def matmul(scope: OnnxWriter, op: ops.MatMul, a: Value, b: Value) -> OnnxValue:
    left = centred(scope, a, None)
    if left and (right := centred(scope, b, 1 if b.rank == 2 else None)):
        return scope.call("MatMulInteger", left.stored, right.stored, left.zero, right.zero, gives=DType.I32)
    return scope.compute("MatMul", scope[a], scope[b])


def _gemm(scope: OnnxWriter, a: Value, b: Value, bias: OnnxValue) -> OnnxValue:
    (left,), (right,) = (operands_of(x, "transpose") or [x] for x in (a, b))
    flags: dict[str, Any] = {}
    for flag, matrix in (("transA", a), ("transB", b)):
        if made := matrix.made_by(ops.Transpose):
            flags[flag] = made[0].permutation[0]
    return scope.compute("Gemm", scope[left], scope[right], bias, **flags)


@spelling(ops.Conv)
def conv(scope: OnnxWriter, op: ops.Conv, x: Value, w: Value, bias: OnnxValue | None = None) -> OnnxValue:
    if not x.dtype.is_float and (image := centred(scope, x, None)) and (weights := centred(scope, w, 0)):
        padded, attributes = _window(scope, op.window, image.stored, x.shape, w.shape[2:], image.zero)
        inputs = (padded, weights.stored, image.zero, weights.zero)
        return scope.call("ConvInteger", *inputs, gives=DType.I32, group=op.groups, **attributes)
    real = x.dtype if x.dtype.is_float else DType.F64
    padded, attributes = _window(scope, op.window, scope.cast(scope[x], real), x.shape, w.shape[2:])
    result = scope.compute("Conv", padded, scope.cast(scope[w], real), bias, group=op.groups, **attributes)
    return scope.cast(result, x.dtype)


@spelling(ops.ConvTranspose)
def conv_transpose(
    scope: OnnxWriter,
    op: ops.ConvTranspose,
    x: Value,
    w: Value,
    bias: OnnxValue | None = None,
    crop: tuple[int, ...] = (),
) -> OnnxValue:
    _, attributes = _window(scope, op.window, scope[x], x.shape, w.shape[2:])
    attributes["pads"] = crop or attributes["pads"]
    return scope.compute("ConvTranspose", scope[x], scope[w], bias, group=op.groups, **attributes)


@idiom("slice")
def cropped_conv_transpose(scope: OnnxWriter, result: Value, _: Value) -> OnnxValue | None:
    full, crop = uncropped(result)
    if not (made := full.made_by(ops.ConvTranspose)):
        return None
    scope.absorb(full)
    return conv_transpose(scope, made[0], made[1][0], made[1][1], None, crop)


@idiom("add")
def with_bias(scope: OnnxWriter, result: Value, first: Value, second: Value) -> OnnxValue | None:
    for term, bias in ((first, second), (second, first)):
        full, crop = uncropped(term)
        node = full.producer
        if not (node and term.sole_use and term.dtype.is_float and term is not bias and is_per_channel(bias, term, 1)):
            continue
        op = node.op
        if isinstance(op, ops.Conv | ops.ConvTranspose) or (isinstance(op, ops.MatMul) and full.rank == 2):
            a, b = node.inputs
            if bias.producer and isinstance(bias.producer.op, ops.Conv | ops.MatMul):
                continue  # the other term is a matmul or a convolution of one row, not a bias
            vector = bias_vector(scope, bias, a, b)
            scope.absorb(full)
            if isinstance(op, ops.ConvTranspose):
                return conv_transpose(scope, op, a, b, vector, crop)
            return conv(scope, op, a, b, vector) if isinstance(op, ops.Conv) else _gemm(scope, a, b, vector)
    return None


@spelling(ops.Pool)
def pool(scope: OnnxWriter, op: ops.Pool, x: Value) -> OnnxValue:
    # Of the integers, MaxPool takes only bytes.
    real = x.dtype if x.dtype.is_float or x.dtype.bits == 8 else DType.F64
    fill = scope.constant(op.fill(x.dtype), real)
    is_apart = not has_narrow_padding(op)
    padded, attributes = _window(scope, op.window, scope.cast(scope[x], real), x.shape, op.kernel, fill, is_apart)
    if op.kind == "max":
        return scope.cast(scope.compute("MaxPool", padded, **attributes), x.dtype)
    return scope.compute("AveragePool", padded, count_include_pad=1, **attributes)


@idiom("mul")
def average_of_inside(scope: OnnxWriter, result: Value, mean: Value, shares: Value) -> OnnxValue | None:
    """An average that leaves padding out. The IR has it as a mean that counts padding, times a correction."""
    if not (made := mean.made_by(ops.Pool)) or not (shares.is_constant and mean.sole_use and mean.type == result.type):
        return None
    op, (x,) = made
    if op.kind != "mean" or op.symbols() or not has_narrow_padding(op) or not dims.is_static(x.shape[2:]):
        return None
    inside = op.evaluate(np.ones((1, 1, *dims.static(x.shape[2:]))))
    if not np.allclose(inside * shares.data.astype(np.float64), 1, rtol=0, atol=3e-7):
        return None
    scope.absorb(mean)
    padded, attributes = _window(scope, op.window, scope[x], x.shape, op.kernel)
    return scope.compute("AveragePool", padded, **attributes)


def _window(
    scope: OnnxWriter,
    window: ops.Window,
    x: OnnxValue,
    shape: Shape,
    kernel: Shape,
    fill: OnnxValue | None = None,
    pad_apart: bool = False,
) -> tuple[OnnxValue, dict[str, Any]]:
    """Returns the input and the window's attributes. If those can't express the padding, the input is padded first."""
    is_dilated, pads = set(window.dilations) != {1}, window.before + window.after
    dilations = window.dilations if is_dilated else None
    attributes: dict[str, Any] = {"kernel_shape": kernel, "strides": window.strides, "dilations": dilations}
    if not pad_apart:
        if dims.is_static(pads):
            return x, {**attributes, "pads": pads}
        covers = all(map(dims.provably_at_most, window.strides, kernel))
        for auto_pad, extra_first in (("SAME_UPPER", False), ("SAME_LOWER", True)):
            if covers and not is_dilated and window == same_padding(window, shape[2:], kernel, extra_first):
                return x, {**attributes, "auto_pad": auto_pad}
    return scope.compute("Pad", x, scope.sizes.vector((0, 0, *window.before, 0, 0, *window.after)), fill), attributes
