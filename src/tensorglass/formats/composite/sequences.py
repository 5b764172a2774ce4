"""Sequences of tensors: a list where the length is known at compile time, and else one padded tensor."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from tensorglass.errors import UnsupportedError
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim, Shape
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect, replace_at

TensorSequence: TypeAlias = "Listed | Stacked"

_MAX_LISTED_PARTS = 256


@dataclass(frozen=True)
class Listed:
    dtype: DType
    items: tuple[Value, ...] = ()

    def __post_init__(self) -> None:
        for item in self.items:
            expect(item.dtype is self.dtype, f"a sequence of {self.dtype} can't hold {item.type}")

    @property
    def length(self) -> int:
        return len(self.items)

    @property
    def ragged_axes(self) -> set[int]:
        columns = zip(*(item.shape for item in self.items), strict=False)
        return {axis for axis, sizes in enumerate(columns) if len(set(sizes)) > 1}


@dataclass(frozen=True)
class Stacked:
    data: Value
    """The items along a new first axis, each padded at its end to a common shape."""
    sizes: Mapping[int, Value] = field(default_factory=dict)
    """For each axis in which the items may differ, a vector of their true sizes."""

    @property
    def dtype(self) -> DType:
        return self.data.dtype

    @property
    def length(self) -> Dim:
        return self.data.shape[0]

    @property
    def item_shape(self) -> Shape:
        return self.data.shape[1:]

    @property
    def ragged_axes(self) -> set[int]:
        return set(self.sizes)

    def sizes_along(self, axis: int) -> Value:
        return self.sizes.get(axis) or tb.full([self.length], self.item_shape[axis], DType.I64)

    def part(self, start: Dim, count: Dim) -> Stacked:
        sizes = {axis: tb.narrow(vector, 0, start, count) for axis, vector in self.sizes.items()}
        return Stacked(tb.narrow(self.data, 0, start, count), sizes)


def stacked(sequence: TensorSequence, item_shape: Shape = (), ragged_axes: Iterable[int] = ()) -> Stacked:
    """An empty list takes `item_shape`. True sizes are kept for `ragged_axes` even if they are all the same."""
    if isinstance(sequence, Listed):
        empty = Stacked(tb.full((0, *item_shape), 0, sequence.dtype)) if not sequence.items else None
        sequence = empty or _join([Stacked(tb.unsqueeze(item, 0)) for item in sequence.items])
    axes = sorted({*sequence.sizes, *ragged_axes})
    return Stacked(sequence.data, {axis: sequence.sizes_along(axis) for axis in axes})


def expect_one_rank(shapes: Iterable[Shape]) -> None:
    if len(set(map(len, shapes))) > 1:
        raise UnsupportedError("a sequence can hold tensors of different ranks only if their positions are fixed")


def _join(parts: Sequence[Stacked]) -> Stacked:
    expect_one_rank(part.item_shape for part in parts)
    common, ragged = list(parts[0].item_shape), set(parts[0].sizes)
    for part in parts[1:]:
        ragged |= {*part.sizes, *(axis for axis, size in enumerate(part.item_shape) if size != common[axis])}
        common = list(map(dims.maximum, common, part.item_shape))
    padded = [pad_to_shape(part.data, (part.length, *common)) for part in parts]
    sizes = {axis: tb.concat([part.sizes_along(axis) for part in parts], 0) for axis in sorted(ragged)}
    return Stacked(tb.concat(padded, 0), sizes)


def pad_to_shape(x: Value, shape: Shape) -> Value:
    room = [want - have for have, want in zip(x.shape, shape, strict=True)]
    return tb.assume_shape(tb.pad(x, [0] * x.rank, room), shape)


def _position(sequence: TensorSequence, position: Dim, last: Dim) -> Dim:
    """A negative one counts from the end."""
    length = sequence.length
    inside = dims.both(dims.at_most(-length, position), dims.at_most(position, last))
    tb.require(inside, "position {} is out of range for a sequence of length {}", position, length)
    return tb.as_size(dims.select(dims.at_most(0, position), position, position + length))


def at(sequence: TensorSequence, position: Dim) -> Value:
    position = _position(sequence, position, sequence.length - 1)
    if isinstance(sequence, Listed) and isinstance(position, int):
        return sequence.items[position]
    one = stacked(sequence).part(position, 1)
    item = tb.squeeze(one.data, 0)
    for axis, size in one.sizes.items():
        item = tb.narrow(item, axis, 0, _size(size))
    return item


def insert(sequence: TensorSequence, item: Value, position: Dim | None = None) -> TensorSequence:
    expect(item.dtype is sequence.dtype, f"a sequence of {sequence.dtype} can't hold {item.type}")
    position = sequence.length if position is None else _position(sequence, position, sequence.length)
    if isinstance(sequence, Listed) and isinstance(position, int):
        return Listed(sequence.dtype, (*sequence.items[:position], item, *sequence.items[position:]))
    whole = stacked(sequence, item.shape)
    after = [] if position == whole.length else [whole.part(position, whole.length - position)]
    return _join([whole.part(0, position), Stacked(tb.unsqueeze(item, 0)), *after])


def erase(sequence: TensorSequence, position: Dim) -> TensorSequence:
    position = _position(sequence, position, sequence.length - 1)
    if isinstance(sequence, Listed) and isinstance(position, int):
        return Listed(sequence.dtype, (*sequence.items[:position], *sequence.items[position + 1 :]))
    whole = stacked(sequence)
    return _join([whole.part(0, position), whole.part(position + 1, whole.length - position - 1)])


def stack(sequence: TensorSequence, axis: int) -> Value:
    if isinstance(sequence, Listed):
        return tb.stack(sequence.items, axis)
    return tb.move_axis(_trimmed(sequence, sequence.ragged_axes), 0, axis)


def concat(sequence: TensorSequence, axis: int) -> Value:
    if isinstance(sequence, Listed):
        return tb.concat(sequence.items, axis)
    axis = tb.axis_of(axis, len(sequence.item_shape))
    data = _trimmed(sequence, sequence.ragged_axes - {axis})
    room = data.shape[axis + 1]
    joined = tb.reshape(tb.move_axis(data, 0, axis), replace_at(data.shape[1:], axis, sequence.length * room))
    if axis not in sequence.sizes:
        return joined
    sizes = sequence.sizes[axis]
    total = _size(tb.reduce("sum", sizes))
    # Each place in the padded items writes its number to its place in the result, or, if it is padding, past the end.
    targets = tb.where(tb.iota(room) < tb.unsqueeze(sizes, 1), _positions_in_whole(sizes, room), total)
    places = tb.reshape(tb.iota(targets.size), targets.shape)
    sources = tb.scatter(tb.full([total + 1], 0, DType.I64), targets, places)
    return tb.gather(joined, tb.narrow(sources, 0, 0, total), axis)


def _trimmed(sequence: Stacked, axes: Iterable[int]) -> Value:
    """The data without its padding along axes in which the items must agree."""
    tb.require(dims.at_most(1, sequence.length), "there is nothing to join: the sequence is empty")
    data = sequence.data
    for axis in sorted(axes):
        least, most = (_size(tb.reduce(kind, sequence.sizes[axis])) for kind in ("min", "max"))
        tb.require(dims.equal(least, most), "can't join tensors of sizes {} and {} along axis {}", least, most, axis)
        data = tb.narrow(data, axis + 1, 0, most)
    return data


def unstack(x: Value, axis: int, keep_axis: bool) -> TensorSequence:
    axis = tb.axis_of(axis, x.rank)
    length = x.shape[axis]
    if isinstance(length, int) and length <= _MAX_LISTED_PARTS:
        parts = tb.split(x, axis, [1] * length)
        return Listed(x.dtype, tuple(part if keep_axis else tb.squeeze(part, axis) for part in parts))
    return Stacked(tb.move_axis(tb.unsqueeze(x, axis + 1) if keep_axis else x, axis, 0))


def chunks(x: Value, axis: int, size: Dim) -> TensorSequence:
    """Only the last may be smaller."""
    if size == 1:
        return unstack(x, axis, keep_axis=True)
    tb.require(dims.at_most(1, size), "can't split into parts of size {}", size)
    length = x.shape[tb.axis_of(axis, x.rank)]
    count = tb.as_size(dims.ceildiv(length, size))
    return split(x, axis, tb.minimum(length - tb.iota(count) * size, size))


def split(x: Value, axis: int, sizes: Value) -> TensorSequence:
    axis = tb.axis_of(axis, x.rank)
    if isinstance(sizes.size, int) and sizes.size <= _MAX_LISTED_PARTS:
        return Listed(x.dtype, tuple(tb.split(x, axis, tb.sizes_of(sizes))))
    sizes = tb.cast(sizes, DType.I64)
    least, total = (tb.dims_of(tb.reduce(kind, sizes))[0] for kind in ("min", "sum"))
    fits = dims.both(dims.at_most(0, least), dims.equal(total, x.shape[axis]))
    tb.require(fits, "the sizes of the parts don't add up to axis {} of {}", axis, x.shape)
    (room,) = tb.sizes_of(tb.maximum(tb.reduce("max", sizes), 0))
    sources = tb.minimum(_positions_in_whole(sizes, room), x.shape[axis] - 1)
    return Stacked(tb.move_axis(tb.gather(x, sources, axis), axis, 0), {axis: sizes})


def _positions_in_whole(sizes: Value, room: Dim) -> Value:
    """Element [i, j] is where place j of part i lies, when parts of these sizes are put end to end."""
    return tb.unsqueeze(tb.cumulative("add", sizes, 0) - sizes, 1) + tb.iota(room)


def _size(value: Value) -> Dim:
    return tb.dims_of(value, 0, dims.MAX_SIZE)[0]
