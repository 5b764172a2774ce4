"""Operators that rearrange, cut, join and pad."""

from __future__ import annotations

from collections.abc import Sequence

from tensorglass.formats.composite import (
    ranges,
)
from tensorglass.formats.composite.operands import merge_axes, split_axis
from tensorglass.formats.composite.padding import pad_from_self
from tensorglass.formats.composite.ranks import RANK_GUESS
from tensorglass.formats.composite.reshaping import reshape_as
from tensorglass.formats.tflite import tensors
from tensorglass.formats.tflite.layout import Layout, transposed
from tensorglass.formats.tflite.registry import (
    Complex,
    Datum,
    TfliteCall,
    as_value,
    integer,
    integers,
    operator,
)
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect, replace_at


@operator("RESHAPE", takes="codes")
def reshape(call: TfliteCall, x: Value, shape: Value | None) -> Value:
    """Early models have the shape as an option, in which [0] stands for that of a scalar."""
    if shape is not None and shape.rank == 1:
        return reshape_as(x, shape)
    return reshape_as(x, tb.sizes(() if call.options.new_shape == (0,) else call.options.new_shape))


@operator("SQUEEZE", takes="codes")
def squeeze(call: TfliteCall, x: Value) -> Value:
    if not call.options.axes:
        for size in x.shape:
            if not isinstance(size, int):
                tb.require_unless_pinned(1 - dims.equal(size, 1), RANK_GUESS, x.shape)
    return tb.squeeze(x, *call.options.axes or [axis for axis, size in enumerate(x.shape) if size == 1])


@operator("EXPAND_DIMS", takes="codes")
def expand_dims(call: TfliteCall, x: Value, axis: Value) -> Value:
    return tb.unsqueeze(x, integer(axis, "its axis"))


@operator("TRANSPOSE", takes="codes")
def transpose(call: TfliteCall, x: Value, permutation: Value) -> Value:
    order = [tb.axis_of(axis, x.rank) for axis in integers(permutation, "its permutation")]
    expect(sorted(order) == list(range(x.rank)), f"{order} is not a permutation of the axes of {x.type}")
    return transposed(x, order)


@operator("SHAPE", "RANK", takes="anything")
def shape(call: TfliteCall, x: Datum) -> Value:
    sizes = (x.real if isinstance(x, Complex) else as_value(x)).shape
    return tb.cast(tb.sizes(sizes) if call.operation.type == "SHAPE" else tb.constant(len(sizes)), call.dtype())


@operator("BROADCAST_TO", takes="codes")
def broadcast_to(call: TfliteCall, x: Value, shape: Value) -> Value:
    return tb.broadcast_to(x, tb.sizes_of(shape))


@operator("BROADCAST_ARGS")
def broadcast_args(call: TfliteCall, a: Value, b: Value) -> Value:
    return tb.cast(tb.sizes(tb.broadcast_shape(tb.sizes_of(a), tb.sizes_of(b))), a.dtype)


@operator("TILE", takes="codes")
def tile(call: TfliteCall, x: Value, repeats: Value) -> Value:
    return tb.tile(x, tb.sizes_of(repeats))


@operator("FILL", takes="codes")
def fill(call: TfliteCall, shape: Value, value: Value) -> Value:
    return tb.broadcast_to(tb.reshape(value, ()), tb.sizes_of(shape))


@operator("ZEROS_LIKE", takes="codes")
def zeros_like(call: TfliteCall, x: Value) -> Value:
    return tb.full(x.shape, 0, x.dtype)


@operator("RANGE")
def range_(call: TfliteCall, start: Value, limit: Value, step: Value) -> Value:
    bounds = [tb.reshape(x, ()) for x in (start, limit, step)]
    if start.dtype.is_float:
        return ranges.real_range(*bounds)
    return tb.cast(ranges.whole_range(*(tb.dims_of(x)[0] for x in bounds)), start.dtype)


@operator("CONCATENATION", takes="codes")
def concatenation(call: TfliteCall, first: Value, *others: Value) -> Value:
    """Parts are brought to the result's scale, if they have another."""
    parts, output = [first, *others], call.output
    for position, tensor in enumerate(map(call.tensor, range(len(parts)))):
        if tensors.is_quantized(output) and tensors.is_quantized(tensor) and tensor.quantization != output.quantization:
            parts[position] = tensors.quantize(tensors.dequantize(parts[position], tensor), output)
    expect(all(part.rank == first.rank for part in parts), "its inputs differ in rank")
    expect(not call.options.activation, "it can't have a fused activation")
    layout = Layout.of(*parts)
    return layout.leave(tb.concat(list(map(layout.enter, parts)), layout.axis(call.options.axis)))


@operator("PACK", takes="codes")
def pack(call: TfliteCall, *parts: Value) -> Value:
    return tb.stack(parts, call.options.axis)


@operator("UNPACK", takes="codes")
def unpack(call: TfliteCall, x: Value) -> list[Value]:
    axis = call.options.axis
    return [tb.squeeze(part, axis) for part in tb.split(x, axis, [1] * len(call.operation.outputs))]


@operator("SPLIT", takes="codes")
def split(call: TfliteCall, axis: Value, x: Value) -> list[Value]:
    along, count = tb.axis_of(integer(axis, "its axis"), x.rank), len(call.operation.outputs)
    return tb.split(x, along, [x.shape[along] // count] * count)


@operator("SPLIT_V", takes="codes")
def split_v(call: TfliteCall, x: Value, lengths: Value, axis: Value) -> list[Value]:
    """One length may be -1, for all that is left."""
    along, given = tb.axis_of(integer(axis, "its axis"), x.rank), tb.dims_of(lengths)
    rest = x.shape[along] - sum(given) - 1
    return tb.split(x, along, _checked([dims.select(dims.equal(length, -1), rest, length) for length in given]))


def _checked(sizes: Sequence[Dim]) -> Sequence[Dim]:
    return tb.sizes_of(tb.sizes(sizes))


@operator("SLICE", takes="codes")
def slice_(call: TfliteCall, x: Value, begin: Value, size: Value) -> Value:
    """A size of -1 takes the rest of its axis."""
    expect(begin.size == size.size == x.rank, f"{begin.type} and {size.type} don't fit {x.type}")
    for axis, (start, count) in enumerate(zip(tb.sizes_of(begin), tb.dims_of(size), strict=True)):
        (length,) = _checked([dims.select(dims.equal(count, -1), x.shape[axis] - start, count)])
        x = tb.narrow(x, axis, start, length)
    return x


@operator("STRIDED_SLICE", takes="codes")
def strided_slice(call: TfliteCall, x: Value, begin: Value, end: Value, strides: Value) -> Value:
    """NumPy's indexing. A bit of each mask says that an item is `None`, `...` or one index, or lacks a bound."""
    options, axis = call.options, 0
    items = list(zip(tb.dims_of(begin), tb.dims_of(end), integers(strides, "its strides"), strict=True))
    for position, (start, stop, step) in enumerate(items):
        bit, far = 1 << position, dims.INT64_MAX if step > 0 else dims.INT64_MIN
        if options.ellipsis_mask & bit:
            axis = x.rank - sum(not options.new_axis_mask >> later & 1 for later in range(position + 1, len(items)))
        elif options.new_axis_mask & bit:
            x, axis = tb.unsqueeze(x, axis), axis + 1
        elif options.shrink_axis_mask & bit:
            x = tb.index_axis(x, axis, 0 if options.begin_mask & bit else start)
        else:
            stop = far if options.end_mask & bit else start + stop if options.offset else stop
            x, axis = tb.slice_axis(x, axis, ~far if options.begin_mask & bit else start, stop, step), axis + 1
    return x


@operator("REVERSE_V2", takes="codes")
def reverse(call: TfliteCall, x: Value, axes: Value) -> Value:
    return tb.flip(x, *integers(axes, "its axes"))


def _sides(amounts: Value, count: int) -> tuple[Sequence[Dim], Sequence[Dim]]:
    """From a pair for each axis, the amounts before and those after."""
    both = tb.sizes_of(tb.assume_shape(amounts, (count, 2)))
    return both[::2], both[1::2]


@operator("PAD", "PADV2", takes="codes")
def pad(call: TfliteCall, x: Value, amounts: Value, fill: Value | None) -> Value:
    layout = Layout.of(x)
    before, after = map(layout.arrange, _sides(amounts, x.rank))
    return layout.leave(tb.pad(layout.enter(x), before, after, fill or tensors.zero_of(call.output)))


@operator("MIRROR_PAD", takes="codes")
def mirror_pad(call: TfliteCall, x: Value, amounts: Value) -> Value:
    layout = Layout.of(x)
    before, after = map(layout.arrange, _sides(amounts, x.rank))
    return layout.leave(
        pad_from_self(layout.enter(x), before, after, "symmetric" if call.options.symmetric else "reflect")
    )


@operator("DILATE", takes="codes")
def dilate(call: TfliteCall, x: Value, dilations: Value, fill: Value) -> Value:
    for axis, dilation in enumerate(integers(tb.assume_shape(dilations, (x.rank,)), "its dilations")):
        expect(dilation > 0, "dilations must be positive")
        spread = merge_axes(tb.pad_axis(tb.unsqueeze(x, axis + 1), axis + 1, 0, dilation - 1, fill), axis)
        x = tb.narrow(spread, axis, 0, dims.maximum(spread.shape[axis] - dilation + 1, 0))
    return x


@operator("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", takes="codes")
def exchange_depth_and_space(call: TfliteCall, x: Value) -> Value:
    """With the channels last, the result stays in the order in which a convolution wants it."""
    size = call.options.block_size
    expect(x.rank == 4 and size > 0, f"can't move blocks of size {size} in {x.type}")
    batch, height, width, depth = x.shape
    if call.operation.type == "DEPTH_TO_SPACE":
        blocks, shape = (height, width, size, size, depth // size**2), (height * size, width * size, depth // size**2)
    else:
        blocks, shape = (
            (height // size, size, width // size, size, depth),
            (height // size, width // size, depth * size**2),
        )
    return tb.reshape(tb.transpose(tb.reshape(x, (batch, *blocks)), (0, 1, 3, 2, 4, 5)), (batch, *shape))


@operator("SPACE_TO_BATCH_ND", takes="codes")
def space_to_batch(call: TfliteCall, x: Value, block: Value, amounts: Value) -> Value:
    sizes = integers(block, "its block")
    (before, after), rest = _sides(amounts, len(sizes)), [0] * (x.rank - 1 - len(sizes))
    x = tb.pad(x, (0, *before, *rest), (0, *after, *rest), tensors.zero_of(call.output))
    for done, size in enumerate(sizes):
        axis = 1 + 2 * done
        x = tb.move_axis(tb.reshape(x, replace_at(x.shape, axis, x.shape[axis] // size, size)), axis + 1, done)
    return merge_axes(x, 0, len(sizes) + 1)


@operator("BATCH_TO_SPACE_ND", takes="codes")
def batch_to_space(call: TfliteCall, x: Value, block: Value, crops: Value) -> Value:
    sizes = integers(block, "its block")
    for axis, (size, before, after) in enumerate(zip(sizes, *_sides(crops, len(sizes)), strict=True), 1):
        x = merge_axes(tb.move_axis(split_axis(x, 0, size), 0, axis + 1), axis)
        x = tb.pad_axis(x, axis, -before, -after)
    return x
