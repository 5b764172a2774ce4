"""Fourier transforms."""

from __future__ import annotations

from collections.abc import Sequence

from tensorglass.formats.composite.fourier import dft
from tensorglass.formats.torch.complex_values import Complex
from tensorglass.formats.torch.operators.complex_numbers import only_complex
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.graph import Value


def _normalized(y: Value, count: Dim, normalization: int, inverse: bool) -> Value:
    """`normalization` is twice the power of the count to divide by. An inverse `dft` has divided by it once."""
    exponent = inverse - normalization / 2
    return y * tb.power(tb.scalar(count, y.dtype), exponent) if exponent else y


def _along_each(z: Value, axes: Sequence[int], inverse: bool) -> Value:
    for axis in axes:
        z = dft(z, axis, z.shape[axis], inverse, onesided=False)
    return z


@only_complex("_fft_r2c")
def real_to_complex(x: Value, axes: Sequence[int], normalization: int, onesided: bool) -> Complex:
    *others, last = (tb.axis_of(axis, x.rank) for axis in axes)
    z = _along_each(dft(tb.unsqueeze(x, -1), last, x.shape[last], False, onesided), others, inverse=False)
    return Complex.of_pairs(_normalized(z, dims.product(x.shape[axis] for axis in axes), normalization, inverse=False))


@only_complex("_fft_c2r")
def complex_to_real(z: Complex, axes: Sequence[int], normalization: int, length: Dim) -> Value:
    *others, last = (tb.axis_of(axis, z.real.rank) for axis in axes)
    x = tb.squeeze(dft(_along_each(z.pairs(), others, inverse=True), last, length, inverse=True, onesided=True), -1)
    return _normalized(x, dims.product(x.shape[axis] for axis in axes), normalization, inverse=True)


@only_complex("_fft_c2c")
def complex_to_complex(z: Complex, axes: Sequence[int], normalization: int, forward: bool) -> Complex:
    axes = tb.axes_of(axes, z.real.rank)
    count = dims.product(z.real.shape[axis] for axis in axes)
    return Complex.of_pairs(_normalized(_along_each(z.pairs(), axes, not forward), count, normalization, not forward))
