"""Random numbers as a hash of their position, so that they are the same on any number of threads."""

from __future__ import annotations

import math
import struct

from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Dim, Shape
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect

_GOLDEN_GAMMA = 0x9E3779B97F4A7C15


def _mix(z: Value) -> Value:
    """The output function of SplitMix64."""
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB
    return z ^ (z >> 31)


def uniform(shape: Shape, dtype: DType, seed: float | None) -> Value:
    """In [0, 1), in the wide type of `dtype`. Each run draws anew; with a seed, each load repeats the same runs."""
    expect(dtype.is_float, f"random numbers must be floats, not {dtype}")
    (salt,) = struct.unpack("<Q", struct.pack("<d", seed or 0))
    key = _mix(tb.emit(ops.Tick(repeatable=seed is not None)) * _GOLDEN_GAMMA + _mix(tb.scalar(salt, DType.U64)))
    position = tb.reshape(tb.iota(dims.product(tb.require_sizes(shape))), shape)
    bits = _mix(tb.cast(position, DType.U64) * _GOLDEN_GAMMA + key)
    precision, whole = (53, DType.I64) if dtype is DType.F64 else (24, DType.I32)
    return tb.cast(tb.cast(bits >> (64 - precision), whole), dtype.wide) * 2.0**-precision


def normal(shape: Shape, dtype: DType, seed: float | None) -> Value:
    """Normal numbers of mean 0 and variance 1, by the Box-Muller transform."""
    radius = tb.sqrt(tb.log(1 - uniform(shape, dtype, seed)) * -2)
    return radius * tb.cos(uniform(shape, dtype, seed) * math.tau)


def categorical(logits: Value, count: Dim, seed: float | None) -> Value:
    """[batch, count] classes, drawn from [batch, classes] log-probabilities."""
    expect(logits.rank == 2, f"log-probabilities must be a matrix, but these are {logits.type}")
    bounds = tb.unsqueeze(tb.cumulative("add", tb.softmax(tb.cast(logits, DType.F64), 1), 1), 1)
    # Scaled by the last bound, which rounding keeps from being exactly 1, a draw never passes every class.
    draws = uniform((logits.shape[0], count, 1), DType.F64, seed) * tb.narrow(bounds, 2, logits.shape[1] - 1, 1)
    return tb.reduce("sum", tb.cast(bounds <= draws, DType.I64), [2], keep=False)
