"""Fourier transforms, and the windows and filters that go with them."""

from __future__ import annotations

import math

from tensorglass.formats.composite import fourier
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.registry import operator
from tensorglass.ir import build as tb
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect


@operator("DFT")
def dft(node: OnnxCall) -> Value:
    x, inverse, onesided = node[0], node.flag("inverse"), node.flag("onesided")
    given = node.optional(2)
    default = node.integer("axis", 1 if node.opset < 20 else -2)
    axis = tb.axis_of(default if given is None else int(node.constant(tb.reshape(given, ()), "the axis")), x.rank)
    length = _size(node, 1, 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis])
    return fourier.dft(x, axis, length, inverse, onesided)


@operator("STFT")
def stft(node: OnnxCall) -> Value:
    signal, window = tb.unsqueeze(node[0], 2) if node[0].rank == 2 else node[0], node.optional(2)
    expect(signal.rank == 3, f"the signal must have three axes, but it is {signal.type}")
    length = _size(node, 3, signal.shape[1] if window is None else window.size)
    return fourier.stft(signal, _size(node, 1), length, window, node.flag("onesided", True))


@operator("HannWindow", "HammingWindow", "BlackmanWindow")
def cosine_window(node: OnnxCall) -> Value:
    hamming = (25 / 46, 21 / 46) if node.opset < 29 else (node.real("alpha", 0.54), node.real("beta", 0.46))
    shapes = {"HannWindow": (0.5, 0.5, 0), "HammingWindow": (*hamming, 0), "BlackmanWindow": (0.42, 0.5, 0.08)}
    (mean, first, second), size = shapes[node.op_type], _size(node, 0)
    angles = tb.cast(tb.iota(size), DType.F64) * math.tau / (size if node.flag("periodic", True) else size - 1)
    window = mean - first * tb.cos(angles) + second * tb.cos(2 * angles)
    return tb.cast(window, node.dtype("output_datatype", DType.F32))


@operator("MelWeightMatrix")
def mel_weight_matrix(node: OnnxCall) -> Value:
    bands, length = _size(node, 0), _size(node, 1)
    rate, lowest, highest = (tb.cast(tb.reshape(node[position], ()), DType.F64) for position in (2, 3, 4))
    # Evenly spaced in log(1 + f / 700), which is the mel scale but for a factor.
    low, high = tb.apply("log1p", lowest / 700), tb.apply("log1p", highest / 700)
    hertz = 700 * tb.apply("expm1", low + tb.cast(tb.iota(bands + 2), DType.F64) * (high - low) / (bands + 2))
    edges = tb.floor(hertz * (length + 1) / rate)
    left, peak, right = (tb.narrow(edges, 0, start, bands) for start in range(3))
    bins = tb.cast(tb.iota(length // 2 + 1, 0, 2), DType.F64)
    slopes = tb.where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    weights = tb.where(tb.equal(bins, peak), 1, tb.maximum(slopes, 0))
    return tb.cast(weights, node.dtype("output_datatype", DType.F32))


def _size(node: OnnxCall, position: int, default: Dim | None = None) -> Dim:
    if default is not None and node.optional(position) is None:
        return default
    return tb.sizes_of(tb.reshape(node[position], ()))[0]
