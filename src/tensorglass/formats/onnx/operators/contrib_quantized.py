"""The quantized operators of ONNX Runtime's own domain, in terms of the standard ones."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable

from tensorglass.formats.composite import windows
from tensorglass.formats.composite.operands import fitting, fitting_along
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.operators import contrib_attention, contrib_norms, pooling, quantization, recurrent
from tensorglass.formats.onnx.registry import OPERATORS, contributed
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect

contributed("QuantizeLinear")(quantization.quantize_linear)
contributed("DequantizeLinear")(quantization.dequantize_linear)


def _in_float(node: OnnxCall, *inputs: Value) -> Value:
    """The operator that this is the QLinear form of, with the same attributes."""
    plain = node.with_inputs(*inputs, op_type=node.op_type.removeprefix("QLinear"))
    result: Value = OPERATORS["", plain.op_type].convert(plain)
    return result


def _parameters(node: OnnxCall, position: int, stored: DType) -> tuple[Value, Value]:
    """The scale at this position, and the zero point after it."""
    return tb.reshape(node[position], ()), tb.reshape(node.optional(position + 1) or tb.scalar(0, stored), ())


def _dequantized(node: OnnxCall, position: int) -> Value:
    return tb.apply("dequantize", node[position], *_parameters(node, position + 1, node[position].dtype))


def _quantized(node: OnnxCall, real: Value, position: int, stored: DType) -> Value:
    return tb.apply("quantize", real, *_parameters(node, position, stored))


def _channels_first(node: OnnxCall, function: Callable[[Value], Value], x: Value) -> Value:
    return tb.move_axis(function(tb.move_axis(x, -1, 1)), 1, -1) if node.flag("channels_last") else function(x)


@contributed("QLinearAdd", "QLinearMul")
def binary(node: OnnxCall) -> Value:
    a, b = _dequantized(node, 0), _dequantized(node, 3)
    return _quantized(node, a + b if node.op_type == "QLinearAdd" else a * b, 6, node[0].dtype)


@contributed("QLinearSigmoid", "QLinearLeakyRelu", "QLinearReduceMean", "QLinearGlobalAveragePool")
def unary(node: OnnxCall) -> Value:
    real = _channels_first(node, functools.partial(_in_float, node), _dequantized(node, 0))
    return _quantized(node, real, 3, node[0].dtype)


@contributed("QLinearAveragePool", note="Unlike in AveragePool, `count_include_pad` counts what `ceil_mode` adds.")
def average_pool(node: OnnxCall) -> Value:
    def pool(x: Value) -> Value:
        kernel, stated, window = pooling.pool_windows(node.with_inputs(x))
        return windows.average_pool(x, kernel, window, window if node.flag("count_include_pad") else stated.unpadded())

    return _quantized(node, _channels_first(node, pool, _dequantized(node, 0)), 3, node[0].dtype)


@contributed("NhwcMaxPool")
def channels_last_max_pool(node: OnnxCall) -> Value:
    return tb.move_axis(pooling.max_pool(node.with_inputs(tb.move_axis(node[0], -1, 1)))[0], 1, -1)


@contributed("QLinearSoftmax")
def softmax(node: OnnxCall) -> Value:
    versioned = copy.copy(node)
    # The default axis is the last in every version, and there the versions agree.
    versioned.opset = node.integer("opset") if node.has("axis") else 13
    return unary(versioned)


@contributed("QLinearWhere")
def where(node: OnnxCall) -> Value:
    return _quantized(node, tb.where(node[0], _dequantized(node, 1), _dequantized(node, 4)), 7, node[1].dtype)


@contributed("QLinearConcat")
def concat(node: OnnxCall) -> Value:
    stored = node[2].dtype
    parts = [_quantized(node, _dequantized(node, first), 0, stored) for first in range(2, len(node.operands), 3)]
    return tb.concat(parts, node.integer("axis"))


@contributed("QLinearConv")
def conv(node: OnnxCall) -> Value:
    rest = node.operands[1:]
    return _channels_first(node, lambda x: quantization.quantized_conv(node.with_inputs(x, *rest)), node[0])


@contributed("QGemm")
def gemm(node: OnnxCall) -> Value:
    a, b = node[0], node[3]
    expect(a.rank == b.rank == 2, f"the operands must be matrices, but they are {a.type} and {b.type}")
    a, b = (tb.swap_last_axes(x) if node.flag(flag) else x for x, flag in ((a, "transA"), (b, "transB")))
    total = quantization.matmul_integer(node.with_inputs(a, b, node[2], node.optional(5)))
    if bias := node.optional(6):
        total += fitting(bias, total.shape)
    scale = node.real("alpha", 1) * tb.reshape(node[1], ()) * _per_column(node[4], total)
    if node.optional(7) is None:
        return tb.cast(total, DType.F32) * scale
    y_scale, y_zero = _parameters(node, 7, a.dtype)
    return tb.apply("quantize", tb.cast(total, DType.F32) * (scale / y_scale), 1, y_zero)


@contributed("MatMulIntegerToFloat")
def matmul_integer_to_float(node: OnnxCall) -> Value:
    total = quantization.matmul_integer(node.with_inputs(node[0], node[1], node.optional(4), node.optional(5)))
    a_scale, b_scale = (_per_column(tb.cast(node[position], DType.F32), total) for position in (2, 3))
    y = tb.cast(tb.cast(total, DType.F32) * (a_scale * b_scale), node[2].dtype)
    return y + _per_column(bias, y) if (bias := node.optional(6)) else y


@contributed("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(node: OnnxCall) -> Value:
    a, scale, zero = quantization.dynamic_quantize_linear(node)
    return matmul_integer_to_float(node.with_inputs(a, node[1], scale, node[2], zero, *node.operands[3:]))


@contributed("QAttention", note=contrib_attention.ATTENTION_NOTE)
def attention(node: OnnxCall) -> list[Value | None]:
    operands = node[0], node[1], node[3], node[4], node.optional(6), node.optional(7), node[2]
    projected = matmul_integer_to_float(node.with_inputs(*operands))
    return contrib_attention.self_attention(node, projected, mask=node.optional(5), past=node.optional(8))


@contributed("QEmbedLayerNormalization")
def embed_layer_normalization(node: OnnxCall) -> list[Value]:
    def real(position: int, codes: Value) -> Value:
        return tb.apply("dequantize", codes, *(tb.reshape(node[position + offset], ()) for offset in (6, 11)))

    return contrib_norms.embed_and_normalize(node, None, real)


def _per_column(parameter: Value, result: Value) -> Value:
    return tb.reshape(parameter, ()) if parameter.size == 1 else fitting(parameter, result.shape)


@contributed(
    "DynamicQuantizeLSTM", note="The input and the state stay in float, where ONNX Runtime rounds them to 8 bits."
)
def dynamic_quantize_lstm(node: OnnxCall) -> list[Value]:
    def weights(codes: Value, *parameters: Value) -> Value:
        """Stored as [direction, input, gate], with parameters for each direction, or for each gate of each."""
        spread = (fitting_along(p, codes, 0) if p.rank == 1 else tb.unsqueeze(p, 1) for p in parameters)
        return tb.swap_last_axes(tb.apply("dequantize", codes, *spread))

    w, r = weights(node[1], node[8], node[9]), weights(node[2], node[10], node[11])
    return recurrent.lstm(node.with_inputs(node[0], w, r, *node.operands[3:8]))
