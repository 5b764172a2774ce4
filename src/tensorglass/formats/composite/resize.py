"""Resizing, one axis at a time. Its tables of positions and weights fold to constants when the sizes are static."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect

_CENTRED = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")
_REPEATING = {
    ("asymmetric", "floor"),
    ("asymmetric", "outward"),
    ("tf_half_pixel_for_nn", "floor"),
    *((mapping, rounding) for mapping in _CENTRED for rounding in ("round_prefer_floor", "round_prefer_ceil")),
}
"""The mappings and roundings under which a whole-number factor just repeats each element."""
MAPPINGS = (*_CENTRED, "align_corners", "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize")


@dataclass(frozen=True)
class Method:
    """Named as in ONNX. The rounding "outward" is floor when enlarging and ceil when shrinking.

    The mapping "offset_corners" is Core ML's: the centres of equal bins between the first and the last element.
    """

    mode: str
    mapping: str = "half_pixel"
    rounding: str = "round_prefer_floor"
    cubic_coefficient: float = -0.75
    antialias: bool = False
    exclude_outside: bool = False
    outside_value: float = 0


class ResizedAxis(NamedTuple):
    axis: int
    size: Dim
    scale: Value | None = None
    """A float scalar, where the ratio of the sizes is not what positions are scaled by."""
    region: tuple[Value, Value] | None = None
    """For "tf_crop_and_resize": its two ends, as fractions of the axis."""


def scaled_size(size: Dim, scale: Value) -> Dim:
    """`floor(size * scale)` in float32, as an expression where a simple fraction gives the same."""
    if (number := _number(scale)) is not None:
        expect(0 < number < math.inf, f"a scale must be positive and finite, not {number}")
        fraction = Fraction(number).limit_denominator(1024)
        samples = np.arange(2**16)
        if number < 2**16 and np.array_equal(
            np.floor(samples.astype(np.float32) * np.float32(number)),
            samples * fraction.numerator // fraction.denominator,
        ):
            return size * fraction.numerator // fraction.denominator
    return tb.sizes_of(tb.cast(tb.cast(scale, DType.F32) * size, DType.I64))[0]


def resize(x: Value, targets: Sequence[ResizedAxis], method: Method) -> Value:
    factors = {target.axis: _whole_factor(x.shape[target.axis], target) for target in targets}
    can_repeat = method.mode == "nearest" and (method.mapping, method.rounding) in _REPEATING
    can_keep = method.mapping != "offset_corners"
    repeats = {axis: n for axis, n in factors.items() if (n == 1 and can_keep) or (n and can_repeat)}

    def turn(target: ResizedAxis) -> tuple[float, int]:
        """Shrinking first leaves less to do. The last axis costs most, so it is done when there is least."""
        growth = dims.estimate(target.size) / max(1, dims.estimate(x.shape[target.axis]))
        return (0, target.axis) if growth < 1 else (growth, -target.axis)

    others = sorted((target for target in targets if target.axis not in repeats), key=turn)
    y = x
    if others and method.mode != "nearest" and not x.dtype.is_float:
        y = tb.cast(x, DType.F32 if x.dtype.bits <= 16 else DType.F64)
    outside = []
    for target in others:
        length = x.shape[target.axis]
        sources = _source_positions(length, target, method)
        if method.mode == "nearest":
            y = tb.gather(y, _nearest(sources, length, target, method), target.axis)
        else:
            indices, weights = _taps(sources, length, target, method)
            y = tb.resample(y, target.axis, tb.cast(indices, DType.I32), tb.cast(weights, y.dtype.wide))
        if target.region:
            outside.append(tb.along((sources < 0) | (sources > length - 1), target.axis, x.rank))
    for is_outside in outside:
        y = tb.where(is_outside, method.outside_value, y)
    return _repeat(y if y.dtype is x.dtype else tb.cast(tb.rint(y), x.dtype), repeats)


def filter_weights(distances: Value, mode: str, cubic_coefficient: float = -0.75) -> Value:
    """The triangle for "linear", and Keys' kernel for "cubic"."""
    d, a = tb.absolute(distances), cubic_coefficient
    if mode == "linear":
        return tb.maximum(1 - d, 0)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
    return tb.where(d >= 2, 0, tb.where(d >= 1, far, near))


def filter_radius(mode: str) -> int:
    return 2 if mode == "cubic" else 1


def _number(value: Value) -> float | None:
    data = tb.try_evaluate(value)
    return None if data is None else float(data)


def _whole_factor(length: Dim, target: ResizedAxis) -> int | None:
    factor = 1 if target.size == length else dims.exact_quotient(target.size, length)
    if not isinstance(factor, int) or (target.scale is not None and _number(target.scale) != factor):
        return None
    return factor if target.region is None or (factor, *map(_number, target.region)) == (1, 0, 1) else None


def _repeat(x: Value, factors: dict[int, int]) -> Value:
    groups = [(size, factors[axis]) if factors.get(axis, 1) > 1 else (size,) for axis, size in enumerate(x.shape)]
    spread = tb.reshape(x, [size for group in groups for size in (group[0], 1)[: len(group)]])
    repeated = tb.broadcast_to(spread, [size for group in groups for size in group])
    return tb.reshape(repeated, [dims.product(group) for group in groups])


def _scale(length: Dim, target: ResizedAxis) -> Value:
    return tb.scalar(target.size, DType.F64) / length if target.scale is None else tb.cast(target.scale, DType.F64)


def _source_positions(length: Dim, target: ResizedAxis, method: Method) -> Value:
    """Where in the input each element of the result lies."""
    size, scale = target.size, target.scale
    # Which element is nearest can turn on rounding: a float32 0.6 divides 3 into 5 only in float32.
    dtype = scale.dtype.wide if scale is not None and method.mode == "nearest" else DType.F64
    positions = tb.cast(tb.iota(size), dtype)

    def unscaled(places: Value) -> Value:
        return places * length / size if scale is None else places / tb.cast(scale, dtype)

    match method.mapping:
        case "asymmetric":
            return unscaled(positions)
        case "tf_half_pixel_for_nn":
            return unscaled(positions + 0.5)
        case "align_corners":
            return positions * (length - 1) / dims.maximum(size - 1, 1)
        case "offset_corners":
            return (positions + 0.5) * dims.maximum(length - 1, 1) / size
        case "tf_crop_and_resize":
            assert target.region
            start, end = (tb.cast(bound, dtype) for bound in target.region)
            fractions = tb.where(tb.equal(size, 1), 0.5, positions / (size - 1))
            return (start * (1 - fractions) + end * fractions) * (length - 1)
    centred = unscaled(positions + 0.5) - 0.5
    if method.mapping == "half_pixel_symmetric":
        return centred + (length - unscaled(tb.scalar(size, dtype))) / 2
    return tb.where(tb.equal(size, 1), 0, centred) if method.mapping == "pytorch_half_pixel" else centred


def _nearest(sources: Value, length: Dim, target: ResizedAxis, method: Method) -> Value:
    match method.rounding:
        case "floor":
            rounded = tb.floor(sources)
        case "ceil":
            rounded = tb.ceil(sources)
        case "round_prefer_floor":
            rounded = tb.ceil(sources - 0.5)
        case "round_prefer_ceil":
            rounded = tb.floor(sources + 0.5)
        case _:
            rounded = tb.where(_scale(length, target) < 1, tb.ceil(sources), tb.floor(sources))
    return tb.clip(tb.cast(rounded, DType.I64), 0, length - 1)


def _taps(sources: Value, length: Dim, target: ResizedAxis, method: Method) -> tuple[Value, Value]:
    """The positions that each element of the result reads, and their weights."""
    radius, centres = filter_radius(method.mode), tb.unsqueeze(sources, 1)
    reach: Dim = radius
    squeeze: Value | int = 1
    if method.antialias:
        squeeze = tb.minimum(_scale(length, target), 1)
        # The upper limit matters only where the result is empty, and the scale is therefore 0.
        needed = tb.clip(tb.cast(tb.ceil(radius / squeeze), DType.I64), radius, radius * (2 * length + 1))
        (reach,) = tb.sizes_of(needed)
    places = tb.floor(centres) + tb.cast(tb.iota(2 * reach) + (1 - reach), DType.F64)
    weights = filter_weights((places - centres) * squeeze, method.mode, method.cubic_coefficient)
    if method.exclude_outside:
        weights = tb.where((places >= 0) & (places < length), weights, 0)
    if method.exclude_outside or method.antialias:
        weights /= tb.reduce("sum", weights, [1])
    # A tap of no weight reads the centre, or a NaN would spread along an axis whose size turns out not to change.
    return tb.where(tb.equal(weights, 0), tb.rint(centres), places), weights
