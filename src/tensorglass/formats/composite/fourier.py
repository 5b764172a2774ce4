"""Fourier transforms, each as one matmul. A last axis of size 1 or 2 holds a real or a complex number."""

from __future__ import annotations

import math

from tensorglass.formats.composite.operands import merge_axes, widen
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect


def dft(x: Value, axis: int, length: Dim, inverse: bool, onesided: bool) -> Value:
    """The input is cut or filled with zeros to `length`. `onesided` omits the mirrored half of a spectrum."""
    axis = tb.axis_of(axis, x.rank)
    expect(axis < x.rank - 1 and x.dtype.is_float, f"can't transform axis {axis} of {x.type}")
    parts, half = x.shape[-1], length // 2 + 1
    is_number = dims.both(dims.at_most(1, parts), dims.at_most(parts, 2))
    tb.require(is_number, "the last axis of {} must have size 1 or 2", x.shape)
    tb.require(dims.at_most(1, length), "a transform's length must be positive, not {}", length)
    to_real = inverse and onesided
    used = dims.minimum(x.shape[axis], half if to_real else length)
    result_shape = (half if onesided and not inverse else length, 1 if to_real else 2)

    # Angles are whole steps of a turn / (4 * length), so that a sine is a shifted cosine and a zero is exact.
    sources = tb.iota(used, 0, 4)
    turns = sources * tb.iota(result_shape[0], 2, 4) * (4 if inverse else -4)
    steps = (turns + (tb.iota(parts, 1, 4) - tb.iota(result_shape[1])) * length) % (4 * length)
    cosines = tb.cos(tb.cast(steps, DType.F64) * (math.pi / 2) / length)
    basis = tb.where(tb.equal(steps % (2 * length), length), 0, cosines)
    if to_real:
        basis = tb.where(tb.equal(sources * 2 % length, 0), basis, basis * 2)
    basis = tb.cast(basis / length if inverse else basis, x.dtype.wide)

    rows = merge_axes(tb.move_axis(widen(tb.narrow(x, axis, 0, used)), axis, -2), -2)
    result = tb.cast(tb.matmul(rows, merge_axes(merge_axes(basis, 2), 0)), x.dtype)
    return tb.move_axis(tb.reshape(result, (*rows.shape[:-1], *result_shape)), -2, axis)


def stft(signal: Value, step: Dim, length: Dim, window: Value | None, onesided: bool) -> Value:
    """[N, samples, parts] to [N, frames, frequencies, 2]."""
    tb.require(dims.at_most(1, step), "the step between frames must be positive, not {}", step)
    count = (signal.shape[1] - length) // step + 1
    tb.require(dims.at_most(0, count), "the signal {} is shorter than a frame of {}", signal.shape, length)
    frames = widen(tb.gather(signal, tb.iota(count, 0, 2) * step + tb.iota(length), 1))
    if window is not None:
        frames *= tb.unsqueeze(widen(tb.assume_shape(window, (length,))), 1)
    return tb.cast(dft(frames, 2, length, inverse=False, onesided=onesided), signal.dtype)
