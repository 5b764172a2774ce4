"""Seeded weights, in floats and in quantized blocks."""

import numpy as np

from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import DType


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def block_weights(dtype, depth, columns, block, symmetric):
    low, high = dtype.finite_range
    shape, random = (columns, depth // block), np.random.default_rng(1)
    codes = tb.constant(random.choice([low, high, *random.integers(low, high + 1, 6)], (*shape, block)), dtype)
    zeros = tb.constant((low + high + 1) // 2 if symmetric else random.integers(low, high + 1, (*shape, 1)), dtype)
    real = tb.apply("dequantize", codes, tb.constant(normal(*shape, 1)), zeros)
    return tb.swap_last_axes(tb.reshape(real, (columns, depth)))


def rounded_in_blocks(x, block):
    blocks = tb.reshape(x, (*x.shape[:-1], x.shape[-1] // block, block))
    scale, zero = tb.reduce("max", tb.absolute(blocks), [-1]) / 127, tb.constant(0, DType.I8)
    return tb.reshape(tb.apply("dequantize", tb.apply("quantize", blocks, scale, zero), scale, zero), x.shape)


def integer_weights(*shape, low=-128, high=127):
    return tb.constant(np.random.default_rng(2).integers(low, high + 1, shape), DType.I32)
