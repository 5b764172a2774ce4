"""Quantized tensors, and their matmuls and convolutions."""

from __future__ import annotations

import functools
from collections.abc import Callable

from tensorglass.errors import UnsupportedError
from tensorglass.formats.composite import gguf
from tensorglass.formats.composite.operands import fitting, fitting_along, merge_axes
from tensorglass.formats.composite.quantization import per_axis, quantize_dynamically
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.operators.casts import SATURATING
from tensorglass.formats.onnx.operators.convolution import conv_window
from tensorglass.formats.onnx.registry import operator
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect, replace_at


def _chosen_dtype(node: OnnxCall, name: str, default: DType) -> DType:
    """In these attributes, 0 means that none was chosen."""
    return node.dtype(name) if node.integer(name, 0) else default


@operator("QuantizeLinear")
def quantize_linear(node: OnnxCall) -> Value:
    x, scale, zero = node[0], node[1], node.optional(2)
    stored = _chosen_dtype(node, "output_dtype", zero.dtype if zero else DType.U8)
    expect(zero is None or zero.dtype is stored, f"the zero point must be {stored}, like the output")
    # A scale of int32 or float8e8m0 is widened, since neither type can hold the quotient.
    real = {DType.I32: DType.F64, DType.F8E8M0: DType.F32}.get(scale.dtype, scale.dtype)
    real = _chosen_dtype(node, "precision", real)

    def quantize(x: Value, scale: Value, zero: Value) -> Value:
        if stored in SATURATING and not node.flag("saturate", True):
            return tb.cast(x / scale + tb.cast(zero, real), stored)
        return tb.apply("quantize", x, scale, zero)

    return _with_granularity(node, quantize, tb.cast(x, real), tb.cast(scale, real), zero or tb.scalar(0, stored))


@operator("DequantizeLinear")
def dequantize_linear(node: OnnxCall) -> Value:
    x, scale = node[0], node[1]
    real = _chosen_dtype(node, "output_dtype", scale.dtype)
    dequantize = functools.partial(tb.apply, "dequantize")
    return _with_granularity(node, dequantize, x, tb.cast(scale, real), node.optional(2) or tb.scalar(0, x.dtype))


def _with_granularity(node: OnnxCall, function: Callable[..., Value], x: Value, *parameters: Value) -> Value:
    """Apply a function with parameters that hold for the whole tensor, for each position on an axis, or per block."""
    axis, block = node.integer("axis", 1), node.integer("block_size", 0)
    expect(block >= 0, f"block_size can't be {block}")
    if block == 0 or all(p.size == 1 for p in parameters):
        return function(x, *(per_axis(p, x, 0 if x.rank == 1 else axis) for p in parameters))
    axis = tb.axis_of(axis, x.rank)
    length = x.shape[axis]
    count, block_length = dims.ceildiv(length, block), dims.minimum(length, block)
    padded = tb.pad_axis(x, axis, 0, count * block_length - length)
    blocks = tb.reshape(padded, replace_at(x.shape, axis, count, block_length))
    shape = replace_at(x.shape, axis, count)
    spread = (p if p.rank == 0 else tb.unsqueeze(tb.assume_shape(p, shape), axis + 1) for p in parameters)
    return tb.narrow(merge_axes(function(blocks, *spread), axis), axis, 0, length)


@operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(node: OnnxCall) -> tuple[Value, Value, Value]:
    return quantize_dynamically(node[0])


@operator("DequantizePacked", note="Not the formats that need a codebook: iq1, iq2 and iq3.")
def dequantize_packed(node: OnnxCall) -> Value:
    formats = {f"gguf:{name}": format for name, format in gguf.FORMATS.items()}
    name = node.text("format")
    if name not in formats:
        raise UnsupportedError(f"the packed format {name!r} is not supported")
    return tb.cast(gguf.decode(node[0], formats[name], node.integers("shape")), node.dtype("output_dtype", DType.F32))


@operator("MatMulInteger")
def matmul_integer(node: OnnxCall) -> Value:
    return _matmul(node[0], node.optional(2), node[1], node.optional(3))


@operator("QLinearMatMul")
def quantized_matmul(node: OnnxCall) -> Value:
    total = _matmul(node[0], node[2], node[3], node[5])
    return _requantize(node, total, _per_line(node[1], total, -2), _per_line(node[4], total, -1))


@operator("ConvInteger")
def conv_integer(node: OnnxCall) -> Value:
    return _conv(node, node[0], node.optional(2), node[1], node.optional(3))


@operator("QLinearConv")
def quantized_conv(node: OnnxCall) -> Value:
    total = _conv(node, node[0], node[2], node[3], node[5])
    if bias := node.optional(8):
        total += fitting_along(bias, total, 1)
    return _requantize(node, total, tb.reshape(node[1], ()), per_axis(node[4], total, 1))


def _per_line(parameter: Value, matrices: Value, axis: int) -> Value:
    """A parameter of each row or column: a vector, or already shaped to broadcast."""
    if parameter.rank > 1 and parameter.size != 1:
        return fitting(parameter, matrices.shape)
    return per_axis(parameter, matrices, axis)


def _centered(x: Value, zero: Value | None, exact: DType) -> Value:
    return tb.cast(x, exact) - tb.cast(zero, exact) if zero else tb.cast(x, exact)


def _matmul(a: Value, a_zero: Value | None, b: Value, b_zero: Value | None) -> Value:
    exact = DType.F32 if a.dtype.is_float or b.dtype.is_float else DType.I32
    left = _centered(a, a_zero and _per_line(a_zero, a, -2), exact)
    return tb.matmul(left, _centered(b, b_zero and _per_line(b_zero, b, -1), exact))


def _conv(node: OnnxCall, x: Value, x_zero: Value | None, w: Value, w_zero: Value | None) -> Value:
    image = _centered(x, x_zero and tb.reshape(x_zero, ()), DType.I32)
    weights = _centered(w, w_zero and per_axis(w_zero, w, 0), DType.I32)
    return tb.conv(image, weights, conv_window(node, x.shape[2:], w.shape[2:]), node.integer("group", 1))


def _requantize(node: OnnxCall, total: Value, a_scale: Value, b_scale: Value) -> Value:
    """One multiplier, as integer engines use, so that a result near a tie rounds as it does there."""
    a_scale, b_scale, y_scale = (tb.cast(s, DType.F32) for s in (a_scale, b_scale, tb.reshape(node[6], ())))
    return tb.apply("quantize", tb.cast(total, DType.F32) * (a_scale * b_scale / y_scale), 1, tb.reshape(node[7], ()))
