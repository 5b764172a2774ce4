"""Resizing images, and reading them through a grid."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tensorglass.errors import UnsupportedError
from tensorglass.formats.composite.resize import Method, ResizedAxis, resize
from tensorglass.formats.composite.sampling import grid_sample
from tensorglass.formats.torch.registry import aten
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value

Scales = Sequence[float | None]

_SMALL_IMAGE = 128
"""Up to this height plus width, PyTorch's nearest neighbour ignores the scale of an axis that stays or doubles."""


def _sizes(x: Value, sizes: Sequence[Dim] | None, scales: Scales | None) -> tuple[Sequence[Dim], Scales]:
    """The overloads named `vec` take either the sizes or the scales."""
    if sizes is not None:
        return sizes, [None] * len(sizes)
    return [_scaled(size, scale or 1) for size, scale in zip(x.shape[2:], scales or (), strict=True)], scales or ()


def _scaled(size: Dim, scale: float) -> Dim:
    if isinstance(size, int):
        return int(size * scale)
    numerator, denominator = float(scale).as_integer_ratio()
    if denominator <= 1024:
        return size * numerator // denominator
    return tb.sizes_of(tb.cast(tb.scalar(size, DType.F64) * scale, DType.I64))[0]


def _unless(condition: Dim, exception: float, usual: Value) -> Value:
    return tb.where(tb.scalar(condition, DType.BOOL), exception, usual)


def _filter_scale(length: Dim, size: Dim, scale: float, method: Method) -> Value:
    """Each filter but the plain cubic copies an axis whose size the scale is too small to change."""
    given = tb.scalar(scale, DType.F64)
    may_copy = 1 < scale < 2 and (method.mode == "linear" or method.antialias)
    return _unless(dims.equal(size, length), 1, given) if may_copy else given


def _nearest(x: Value, sizes: Sequence[Dim], scales: Scales, exact: bool) -> Value:
    repeated = []
    for axis, (length, size, scale) in enumerate(zip(x.shape[2:], sizes, scales, strict=True), 2):
        factor = dims.exact_quotient(size, length)
        if factor in (1, 2, 4, 8) and scale in (None, factor):
            repeated.append(ResizedAxis(axis, size))
            continue
        # Which element is nearest turns on rounding, so this is PyTorch's arithmetic, in its float32.
        step = tb.scalar(1 / scale, DType.F32) if scale else tb.scalar(length, DType.F32) / size
        if scale and not exact and x.rank == 4:
            is_small = dims.at_most(sum(sizes), _SMALL_IMAGE)
            for whole in (1, 2):
                step = _unless(dims.both(is_small, dims.equal(size, whole * length)), 1 / whole, step)
        places = tb.cast(tb.iota(size), DType.F32)
        sources = tb.cast((places + 0.5 if exact else places) * step, DType.I64)
        x = tb.gather(x, tb.minimum(sources, length - 1), axis)
    return resize(x, repeated, Method("nearest", "asymmetric", "floor"))


def _register_nearest(name: str, exact: bool) -> None:
    @aten(f"{name}.vec")
    def by_either(x: Value, sizes: Sequence[Dim] | None, scales: Scales | None) -> Value:
        return _nearest(x, *_sizes(x, sizes, scales), exact)

    @aten(f"{name}.default")
    def by_both(x: Value, sizes: Sequence[Dim], *scales: float | None) -> Value:
        return _nearest(x, sizes, scales, exact)


def _register_filter(name: str, method: Method) -> None:
    @aten(f"{name}.default")
    def by_both(x: Value, sizes: Sequence[Dim], align_corners: bool, *scales: float | None) -> Value:
        if not x.dtype.is_float:
            raise UnsupportedError(f"PyTorch rounds {x.dtype} images in a way of its own; convert them to float first")
        if align_corners and method.antialias:
            raise UnsupportedError("antialias is not supported together with align_corners")
        targets = [
            ResizedAxis(
                axis, size, _filter_scale(x.shape[axis], size, scale, method) if scale and not align_corners else None
            )
            for axis, (size, scale) in enumerate(zip(sizes, scales, strict=True), 2)
        ]
        return resize(x, targets, replace(method, mapping="align_corners") if align_corners else method)

    @aten(f"{name}.vec")
    def by_either(x: Value, sizes: Sequence[Dim] | None, align_corners: bool, scales: Scales | None) -> Value:
        sizes, scales = _sizes(x, sizes, scales)
        return by_both(x, sizes, align_corners, *scales)


for _rank, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    _register_nearest(f"upsample_nearest{_rank}d", exact=False)
    _register_nearest(f"_upsample_nearest_exact{_rank}d", exact=True)
    _register_filter(f"upsample_{_linear}{_rank}d", Method("linear"))
_register_filter("upsample_bicubic2d", Method("cubic"))
_register_filter("_upsample_bilinear2d_aa", Method("linear", antialias=True, exclude_outside=True))
_register_filter(
    "_upsample_bicubic2d_aa", Method("cubic", cubic_coefficient=-0.5, antialias=True, exclude_outside=True)
)


@aten("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sampler(x: Value, grid: Value, mode: int, padding: int, align_corners: bool) -> Value:
    modes, paddings = ("linear", "nearest", "cubic"), ("zeros", "border", "reflection")
    return grid_sample(x, grid, modes[mode], paddings[padding], align_corners)
