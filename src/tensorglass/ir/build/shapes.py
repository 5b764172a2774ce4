"""Building views, and the ops that move data. Axes may be negative."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal

from tensorglass.ir import dims, ops
from tensorglass.ir.build.basics import abbreviated, as_size, emit, named, require, require_sizes, scalar
from tensorglass.ir.dims import Dim, Shape
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Operand, Value
from tensorglass.ir.types import expect, replace_at, with_rank

_NEAR = 2**12
"""A slice may start this far past the end of its axis, where it is empty, without risk that its address overflows."""


def axis_of(axis: int, rank: int) -> int:
    expect(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axes_of(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    """In increasing order, without repeats."""
    return tuple(sorted({axis_of(axis, rank) for axis in axes}))


def reshape(x: Value, shape: Sequence[Dim]) -> Value:
    """One size may be -1."""
    target = tuple(shape)
    if -1 in target:
        expect(target.count(-1) == 1, f"the shape {dims.format_shape(target)} has more than one -1")
        rest = dims.product(size for size in target if size != -1)
        exact = dims.exact_quotient(x.size, rest)
        target = replace_at(target, target.index(-1), dims.floordiv(x.size, rest) if exact is None else exact)
    if target == x.shape:
        return x
    require(dims.equal(x.size, dims.product(target)), "can't reshape {} to {}", x.shape, tuple(shape))
    return emit(ops.Reshape(target), x)


def unsqueeze(x: Value, *axes: int) -> Value:
    """Axes are counted in the result."""
    shape = list(x.shape)
    added = axes_of(axes, x.rank + len(axes))
    expect(len(added) == len(axes), f"the axes {list(axes)} repeat")
    for axis in added:
        shape.insert(axis, 1)
    return reshape(x, shape)


def squeeze(x: Value, *axes: int) -> Value:
    dropped = axes_of(axes, x.rank)
    x = assume_shape(x, [1 if axis in dropped else size for axis, size in enumerate(x.shape)])
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


def along(x: Value, axis: int, rank: int) -> Value:
    """A vector, shaped to broadcast along one axis of a tensor of that rank."""
    return reshape(x, (x.size, *[1] * (rank - 1 - axis_of(axis, rank))))


def transpose(x: Value, permutation: Sequence[int]) -> Value:
    order = tuple(axis_of(axis, x.rank) for axis in permutation)
    return x if order == tuple(range(x.rank)) else emit(ops.Transpose(order), x)


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = list(range(x.rank))
    order.insert(axis_of(destination, x.rank), order.pop(axis_of(source, x.rank)))
    return transpose(x, order)


def swap_last_axes(x: Value) -> Value:
    return move_axis(x, -1, -2)


def narrow(x: Value, axis: int, start: Dim, size: Dim, step: int = 1) -> Value:
    """`size` elements from `start`. It is an error if one of them does not exist."""
    axis = axis_of(axis, x.rank)
    ends = (start, start + (size - 1) * step)
    low, high = ends if step > 0 else ends[::-1]
    inside = dims.both(dims.at_most(0, low), dims.at_most(high + 1, x.shape[axis]))
    fits = dims.both(dims.at_most(0, size), dims.either(inside, dims.equal(size, 0)))
    require(fits, "can't take {} elements from position {} along axis {} of {}", size, start, axis, x.shape)
    return _slice(x, axis, start, size, step)


def slice_axis(x: Value, axis: int, start: Dim, stop: Dim, step: int = 1) -> Value:
    """Python's `x[start:stop:step]`: negative bounds count from the end, and all are clamped."""
    axis = axis_of(axis, x.rank)
    expect(step != 0, "a slice's step can't be 0")
    length = x.shape[axis]
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def position(bound: Dim) -> Dim:
        if isinstance(bound, int) and abs(bound) > dims.MAX_SIZE:
            return high if bound > 0 else low
        from_end = dims.maximum(dims.minimum(bound, -1) + length, low)
        return dims.select(dims.at_most(0, bound), dims.minimum(dims.maximum(bound, 0), high), from_end)

    first = position(start)
    if isinstance(start, int) and isinstance(stop, int):
        span = _span(length, start, stop) if step > 0 else _span(length, ~start, ~stop)
        if step > 0 and 0 <= start < _NEAR and not isinstance(length, int):
            first = start
    else:
        span = position(stop) - first if step > 0 else first - position(stop)
    step = max(-dims.MAX_SIZE, min(step, dims.MAX_SIZE))
    count = as_size(dims.ceildiv(dims.maximum(span, 0), abs(step)))
    return _slice(x, axis, first, count, 1 if count in (0, 1) else step)


def _span(length: Dim, start: int, stop: int) -> Dim:
    """The length of `x[start:stop]`, or a negative number if it is empty. It mostly names `length` just once."""

    def position(bound: int) -> Dim:
        if abs(bound) > dims.MAX_SIZE:
            return length if bound > 0 else 0
        return bound if bound >= 0 else length + bound

    first, last = position(start), position(stop)
    if start < 0 <= stop <= dims.MAX_SIZE:
        return dims.minimum(last, length) - dims.maximum(first, 0)
    return dims.minimum(last - first, last if start < 0 else length - first)


def index_axis(x: Value, axis: int, index: Dim) -> Value:
    """One position, without its axis. A negative one counts from the end."""
    axis = axis_of(axis, x.rank)
    length = x.shape[axis]
    inside = dims.both(dims.at_most(-length, index), dims.at_most(index + 1, length))
    require(inside, "index {} is out of range for axis {} of {}", index, axis, x.shape)
    return squeeze(_slice(x, axis, dims.select(dims.at_most(0, index), index, index + length), 1, 1), axis)


def flip(x: Value, *axes: int) -> Value:
    for axis in axes_of(axes, x.rank):
        if x.shape[axis] != 1:
            x = _slice(x, axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


def split(x: Value, axis: int, lengths: Sequence[Dim]) -> list[Value]:
    axis = axis_of(axis, x.rank)
    require_sizes(lengths)
    require(dims.equal(sum(lengths), x.shape[axis]), "can't split axis {} of {} as {}", axis, x.shape, tuple(lengths))
    parts = []
    start: Dim = 0
    for length in lengths:
        parts.append(_slice(x, axis, start, length, 1))
        start += length
    return parts


def _slice(x: Value, axis: int, start: Dim, size: Dim, step: int) -> Value:
    if (start, size, step) == (0, x.shape[axis], 1):
        return x
    steps = tuple(step if other == axis else 1 for other in range(x.rank))
    return emit(ops.Slice(replace_at([0] * x.rank, axis, start), replace_at(x.shape, axis, size), steps), x)


def assume_shape(x: Value, shape: Sequence[Dim]) -> Value:
    """Check that `x` has this shape, and return it typed so."""
    target = tuple(shape)
    if target == x.shape:
        return x
    message = "expected the shape {}, but got {}"
    require(int(len(target) == x.rank), message, target, x.shape)
    for have, want in zip(x.shape, target, strict=True):
        require(dims.equal(have, want), message, target, x.shape)
    return emit(ops.Slice((0,) * x.rank, target, (1,) * x.rank), x)


def with_short_sizes(x: Value) -> Value:
    return assume_shape(x, list(map(abbreviated, x.shape)))


def same_size(a: Dim, b: Dim, message: str, *details: Dim | Shape) -> Dim:
    """Check that two sizes are equal, and return the simpler."""
    require(dims.equal(a, b), message, *details)
    return a if a == b else min(a, b, key=lambda size: (not isinstance(size, int), len(str(size))))


def broadcast_to(x: Value, shape: Sequence[Dim]) -> Value:
    target = tuple(shape)
    if target == x.shape:
        return x
    message = "can't broadcast {} to {}"
    require(int(x.rank <= len(target)), message, x.shape, target)
    for have, want in zip(with_rank(x.shape, len(target)), target, strict=True):
        require(dims.either(dims.equal(have, 1), dims.equal(have, want)), message, x.shape, target)
    return emit(ops.Broadcast(target), x)


def broadcast_shape(a: Shape, b: Shape) -> Shape:
    rank = max(len(a), len(b))
    result = []
    for x, y in zip(with_rank(a, rank), with_rank(b, rank), strict=True):
        if _never_stretch(x, y):
            result.append(same_size(x, y, "can't broadcast {} with {}", a, b))
        else:
            require(dims.can_broadcast(x, y), "can't broadcast {} with {}", a, b)
            size = dims.broadcast(x, y)
            result.append(size if size in (x, y) else abbreviated(size))
    return tuple(result)


def _never_stretch(a: Dim, b: Dim) -> bool:
    """No size is negative, so a convolution's n - 2 is a slice's max(n - 2, 0)."""
    if a == b or isinstance(a, int) or isinstance(b, int):
        return False
    return _is_capped(a, b) or _is_capped(b, a) or dims.maximum(a, 0) == dims.maximum(b, 0)


def _is_capped(capped: Dim, size: Dim) -> bool:
    """min(n, 512) is 1 only when n is, so neither ever stretches to the other."""
    atom = dims.as_atom(capped)
    if atom is None or atom.name != "min" or size not in atom.args:
        return False
    return any(isinstance(cap, int) and cap > 1 for cap in atom.args)


def broadcast_together(values: Sequence[Value], own_axes: int = 0) -> list[Value]:
    """Stretch whatever might be 1 at run time, leaving to ops only the static ones. The last `own_axes` are left."""
    shapes = [value.shape[: value.rank - own_axes] for value in values]
    common = shapes[0]
    for shape in shapes[1:]:
        common = common if shape in (common, ()) else broadcast_shape(common, shape)
    result = []
    for value, shape in zip(values, shapes, strict=True):
        pairs = list(zip(shape, common[len(common) - len(shape) :], strict=True))
        target = tuple(1 if have == 1 else want for have, want in pairs) + value.shape[len(shape) :]
        if all(have in (1, want) or _never_stretch(have, want) for have, want in pairs):
            result.append(assume_shape(value, target))
        else:
            result.append(emit(ops.Broadcast(target), value))
    return result


def full(shape: Sequence[Dim], fill: Dim | float, dtype: DType) -> Value:
    return broadcast_to(scalar(fill, dtype), shape)


def iota(size: Dim, axis: int = 0, rank: int = 1) -> Value:
    """The int64 positions along one axis, shaped to broadcast against a tensor of that rank."""
    return along(emit(ops.Iota(size)), axis, rank)


def concat(parts: Sequence[Value], axis: int) -> Value:
    expect(len(parts) > 0, "there is nothing to join")
    first = parts[0]
    axis = axis_of(axis, first.rank)
    shape = replace_at(first.shape, axis, 0)
    for part in parts[1:]:
        details = (first.shape, part.shape, axis)
        require(int(part.rank == first.rank), "can't join {} and {} along axis {}", *details)
        pairs = zip(shape, replace_at(part.shape, axis, 0), strict=True)
        shape = tuple(same_size(a, b, "can't join {} and {} along axis {}", *details) for a, b in pairs)
    fitted = [assume_shape(part, replace_at(shape, axis, abbreviated(part.shape[axis]))) for part in parts]
    if len(parts) > dims.MOST_TERMS and len(dims.symbols(*(part.shape[axis] for part in parts))) > dims.MOST_TERMS:
        # Each part's place is the sum of the lengths before it, which would take quadratic time to write out.
        groups = [concat(fitted[i : i + dims.MOST_TERMS], axis) for i in range(0, len(parts), dims.MOST_TERMS)]
        return concat([assume_shape(x, replace_at(shape, axis, named(x.shape[axis]))) for x in groups], axis)
    return emit(ops.Concat(axis), *fitted) if len(parts) > 1 else first


def stack(parts: Sequence[Value], axis: int) -> Value:
    return concat([unsqueeze(part, axis) for part in parts], axis)


def pad(x: Value, before: Sequence[Dim], after: Sequence[Dim], fill: Operand = 0) -> Value:
    """A negative amount crops."""
    expect(len(before) == len(after) == x.rank, f"{len(before)} pairs of pads don't fit {x.type}")
    grow_before, grow_after = (tuple(dims.maximum(amount, 0) for amount in side) for side in (before, after))
    sizes = [a + size + b for a, size, b in zip(before, x.shape, after, strict=True)]
    if any(amount != 0 for amount in grow_before + grow_after):
        value = reshape(fill, ()) if isinstance(fill, Value) else scalar(fill, x.dtype)
        x = emit(ops.Pad(grow_before, grow_after), x, value)
    for axis, size in enumerate(sizes):
        if size != x.shape[axis]:
            x = narrow(x, axis, dims.maximum(-before[axis], 0), size)
    return x


def pad_axis(x: Value, axis: int, before: Dim, after: Dim, fill: Operand = 0) -> Value:
    axis = axis_of(axis, x.rank)
    return pad(x, replace_at([0] * x.rank, axis, before), replace_at([0] * x.rank, axis, after), fill)


def tile(x: Value, repeats: Sequence[Dim]) -> Value:
    expect(len(repeats) == x.rank, f"{len(repeats)} repeats don't fit {x.type}")
    pairs = [(size,) if n == 1 else (n, size) for n, size in zip(require_sizes(repeats), x.shape, strict=True)]
    spread = reshape(x, [size for pair in pairs for size in with_rank(pair[-1:], len(pair))])
    return reshape(broadcast_to(spread, [size for pair in pairs for size in pair]), list(map(dims.product, pairs)))


def gather(x: Value, indices: Value, axis: int) -> Value:
    return emit(ops.Gather(axis_of(axis, x.rank)), x, indices)


def scatter(
    x: Value, indices: Value, updates: Value, combine: Literal["add", "mul", "min", "max"] | None = None
) -> Value:
    """Whole rows of the first axis. `updates` has the shape of `indices`, then that of a row."""
    rows = reshape(assume_shape(updates, indices.shape + x.shape[1:]), (indices.size, *x.shape[1:]))
    return emit(ops.Scatter(combine), x, reshape(indices, (indices.size,)), rows)


def resample(x: Value, axis: int, indices: Value, weights: Value) -> Value:
    axis = axis_of(axis, x.rank)
    possible = dims.either(dims.at_most(1, x.shape[axis]), dims.equal(indices.size, 0))
    require(possible, "can't resample the empty axis {} of {}", axis, x.shape)
    return emit(ops.Resample(axis), x, indices, weights)
