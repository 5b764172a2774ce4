"""Fourier transforms, and what leads from their complex results back to real tensors.

The IR has no complex numbers, so such a tensor has one more axis, for its two parts. A call that takes one is looked up
in the namespace "complex".
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from tensorglass.formats.composite.fourier import dft
from tensorglass.formats.composite.reductions import l2_norm
from tensorglass.formats.torch.registry import ConvertT, aten
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.graph import Value

_DENSE = "A matrix product, so time and memory grow with the square of the transform's length."

of_complex = functools.partial(aten, namespace="complex")


def _only_of_complex(name: str, note: str = "") -> Callable[[ConvertT], ConvertT]:
    """The entry in "aten" keeps it from being decomposed."""
    return lambda convert: of_complex(name)(aten(name, note=note)(convert))


def _normalized(y: Value, count: Dim, normalization: int, inverse: bool) -> Value:
    """`normalization` is twice the power of the count to divide by. An inverse `dft` has divided by it once."""
    exponent = inverse - normalization / 2
    return y * tb.power(tb.scalar(count, y.dtype), exponent) if exponent else y


def _along_each(z: Value, axes: Sequence[int], inverse: bool) -> Value:
    for axis in axes:
        z = dft(z, axis, z.shape[axis], inverse, onesided=False)
    return z


@aten("_fft_r2c", note=_DENSE)
def real_to_complex(x: Value, axes: Sequence[int], normalization: int, onesided: bool) -> Value:
    *others, last = (tb.axis_of(axis, x.rank) for axis in axes)
    z = _along_each(dft(tb.unsqueeze(x, -1), last, x.shape[last], False, onesided), others, inverse=False)
    return _normalized(z, dims.product(x.shape[axis] for axis in axes), normalization, inverse=False)


@_only_of_complex("_fft_c2r", _DENSE)
def complex_to_real(z: Value, axes: Sequence[int], normalization: int, length: Dim) -> Value:
    *others, last = (tb.axis_of(axis, z.rank - 1) for axis in axes)
    x = tb.squeeze(dft(_along_each(z, others, inverse=True), last, length, inverse=True, onesided=True), -1)
    return _normalized(x, dims.product(x.shape[axis] for axis in axes), normalization, inverse=True)


@_only_of_complex("_fft_c2c", _DENSE)
def complex_to_complex(z: Value, axes: Sequence[int], normalization: int, forward: bool) -> Value:
    axes = tb.axes_of(axes, z.rank - 1)
    count = dims.product(z.shape[axis] for axis in axes)
    return _normalized(_along_each(z, axes, not forward), count, normalization, not forward)


@aten("view_as_complex")
@_only_of_complex("view_as_real")
@of_complex("clone", "alias", "detach")
def same_parts(z: Value) -> Value:
    return z


@of_complex("abs")
def magnitude(z: Value) -> Value:
    return tb.squeeze(l2_norm(z, [-1]), -1)


@of_complex("view.default", "reshape", "_unsafe_view")
def reshape(z: Value, shape: Sequence[Dim]) -> Value:
    return tb.reshape(z, (*shape, 2))


@of_complex("permute")
def permute(z: Value, order: Sequence[int]) -> Value:
    return tb.transpose(z, [*(tb.axis_of(axis, z.rank - 1) for axis in order), -1])


@of_complex("transpose.int")
def swap_axes(z: Value, first: int, second: int) -> Value:
    order = list(range(z.rank - 1))
    order[first], order[second] = order[second], order[first]
    return permute(z, order)


@of_complex("squeeze.dim", "squeeze.dims")
def squeeze(z: Value, axes: Sequence[int] | int) -> Value:
    listed = tb.axes_of([axes] if isinstance(axes, int) else axes, z.rank - 1)
    return tb.squeeze(z, *(axis for axis in listed if z.shape[axis] == 1))


@of_complex("slice.Tensor")
def slice_axis(z: Value, axis: int, start: Dim | None, stop: Dim | None, step: int) -> Value:
    start, stop = 0 if start is None else start, dims.INT64_MAX if stop is None else stop
    return tb.slice_axis(z, tb.axis_of(axis, z.rank - 1), start, stop, step)
