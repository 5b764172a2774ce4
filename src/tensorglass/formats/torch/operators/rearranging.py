"""Moving elements by a rule that the sizes alone fix."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tensorglass.formats.composite import indexing
from tensorglass.formats.composite.operands import flat, merge_axes
from tensorglass.formats.composite.padding import pad_from_self
from tensorglass.formats.composite.windows import fold_columns
from tensorglass.formats.torch.operators.scalars import as_tensor
from tensorglass.formats.torch.registry import Scalar, aten
from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import with_rank


@aten("flip")
def flip(x: Value, axes: Sequence[int]) -> Value:
    return tb.flip(x, *axes) if x.rank else x


@aten("roll")
def roll(x: Value, shifts: Sequence[Dim], axes: Sequence[int]) -> Value:
    if not axes or x.rank == 0:
        return tb.reshape(roll(flat(x), shifts, [0]), x.shape)
    for shift, axis in zip(shifts, axes, strict=True):
        size = x.shape[axis]
        if isinstance(size, int) and isinstance(shift, int):
            moved = shift % max(size, 1)
            x = tb.concat(tb.split(x, axis, (size - moved, moved))[::-1], axis) if moved else x
        else:
            x = tb.gather(x, (tb.iota(size) - shift) % size, axis)
    return x


aten("tril")(functools.partial(indexing.triangle, upper=False))
aten("triu")(functools.partial(indexing.triangle, upper=True))


@aten("diagonal", "diagonal_copy")
def diagonal(x: Value, offset: int, first: int, second: int) -> Value:
    first, second = tb.axis_of(first, x.rank), tb.axis_of(second, x.rank)
    rows, columns = x.shape[first], x.shape[second]
    top, left = max(-offset, 0), max(offset, 0)
    count = dims.maximum(dims.minimum(rows - top, columns - left), 0)
    matrices = tb.transpose(x, [*(axis for axis in range(x.rank) if axis not in (first, second)), first, second])
    return tb.gather(merge_axes(matrices, -2), tb.iota(count) * (columns + 1) + (top * columns + left), -1)


@aten("diagonal_scatter")
def diagonal_scatter(x: Value, source: Value, offset: int, first: int, second: int) -> Value:
    positions = diagonal(tb.reshape(tb.iota(x.size), x.shape), offset, first, second)
    return tb.reshape(tb.scatter(flat(x), positions, tb.cast(source, x.dtype)), x.shape)


@aten("unfold", "unfold_copy")
def unfold(x: Value, axis: int, size: int, step: int) -> Value:
    if x.rank == 0:
        return tb.narrow(flat(x), 0, 0, size)
    axis = tb.axis_of(axis, x.rank)
    tb.require(dims.at_most(size, x.shape[axis]), "axis {} of {} is shorter than {}", axis, x.shape, size)
    count = (x.shape[axis] - size) // step + 1
    return tb.move_axis(tb.gather(x, tb.iota(count, 0, 2) * step + tb.iota(size), axis), axis + 1, -1)


def _strided_positions(shape: Sequence[Dim], strides: Sequence[Dim], offset: Dim | None) -> Value:
    terms = (tb.iota(size, axis, len(shape)) * strides[axis] for axis, size in enumerate(tb.require_sizes(shape)))
    return sum(terms, tb.scalar(0 if offset is None else offset, DType.I64))


@aten("as_strided", "as_strided_copy", note="The operand must be contiguous, and start where its storage does.")
def as_strided(x: Value, shape: Sequence[Dim], strides: Sequence[Dim], offset: Dim | None) -> Value:
    return tb.gather(flat(x), _strided_positions(shape, strides, offset), 0)


@aten("slice_scatter")
def slice_scatter(x: Value, source: Value, axis: int, start: Dim | None, stop: Dim | None, step: int) -> Value:
    axis = tb.axis_of(axis, x.rank)
    length = x.shape[axis]
    start, stop = 0 if start is None else start, length if stop is None else stop
    source = tb.assume_shape(tb.cast(source, x.dtype), tb.slice_axis(x, axis, start, stop, step).shape)
    if source.shape == x.shape:
        return source
    if step == 1:
        before = tb.slice_axis(x, axis, 0, start)
        end = before.shape[axis] + source.shape[axis]
        parts = [before, source, tb.narrow(x, axis, end, length - end)]
        return tb.assume_shape(tb.concat([part for part in parts if part.shape[axis] != 0], axis), x.shape)
    return _with_slices(x, axis, tb.slice_axis(tb.iota(length), 0, start, stop, step), source)


@aten("select_scatter")
def select_scatter(x: Value, source: Value, axis: int, index: Dim) -> Value:
    return _with_slices(x, axis, tb.sizes([index]), tb.unsqueeze(tb.cast(source, x.dtype), axis))


def _with_slices(x: Value, axis: int, positions: Value, slices: Value) -> Value:
    return tb.move_axis(tb.scatter(tb.move_axis(x, axis, 0), positions, tb.move_axis(slices, axis, 0)), 0, axis)


def _sides(x: Value, amounts: Sequence[Dim]) -> tuple[list[Dim], list[Dim]]:
    """PyTorch lists pairs, from the last axis backwards."""
    untouched = [0] * (x.rank - len(amounts) // 2)
    return [*untouched, *amounts[-2::-2]], [*untouched, *amounts[::-2]]


@aten("constant_pad_nd")
def constant_pad(x: Value, amounts: Sequence[Dim], value: Scalar) -> Value:
    return tb.pad(x, *_sides(x, amounts), as_tensor(value, x.dtype))


def _pad_from_self(x: Value, amounts: Sequence[Dim], *, mode: str) -> Value:
    """Unlike ONNX, PyTorch crops last, so what one side loses can still be mirrored on the other."""
    before, after = _sides(x, amounts)
    grown = pad_from_self(x, [dims.maximum(a, 0) for a in before], [dims.maximum(a, 0) for a in after], mode)
    return tb.pad(grown, [dims.minimum(a, 0) for a in before], [dims.minimum(a, 0) for a in after])


aten(*(f"reflection_pad{rank}d" for rank in (1, 2, 3)))(functools.partial(_pad_from_self, mode="reflect"))
aten(*(f"replication_pad{rank}d" for rank in (1, 2, 3)))(functools.partial(_pad_from_self, mode="edge"))


@aten("col2im")
def fold(
    columns: Value,
    image: Sequence[Dim],
    kernel: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> Value:
    window = ops.Window(tuple(stride), tuple(dilation), tuple(padding), tuple(padding))
    folded = fold_columns(tb.reshape(columns, with_rank(columns.shape, 3)), image, kernel, window)
    return folded if columns.rank == 3 else tb.squeeze(folded, 0)
