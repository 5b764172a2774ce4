"""Fourier transforms, and the complex numbers that they give."""

from __future__ import annotations

from tensorglass.errors import ModelError
from tensorglass.formats.composite import (
    fourier,
)
from tensorglass.formats.tflite.registry import (
    Complex,
    Datum,
    TfliteCall,
    operator,
)
from tensorglass.ir import build as tb
from tensorglass.ir.graph import Value


@operator("RFFT2D")
def rfft_2d(call: TfliteCall, x: Value, lengths: Value) -> Complex:
    """A transform along one axis comes as one whose first length is 1."""
    rows, columns = tb.sizes_of(tb.assume_shape(lengths, (2,)))
    z = fourier.dft(tb.unsqueeze(x, -1), -2, columns, inverse=False, onesided=True)
    if (rows, x.shape[-2]) != (1, 1):
        z = fourier.dft(z, -3, rows, inverse=False, onesided=False)
    return Complex(tb.index_axis(z, -1, 0), tb.index_axis(z, -1, 1))


@operator("REAL", "IMAG", "COMPLEX_ABS", takes="anything")
def real_valued(call: TfliteCall, z: Datum) -> Value:
    if not isinstance(z, Complex):
        raise ModelError("its input must be complex")
    if call.operation.type == "COMPLEX_ABS":
        return tb.sqrt(z.real * z.real + z.imaginary * z.imaginary)
    return z.real if call.operation.type == "REAL" else z.imaginary
