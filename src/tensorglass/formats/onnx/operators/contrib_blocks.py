"""ONNX Runtime's operators on weights that are quantized in blocks."""

from __future__ import annotations

import numpy as np

from tensorglass.errors import UnsupportedError
from tensorglass.formats.composite.operands import fitting, merge_axes, widen
from tensorglass.formats.composite.sharing import once_per_graph
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.registry import contributed
from tensorglass.formats.stored import unpack
from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Shape
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect, replace_at

_CODE_TYPES = {2: DType.U2, 4: DType.U4, 8: DType.U8}
_INT8_ACCURACY = 4
_FP4 = (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
_NF4_NEGATIVE = (-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036)
_NF4_POSITIVE = (0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1)
_BNB_LEVELS = {0: (*_FP4, *(-level for level in _FP4)), 1: (*_NF4_NEGATIVE, 0, *_NF4_POSITIVE)}
"""What each code of bitsandbytes stands for, by `quant_type`."""


@contributed(
    "MatMulNBits",
    note="2, 4 or 8 bits. Accuracy level 4 rounds the input to 8 bits in blocks, and the others compute in float32. "
    "`g_idx` and `weight_prepacked` are refused.",
)
def matmul_n_bits(node: OnnxCall) -> Value:
    node.refuse_inputs(g_idx=4)
    node.refuse_flags("weight_prepacked")
    depth, columns, block = node.integer("K"), node.integer("N"), _block_size(node.integer("block_size"))
    stored, count = code_type(node.integer("bits", 4)), dims.ceildiv(depth, block)
    x = widen(tb.assume_shape(node[0], (*node[0].shape[:-1], depth)))
    x = tb.pad_axis(x, -1, 0, count * block - depth)
    if node.integer("accuracy_level", 0) == _INT8_ACCURACY:
        x = merge_axes(_round_to_int8(tb.reshape(x, (*x.shape[:-1], count, block))), -2)

    codes = _reshaped(unpacked(node[1], stored), (columns, count, block))
    scales = tb.cast(tb.reshape(node[2], (columns, count, 1)), x.dtype)
    zeros = node.optional(3)
    if zeros is None:
        weights = tb.apply("dequantize", codes, scales, middle_code(stored))
    elif zeros.dtype.is_float:
        weights = (tb.cast(codes, x.dtype) - tb.cast(tb.reshape(zeros, scales.shape), x.dtype)) * scales
    else:
        rows = tb.reshape(unpacked(zeros, stored), (columns, -1, 1))
        weights = tb.apply("dequantize", codes, scales, tb.narrow(rows, 1, 0, count))
    y = tb.matmul(x, tb.swap_last_axes(merge_axes(weights, 1)))
    if bias := node.optional(5):
        y += fitting(widen(bias), y.shape)
    return tb.cast(y, node[0].dtype)


def _round_to_int8(blocks: Value) -> Value:
    """A block of zeros has a scale of 0, which gives zeros whatever its codes."""
    scale, zero = tb.reduce("max", tb.absolute(blocks), [-1]) / 127, tb.scalar(0, DType.I8)
    return tb.apply("dequantize", tb.apply("quantize", blocks, scale, zero), scale, zero)


@contributed("MatMulBnb4", note="The weights must be constant, and are expanded to floats when the model is compiled.")
def matmul_bnb4(node: OnnxCall) -> Value:
    depth, columns, block = node.integer("K"), node.integer("N"), _block_size(node.integer("block_size"))
    kind, count = node.integer("quant_type"), depth * columns
    expect(kind in _BNB_LEVELS, f"quant_type must be 0 or 1, not {kind}")
    fits = node[1].size == dims.ceildiv(count, 2) and node[2].size == dims.ceildiv(count, block)
    expect(fits and min(depth, columns) > 0 and node[1].dtype is DType.U8, f"its weights are not {columns} by {depth}")
    packed, scales = (node.constant(node[position], "its weights").ravel() for position in (1, 2))
    codes = np.stack([packed >> 4, packed & 15], 1).ravel()[:count]
    levels = np.array(_BNB_LEVELS[kind], np.float32)[codes]
    levels *= np.repeat(scales.astype(np.float32), min(block, count))[:count]
    weights = tb.constant(levels.reshape(columns, depth), node[0].dtype)
    return tb.matmul(node[0], tb.swap_last_axes(weights) if node.flag("transB", True) else weights)


@contributed("GatherBlockQuantized", note="The codes must be integers.")
def gather_block_quantized(node: OnnxCall) -> Value:
    codes, indices, scales, zeros = node[0], node[1], node[2], node.optional(3)
    if not codes.dtype.is_integer:
        raise UnsupportedError(f"codes of type {codes.dtype} are not supported")
    zero = tb.scalar(0, codes.dtype)
    if codes.dtype is DType.U8:
        stored = code_type(node.integer("bits", 4))
        codes, zero = unpacked(codes, stored), middle_code(stored)
        zeros = zeros and tb.narrow(unpacked(zeros, stored), -1, 0, scales.shape[-1])
    gathered = tb.axis_of(node.integer("gather_axis", 0), codes.rank)
    blocked = tb.axis_of(node.integer("quantize_axis", 1), codes.rank)
    block, length, rows = _block_size(node.integer("block_size", 128)), codes.shape[blocked], codes.shape[gathered]
    count = dims.ceildiv(length, block)
    parameters = [tb.assume_shape(p, replace_at(codes.shape, blocked, count)) for p in (scales, zeros) if p]

    indices = tb.cast(indices, DType.I64)
    exists = (indices >= -rows) & (indices < rows)
    indices = tb.where(exists, tb.where(indices < 0, indices + rows, indices), 0)

    def dequantize(codes: Value, scales: Value, zeros: Value = zero) -> Value:
        return tb.apply("dequantize", codes, scales, zeros)

    if gathered == blocked:
        y = dequantize(
            tb.gather(codes, indices, gathered), *(tb.gather(p, indices / block, gathered) for p in parameters)
        )
    else:
        padded = tb.pad_axis(codes, blocked, 0, count * block - length)
        blocks = _reshaped(padded, replace_at(codes.shape, blocked, count, block))
        tables = [blocks, *(tb.unsqueeze(p, blocked + 1) for p in parameters)]
        y = dequantize(*(tb.gather(table, indices, gathered + (gathered > blocked)) for table in tables))
        axis = blocked + (indices.rank - 1) * (blocked > gathered)
        y = tb.narrow(merge_axes(y, axis), axis, 0, length)
    return tb.where(tb.reshape(exists, (*indices.shape, *[1] * (codes.rank - 1 - gathered))), y, 0)


def _block_size(size: int) -> int:
    expect(size >= 16 and size.bit_count() == 1, f"block_size must be a power of 2 from 16 up, not {size}")
    return size


def code_type(bits: int) -> DType:
    if bits not in _CODE_TYPES:
        raise UnsupportedError(f"bits must be 2, 4 or 8, not {bits}")
    return _CODE_TYPES[bits]


def middle_code(stored: DType) -> Value:
    return tb.scalar(2 ** (stored.bits - 1), stored)


def _reshaped(x: Value, shape: Shape) -> Value:
    """Reshapes the source of any earlier reshapes, so that a tied embedding and its matmul read one constant."""
    while made := x.made_by(ops.Reshape):
        (x,) = made[1]
    return tb.reshape(x, shape)


@once_per_graph
def unpacked(packed: Value, stored: DType) -> Value:
    """Each byte of the last axis as several codes, from its lowest bits up."""
    expect(packed.dtype is DType.U8 and packed.rank > 0, f"packed codes must be bytes, but these are {packed.type}")
    if stored is DType.U8:
        return packed
    shape = (*packed.shape[:-1], packed.shape[-1] * (8 // stored.bits))
    if (made := packed.made_by(ops.Reshape)) and made[1][0].rank > 0:
        return tb.reshape(unpacked(made[1][0], stored), shape)
    if packed.is_constant:
        codes = unpack(packed.data.ravel(), stored.bits, packed.data.size * 8 // stored.bits)
        return tb.constant(codes.view(stored.numpy).reshape(dims.static(shape)))
    shifts = tb.constant(range(0, 8, stored.bits), DType.U8)
    return tb.reshape(tb.cast((tb.unsqueeze(packed, -1) >> shifts) & (2**stored.bits - 1), stored), shape)
