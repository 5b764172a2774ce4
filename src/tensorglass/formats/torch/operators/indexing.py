"""Reading and replacing elements at positions that tensors give."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from tensorglass.errors import UnsupportedError
from tensorglass.formats.composite import indexing
from tensorglass.formats.composite.operands import flat, widen
from tensorglass.formats.torch.operators.scalars import as_tensor, with_an_axis
from tensorglass.formats.torch.registry import Scalar, aten
from tensorglass.ir import build as tb
from tensorglass.ir.dims import Dim, Shape
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect, inverse_permutation

_NEGATIVE = "A negative index counts from the end, where PyTorch raises an error."
_COMBINE: dict[str | None, indexing.Combine] = {
    None: None,
    **dict.fromkeys(("add", "sum", "mean"), "add"),
    **dict.fromkeys(("multiply", "prod"), "mul"),
    "amax": "max",
    "amin": "min",
}


@aten("index_select", note=_NEGATIVE)
def index_select(x: Value, axis: int, indices: Value) -> Value:
    return tb.gather(x, flat(indices), axis) if x.rank else tb.gather(flat(x), tb.reshape(indices, ()), 0)


@aten("gather", note=_NEGATIVE)
def gather(x: Value, axis: int, indices: Value, _sparse_grad: bool) -> Value:
    return tb.reshape(indexing.gather_elements(with_an_axis(x), with_an_axis(indices), axis), indices.shape)


@aten("scatter", note=_NEGATIVE)
def scatter(x: Value, axis: int, indices: Value, source: Scalar, reduce: str | None = None) -> Value:
    """A source may be larger than the indices."""
    indices, updates = with_an_axis(indices), as_tensor(source, x.dtype)
    if indices.size == 0:
        return x
    for other, size in enumerate(indices.shape[: updates.rank]):
        updates = tb.narrow(updates, other, 0, size)
    updates = tb.broadcast_to(updates, indices.shape)
    return tb.reshape(indexing.scatter_elements(with_an_axis(x), indices, updates, axis, _COMBINE[reduce]), x.shape)


@aten("scatter_add", note=_NEGATIVE)
def scatter_add(x: Value, axis: int, indices: Value, source: Value) -> Value:
    return scatter(x, axis, indices, source, "add")


@aten("scatter_reduce", note=_NEGATIVE)
def scatter_reduce(x: Value, axis: int, indices: Value, source: Value, reduce: str, include_self: bool) -> Value:
    if not include_self:
        lowest, highest = x.dtype.extremes
        x = scatter(x, axis, indices, {"prod": 1, "amax": lowest, "amin": highest}.get(reduce, 0))
    total = scatter(x, axis, indices, source, reduce)
    if reduce != "mean":
        return total
    total = tb.cast(total, x.dtype.wide if x.dtype.is_float else DType.I64)
    count = tb.maximum(scatter(tb.full(x.shape, int(include_self), total.dtype), axis, indices, 1, "add"), 1)
    return (total if x.dtype.is_float else total - total % count) / count


class _Selection(NamedTuple):
    """NumPy's advanced indexing, as indexing of the first axes of a transposed tensor."""

    order: list[int]
    coordinates: list[Value]
    place: int
    """Where the axes of the coordinates go in the result: first, unless the indexed axes are neighbours."""

    @staticmethod
    def of(x: Value, indices: Sequence[Value | None]) -> _Selection:
        per_axis: list[Value | None] = []
        for index in indices:
            if index is not None and index.dtype in (DType.BOOL, DType.U8):
                expect(index.rank > 0, "a mask that indexes must have an axis")
                shape = x.shape[len(per_axis) : len(per_axis) + index.rank]
                per_axis += indexing.coordinates_of(indexing.true_positions(tb.assume_shape(index, shape)), shape)
            else:
                per_axis.append(index)
        given = {axis: tb.cast(index, DType.I64) for axis, index in enumerate(per_axis) if index is not None}
        expect(bool(given) and len(per_axis) <= x.rank, f"can't index {x.type} along {len(per_axis)} axes")
        if len(given) > 1:
            given = {axis: indexing.checked(index, x.shape[axis]) for axis, index in given.items()}
        order = [*given, *(axis for axis in range(x.rank) if axis not in given)]
        return _Selection(order, list(given.values()), min(given) if max(given) - min(given) < len(given) else 0)

    def result_order(self, rank: int) -> list[int]:
        """From the axes of the coordinates followed by the untouched ones, to the axes of the result."""
        count = max(coordinate.rank for coordinate in self.coordinates)
        return [*range(count, count + self.place), *range(count), *range(count + self.place, rank)]


@aten("index.Tensor", "_unsafe_index.Tensor")
def index(x: Value, indices: Sequence[Value | None]) -> Value:
    selection = _Selection.of(x, indices)
    if len(selection.coordinates) == 1:
        return tb.gather(x, selection.coordinates[0], selection.order[0])
    picked = indexing.gather_at(tb.transpose(x, selection.order), selection.coordinates)
    return tb.transpose(picked, selection.result_order(picked.rank))


@aten("index_put", "_unsafe_index_put")
def index_put(x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool) -> Value:
    values, mask = tb.cast(values, x.dtype), indices[0]
    if len(indices) == 1 and mask is not None and mask.dtype is DType.BOOL and values.size == 1 and not accumulate:
        mask = tb.unsqueeze(tb.assume_shape(mask, x.shape[: mask.rank]), *range(mask.rank, x.rank))
        return tb.where(mask, tb.reshape(values, ()), x)
    selection = _Selection.of(x, indices)
    moved = tb.transpose(x, selection.order)
    places = functools.reduce(tb.broadcast_shape, (coordinate.shape for coordinate in selection.coordinates))
    shape = places + moved.shape[len(selection.coordinates) :]
    order = selection.result_order(len(shape))
    values = tb.broadcast_to(tb.squeeze(values, *range(values.rank - len(shape))), [shape[axis] for axis in order])
    updates = tb.transpose(values, inverse_permutation(order))
    written = indexing.scatter_at(moved, selection.coordinates, updates, "add" if accumulate else None)
    return tb.transpose(written, inverse_permutation(selection.order))


@aten("nonzero")
def nonzero(x: Value) -> Value:
    return indexing.nonzero(x, 1)


def _flat_together(x: Value, mask: Value) -> tuple[Value, Value, Shape]:
    shape = tb.broadcast_shape(x.shape, mask.shape)
    return flat(tb.broadcast_to(x, shape)), flat(tb.broadcast_to(mask, shape)), shape


@aten("masked_select")
def masked_select(x: Value, mask: Value) -> Value:
    x, mask, _ = _flat_together(x, mask)
    return tb.gather(x, indexing.true_positions(mask), 0)


@aten("unique_consecutive", note="Only the values, and without `dim`.")
def unique_consecutive(x: Value, _with_inverse: bool, _with_counts: bool, axis: int | None) -> list[Value]:
    if axis is not None:
        raise UnsupportedError("it is supported only without `dim`")
    x = flat(x)
    positions = tb.iota(x.size)
    starts_a_run = tb.equal(positions, 0) | ~tb.equal(x, tb.gather(x, tb.maximum(positions - 1, 0), 0))
    return [masked_select(x, starts_a_run)]


@aten("masked_scatter")
def masked_scatter(x: Value, mask: Value, source: Value) -> Value:
    x, mask, shape = _flat_together(x, mask)
    positions = indexing.true_positions(mask)
    return tb.reshape(tb.scatter(x, positions, tb.narrow(flat(source), 0, 0, positions.size)), shape)


@aten("repeat_interleave.Tensor")
def repeated_positions(repeats: Value, size: Dim | None) -> Value:
    counts = tb.cast(flat(repeats), DType.I64)
    tb.require(tb.condition_of(tb.reduce("min", counts) >= 0), "a count of repeats is negative")
    (total,) = tb.sizes_of(tb.reduce("sum", counts))
    total = total if size is None else tb.same_size(size, total, "the repeats add up to {}, not {}", total, size)
    return tb.cumulative("add", _runs_starting(tb.cumulative("add", counts, 0), total), 0)


def _runs_starting(starts: Value, length: Dim) -> Value:
    """How many runs start at each position. Those that start at the end are left out."""
    marks = tb.scatter(tb.full((length + 1,), 0, DType.I64), starts, tb.full(starts.shape, 1, DType.I64), "add")
    return tb.narrow(marks, 0, 0, length)


@aten("_embedding_bag", "_embedding_bag_forward_only", note="Only the first result; the others serve training.")
def embedding_bag(
    table: Value,
    indices: Value,
    offsets: Value,
    _scale_grad_by_freq: bool,
    mode: int,
    _sparse: bool,
    weights: Value | None,
    include_last_offset: bool,
    padding_index: int,
) -> tuple[Value, None, None, None]:
    """`mode` is 0 for a sum, 1 for a mean and 2 for a maximum."""
    count = offsets.shape[0] - include_last_offset
    bags = tb.cumulative("add", _runs_starting(tb.cast(offsets, DType.I64), indices.shape[0]), 0) - 1
    bags = tb.where(tb.equal(indices, padding_index), count, bags)  # a spare bag takes the padding
    rows = widen(tb.gather(table, indices, 0))
    rows = rows if weights is None else rows * tb.unsqueeze(widen(weights), 1)
    empty = tb.full((count + 1, table.shape[1]), -math.inf if mode == 2 else 0, rows.dtype)
    pooled = tb.scatter(empty, bags, rows, "max" if mode == 2 else "add")
    if mode != 0:
        ones = tb.full((bags.size, 1), 1, rows.dtype)
        sizes = tb.scatter(tb.full((count + 1, 1), 0, rows.dtype), bags, ones, "add")
        pooled = tb.where(sizes > 0, pooled if mode == 2 else pooled / sizes, 0)
    return tb.narrow(pooled, 0, 0, count), None, None, None
