"""Building ops that compute."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from tensorglass.errors import UnsupportedError
from tensorglass.ir import dims, ops
from tensorglass.ir.build import unrolled
from tensorglass.ir.build.basics import assume, current, emit, follows_from_shapes, require, require_sizes, scalar
from tensorglass.ir.build.shapes import (
    assume_shape,
    axes_of,
    axis_of,
    broadcast_together,
    same_size,
    squeeze,
    unsqueeze,
    with_short_sizes,
)
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Operand, Value
from tensorglass.ir.scalar import Region
from tensorglass.ir.signature import NeedsInputShapesError
from tensorglass.ir.types import TensorType, expect, replace_at

_MOST_PADDING_READS = 2**30
"""The limit for pooling one element. No weights bound the window, so a few bytes could ask for days of work."""


def apply(function: str, *operands: Operand, to: DType | None = None) -> Value:
    """Any function of `scalar.FUNCTIONS`, with NumPy's broadcasting."""
    typed = operands[1:] if function == "select" else operands
    dtype = next((operand.dtype for operand in typed if isinstance(operand, Value)), None)
    if dtype is None:
        dtype = DType.F32 if any(isinstance(operand, float) for operand in typed) else DType.I64
    values = [operand if isinstance(operand, Value) else scalar(operand, dtype) for operand in operands]
    region = Region.of(function, [value.dtype for value in values], to)
    return emit(ops.Pointwise(region), *broadcast_together(_fitted_to_scores(values)))


def _fitted_to_scores(values: list[Value]) -> list[Value]:
    """A mask whose sizes can't be proved to be those of attention's scores usually has them, or is stretched to them.

    If the scores might be the ones to stretch, they would have to exist in memory.
    """
    symbolic = [value for value in values if not dims.is_static(value.shape)]
    scores = next(filter(_is_scores, symbolic), None) if len({value.shape for value in symbolic}) > 1 else None
    if scores is None:
        return values
    for mask in (value for value in symbolic if value.rank <= scores.rank):
        pairs = list(zip(mask.shape, scores.shape[scores.rank - mask.rank :], strict=True))
        target = [want if not isinstance(have, int) and not isinstance(want, int) else have for have, want in pairs]
        fits = [dims.either(dims.equal(a, 1), dims.equal(a, b)) for a, b in zip(mask.shape, target, strict=True)]
        if tuple(target) != mask.shape and assume(
            functools.partial(functools.reduce, dims.both, fits), "masks that fit"
        ):
            values = [emit(ops.Broadcast(tuple(target)), mask) if value is mask else value for value in values]
    return values


def _is_scores(value: Value, depth: int = 4) -> bool:
    """A matmul of two activations in heads, perhaps scaled or masked already."""
    if made := value.made_by(ops.MatMul):
        return min(operand.rank for operand in made[1]) >= 3 and not any(operand.is_constant for operand in made[1])
    scaled = value.made_by(ops.Pointwise) if depth else None
    return scaled is not None and any(x.shape == value.shape and _is_scores(x, depth - 1) for x in scaled[1])


def _named(function: str) -> Callable[..., Value]:
    return lambda *operands: apply(function, *operands)


absolute, floor, ceil, rint = map(_named, ("abs", "floor", "ceil", "round"))
sqrt, exp, log, tanh, sigmoid, sin, cos = map(_named, ("sqrt", "exp", "log", "tanh", "sigmoid", "sin", "cos"))
minimum, maximum, power, equal, isnan, where = map(_named, ("min", "max", "pow", "equal", "isnan", "select"))


def clip(x: Value, low: Operand, high: Operand) -> Value:
    return minimum(maximum(x, low), high)


def cast(x: Value, dtype: DType) -> Value:
    return x if x.dtype is dtype else apply("cast", x, to=dtype)


def matmul(a: Value, b: Value) -> Value:
    """As in NumPy, a vector stands for a row on the left and for a column on the right."""
    expect(a.rank > 0 and b.rank > 0, f"can't multiply {a.type} by {b.type}")
    left, right = unsqueeze(a, 0) if a.rank == 1 else a, unsqueeze(b, 1) if b.rank == 1 else b
    depth = same_size(left.shape[-1], right.shape[-2], "can't multiply {} by {}", a.shape, b.shape)
    left = assume_shape(left, (*left.shape[:-1], depth))
    right = assume_shape(right, replace_at(right.shape, right.rank - 2, depth))
    result = emit(ops.MatMul(), *broadcast_together([left, right], own_axes=2))
    return squeeze(result, *[-2] * (a.rank == 1), *[-1] * (b.rank == 1))


def conv(x: Value, w: Value, window: ops.Window, groups: int = 1) -> Value:
    x = _with_channels(x, w, w.shape[1] * groups if w.rank > 2 else 0)
    _require_fit(x, w.shape[2:], window)
    y = emit(ops.Conv(window, groups), x, w) if dims.is_static(w.shape) else unrolled.conv(x, w, window, groups)
    return with_short_sizes(y)


def conv_transpose(x: Value, w: Value, window: ops.Window, groups: int = 1) -> Value:
    x = _with_channels(x, w, w.shape[0] if w.rank > 2 else 0)
    require(dims.at_most(1, dims.product(x.shape[2:])), "can't deconvolve the empty image {}", x.shape)
    if not dims.is_static(w.shape):
        return unrolled.conv_transpose(x, w, window, groups)
    return emit(ops.ConvTranspose(window, groups), x, w)


def pool(kind: Literal["max", "mean"], x: Value, kernel: Sequence[int], window: ops.Window) -> Value:
    _require_fit(x, kernel, window)
    positions = dims.product(dims.maximum(count, 1) for count in window.positions((1,) * len(kernel), kernel))
    if dims.provably_at_most(_MOST_PADDING_READS, positions * dims.product(kernel)):
        raise UnsupportedError(f"the window {list(kernel)} would spend too long on its padding; check its pads")
    return with_short_sizes(emit(ops.Pool(kind, tuple(kernel), window), x))


def _with_channels(x: Value, w: Value, channels: Dim) -> Value:
    if not dims.is_static(w.shape) and follows_from_shapes(*w.shape):
        raise NeedsInputShapesError(f"convolution weights must have a fixed shape, but these are {w.type}")
    message = "the input {} does not fit the weights {}"
    require(int(x.rank == w.rank > 2), message, x.shape, w.shape)
    require(dims.equal(x.shape[1], channels), message, x.shape, w.shape)
    return assume_shape(x, replace_at(x.shape, 1, channels))


def _require_fit(x: Value, kernel: Sequence[Dim], window: ops.Window) -> None:
    require_sizes(window.before + window.after)
    for count in window.positions(x.shape[2:], kernel):
        require(dims.at_most(0, count), "the input {} is smaller than the window {}", x.shape, window.spans(kernel))


def reduce(kind: ops.ReduceKind, x: Value, axes: Iterable[int] | None = None, keep: bool = True) -> Value:
    """Over every axis if `axes` is None."""
    reduced = axes_of(range(x.rank) if axes is None else axes, x.rank)
    result = emit(ops.Reduce(kind, reduced), x) if reduced else x
    return result if keep else squeeze(result, *reduced)


def softmax(x: Value, axis: int, log: bool = False) -> Value:
    return emit(ops.Softmax(axis_of(axis, x.rank), log), x)


def norm(x: Value, axes: Iterable[int], epsilon: float, centered: bool) -> Value:
    return emit(ops.Norm(axes_of(axes, x.rank), epsilon, centered), x)


def cumulative(function: Literal["add", "mul"], x: Value, axis: int) -> Value:
    return emit(ops.Cumulative(function, axis_of(axis, x.rank)), x)


def top_indices(x: Value, axis: int, count: Dim, largest: bool) -> Value:
    axis = axis_of(axis, x.rank)
    possible = dims.both(dims.at_most(0, count), dims.at_most(count, x.shape[axis]))
    require(possible, "can't pick {} elements along axis {} of {}", count, axis, x.shape)
    return emit(ops.TopIndices(axis, count, largest), x)


def host(
    function: str,
    inputs: Sequence[Value],
    results: Sequence[TensorType],
    fresh: Sequence[Dim] = (),
    **attributes: int | float | str | None,
) -> list[Value]:
    """A NumPy step. `fresh` lists the symbols, from `fresh_symbol`, for the sizes that only it can tell."""
    return list(
        current().add(ops.Host(function, tuple(attributes.items()), tuple(results), tuple(fresh)), inputs).outputs
    )
