"""Finds weight-only quantized matmuls, whose weights have a scale for each block or for each column."""

from __future__ import annotations

import numpy as np

from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.graph import Node, Value
from tensorglass.passes import patterns
from tensorglass.passes.folding import widened_weight
from tensorglass.passes.patterns import call, operands_of, scalar, var
from tensorglass.passes.rule import Declined, Outcome, Rule, rule

_MAX_DEPTH = 16_384 * 2
"""A dequantized panel must fit in a CPU thread's scratch memory."""
_BLOCK_QUANTIZED = patterns.node(ops.Reshape, call("dequantize", var("codes"), var("scales"), scalar("zero")))


def weight_only_matmuls(multiplies_bytes: bool) -> Rule:
    """With `multiplies_bytes`, activations that the model rounds in the same blocks stay integers."""

    @rule(ops.MatMul)
    def keep_weights_quantized(node: Node, op: ops.MatMul, x: Value, w: Value) -> Outcome:
        views: list[ops.Op] = []
        while made := w.made_by(ops.View):
            views.insert(0, made[0])
            (w,) = made[1]
        operands = [widened_weight(operand) or operand for operand in operands_of(w, "dequantize") or ()]
        if not operands or not all(v.is_constant for v in operands) or operands[0].shape != w.shape:
            return None
        dtype, shape = operands[0].dtype, node.inputs[1].shape
        if not dtype.is_integer or dtype.bits > 8 or x.dtype.wide is not DType.F32 or any(v.symbols() for v in views):
            return None
        if len(shape) != 2 or 0 in shape or not dims.provably_at_most(shape[0], _MAX_DEPTH):
            return Declined("the weights are not one matrix of moderate depth")
        blocks = _as_blocks(views, *(value.data for value in operands))
        if blocks is None:
            return Declined("the scales do not cover equal blocks of the sum")
        (depth, count, _), weights = map(len, blocks), [tb.constant(array) for array in blocks]
        size = depth // count
        can_stay_integer = dtype.bits <= 4 and multiplies_bytes and (size == 16 or size % 32 == 0)
        if not (can_stay_integer and (quantized := _quantized_input(x, size))):
            return tb.emit(ops.WeightOnlyMatMul(x.dtype), x, *weights)
        codes, scales = quantized
        sums = tb.reduce("sum", tb.cast(codes, DType.I32), [-1])
        per_block = [tb.reshape(value, (*x.shape[:-1], count)) for value in (scales, sums)]
        return tb.emit(ops.WeightOnlyMatMul(x.dtype), tb.reshape(codes, x.shape), *weights, *per_block)

    return keep_weights_quantized


def _as_blocks(views: list[ops.Op], codes: Array, scales: Array, zeros: Array) -> tuple[Array, Array, Array] | None:
    """The viewed codes, scales and zeros, if each scale covers an equal block of the sum."""
    scales, zeros = np.broadcast_arrays(scales, zeros)
    numbers: Array = np.broadcast_to(np.arange(scales.size, dtype=np.int32).reshape(scales.shape), codes.shape)
    for view in views:
        codes, numbers = (np.asarray(view.evaluate(array)) for array in (codes, numbers))
    size = int((numbers[:, 0] == numbers[0, 0]).sum())
    if len(codes) % size or not (numbers.reshape(-1, size, numbers.shape[1]) == numbers[::size, None]).all():
        return None
    return codes, scales.ravel()[numbers[::size]].astype(np.float32), zeros.ravel()[numbers[::size]]


def _quantized_input(x: Value, block: int) -> tuple[Value, Value] | None:
    """The int8 codes and the scales, if the model rounds `x` in the same blocks as the weights."""
    widened = operands_of(x, "cast")
    found = next(_BLOCK_QUANTIZED.match(widened[0] if widened else x, {}), None)
    if found is None or found["codes"].dtype is not DType.I8 or found["zero"].scalar != 0:
        return None
    codes, scales = found["codes"], found["scales"]
    return (codes, scales) if codes.shape[-1] == block and scales.shape == (*codes.shape[:-1], 1) else None
