"""Views, copies, casts, joins and splits."""

from __future__ import annotations

from collections.abc import Sequence

from tensorglass.errors import UnsupportedError
from tensorglass.formats.composite.operands import merge_axes
from tensorglass.formats.torch.operators.scalars import fixed
from tensorglass.formats.torch.registry import aten
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import replace_at, with_rank


def _and_copies(*names: str) -> list[str]:
    """A view and its copy are the same here."""
    return [*names, *(f"{name}_copy{dot}{overload}" for name, dot, overload in (n.partition(".") for n in names))]


aten(*_and_copies("unsqueeze"))(tb.unsqueeze)
aten(*_and_copies("permute"))(tb.transpose)
aten("mT")(tb.swap_last_axes)
aten(*_and_copies("select.int"))(tb.index_axis)


@aten(*_and_copies("alias", "detach", "lift_fresh"), "clone", "contiguous", "resolve_conj", "resolve_neg", "positive")
@aten("_clone_dim_order", namespace="dim_order_ops")
def identity(x: Value) -> Value:
    return x


@aten("to", "_to_copy", "type_as")
@aten("_to_dim_order_copy", namespace="dim_order_ops")
@aten("convert_element_type", namespace="prims")
def convert(x: Value, *_: object, result: DType) -> Value:
    return tb.cast(x, result)


@aten("copy")
def copy(x: Value, source: Value) -> Value:
    return tb.broadcast_to(tb.reshape(source, source.shape[max(source.rank - x.rank, 0) :]), x.shape)


@aten(*_and_copies("view.default"), "reshape", "_unsafe_view")
def reshape(x: Value, shape: Sequence[Dim]) -> Value:
    return tb.reshape(x, [size if isinstance(size, int) else _size(size) for size in shape])


def _size(size: Dim) -> Dim:
    return tb.as_size(*tb.require_sizes([size]))


@aten(*_and_copies("view.dtype"), note="Only between types of one size.")
def reinterpret(x: Value, dtype: DType) -> Value:
    if dtype.itemsize != x.dtype.itemsize:
        raise UnsupportedError(f"{x.dtype} can't be viewed as {dtype}, which has another size")
    return x if dtype is x.dtype else tb.apply("bitcast", x, to=dtype)


@aten("view_as", "reshape_as")
def reshape_as(x: Value, other: Value) -> Value:
    return tb.reshape(x, other.shape)


@aten("flatten.using_ints")
def flatten(x: Value, first: int, last: int) -> Value:
    if x.rank == 0:
        return tb.reshape(x, (1,))
    return merge_axes(x, first, tb.axis_of(last, x.rank) - tb.axis_of(first, x.rank) + 1)


@aten("unflatten.int")
def unflatten(x: Value, axis: int, sizes: Sequence[Dim]) -> Value:
    axis = tb.axis_of(axis, x.rank)
    rest = dims.product(size for size in sizes if size != -1)
    return tb.reshape(x, replace_at(x.shape, axis, *(x.shape[axis] // rest if size == -1 else size for size in sizes)))


@aten(*_and_copies("squeeze"), note="A dynamic size that is to be squeezed must not be 1.")
def squeeze(x: Value, axes: int | Sequence[int] | None = None) -> Value:
    if x.rank == 0:
        return x
    chosen = tb.axes_of(range(x.rank) if axes is None else [axes] if isinstance(axes, int) else axes, x.rank)
    for axis in chosen:
        if x.shape[axis] != 1:
            tb.require(1 - dims.equal(x.shape[axis], 1), "it was exported to keep axis {} of {}", axis, x.shape)
    return tb.squeeze(x, *(axis for axis in chosen if x.shape[axis] == 1))


@aten(*_and_copies("transpose.int"), "swapaxes", "swapdims")
def transpose(x: Value, first: int, second: int) -> Value:
    order = list(range(x.rank))
    if order:
        order[first], order[second] = order[second], order[first]
    return tb.transpose(x, order)


@aten(*_and_copies("t"), "numpy_T")
def reverse_axes(x: Value) -> Value:
    return tb.transpose(x, range(x.rank)[::-1])


@aten("movedim.int", "moveaxis.int")
def move_axis(x: Value, source: int, destination: int) -> Value:
    return tb.move_axis(x, source, destination) if x.rank else x


@aten(*_and_copies("expand"), "broadcast_to")
def expand(x: Value, shape: Sequence[Dim], _implicit: bool = False) -> Value:
    pairs = zip(with_rank(x.shape, len(shape)), shape, strict=True)
    return tb.broadcast_to(x, [have if want == -1 else _size(want) for have, want in pairs])


@aten("expand_as")
def expand_as(x: Value, other: Value) -> Value:
    return tb.broadcast_to(x, other.shape)


@aten("repeat")
def repeat(x: Value, counts: Sequence[Dim]) -> Value:
    return tb.tile(tb.reshape(x, with_rank(x.shape, len(counts))), counts)


@aten(*_and_copies("slice.Tensor"))
def slice_axis(x: Value, axis: int, start: Dim | None, stop: Dim | None, step: Dim) -> Value:
    start, stop = 0 if start is None else start, dims.INT64_MAX if stop is None else stop
    return tb.slice_axis(x, axis, start, stop, fixed(step, "the step"))


@aten(*_and_copies("narrow.default"))
def narrow(x: Value, axis: int, start: Dim, length: Dim) -> Value:
    return tb.narrow(x, axis, dims.select(dims.at_most(0, start), start, start + x.shape[axis]), length)


@aten("cat", "concat", "concatenate")
def concatenate(parts: Sequence[Value], axis: int, *, result: DType) -> Value:
    """An empty vector may be joined to anything."""
    kept = [tb.cast(part, result) for part in parts if part.shape != (0,)]
    return tb.concat(kept, axis) if kept else parts[0]


@aten("stack")
def stack(parts: Sequence[Value], axis: int, *, result: DType) -> Value:
    return tb.stack([tb.cast(part, result) for part in parts], axis)


@aten(*_and_copies("split_with_sizes"), "split.sizes", "unsafe_split_with_sizes")
def split_with_sizes(x: Value, lengths: Sequence[Dim], axis: int) -> list[Value]:
    return tb.split(x, axis, lengths)


@aten(*_and_copies("split.Tensor"), "unsafe_split.Tensor")
def split(x: Value, length: Dim, axis: int, *, count: int) -> list[Value]:
    last = x.shape[axis] - length * (count - 1)
    fits = dims.both(dims.at_most(min(1, count - 1), last), dims.at_most(last, length))
    tb.require(fits, "it was exported to split axis {} of {} into {} parts of {}", axis, x.shape, count, length)
    return tb.split(x, axis, [*[length] * (count - 1), last])


@aten("chunk", "unsafe_chunk")
def chunk(x: Value, chunks: int, axis: int, *, count: int) -> list[Value]:
    if x.shape[axis] == 0:
        return [x] * count
    return split(x, dims.ceildiv(x.shape[axis], chunks), axis, count=count)


@aten(*_and_copies("unbind.int"))
def unbind(x: Value, axis: int, *, count: int) -> list[Value]:
    return [tb.squeeze(part, axis) for part in tb.split(x, axis, [1] * count)]
