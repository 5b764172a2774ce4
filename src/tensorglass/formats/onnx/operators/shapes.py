"""Operators that rearrange, cut, join and pad."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tensorglass.errors import ModelError
from tensorglass.formats.composite import windows
from tensorglass.formats.composite.operands import as_matrix
from tensorglass.formats.composite.padding import pad_from_self
from tensorglass.formats.composite.ranks import RANK_GUESS
from tensorglass.formats.composite.reshaping import reshape_as
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.registry import operator
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim, Shape
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect, replace_at

_INT32_MAX = 2**31 - 1


@operator("Reshape", strings="move")
def reshape(node: OnnxCall) -> Value:
    return reshape_as(node[0], node[1], zero_copies=not node.flag("allowzero"))


@operator("Flatten", strings="move")
def flatten(node: OnnxCall) -> Value:
    return as_matrix(node[0], node.integer("axis", 1))


@operator("Squeeze", strings="move")
def squeeze(node: OnnxCall) -> Value:
    x, axes = node[0], node.constant_integers(1, "axes")
    if axes is None:
        axes = tuple(axis for axis, size in enumerate(x.shape) if _is_one(node, size))
    return tb.squeeze(x, *axes)


def _is_one(node: OnnxCall, size: Dim) -> bool:
    """If the inputs' shapes decide it, this assumes no: recompiling for a 1 beats branching around later nodes."""
    is_one, can_be_pinned = dims.equal(size, 1), tb.follows_from_shapes(size)
    message = RANK_GUESS + "; pin the input's shape" * can_be_pinned
    try:
        return tb.decided(is_one, message)
    except tb.BranchRankError:
        if node.reader.any_rank and not can_be_pinned:
            raise
    node.reader.guessed_a_rank |= can_be_pinned
    tb.require_unless_pinned(1 - is_one, message, node[0].shape)
    return False


@operator("Unsqueeze", strings="move")
def unsqueeze(node: OnnxCall) -> Value:
    axes = node.constant_integers(1, "axes")
    if axes is None:
        raise ModelError("the axes are required")
    return tb.unsqueeze(node[0], *axes)


@operator("Transpose", strings="move")
def transpose(node: OnnxCall) -> Value:
    return tb.transpose(node[0], node.integers("perm", range(node[0].rank)[::-1]))


@operator("Expand", strings="move")
def expand(node: OnnxCall) -> Value:
    return tb.broadcast_to(node[0], tb.broadcast_shape(node[0].shape, tb.sizes_of(node[1])))


@operator("Tile", strings="move")
def tile(node: OnnxCall) -> Value:
    return tb.tile(node[0], tb.sizes_of(node[1]))


@operator("Concat", strings="move")
def concat(node: OnnxCall) -> Value:
    """As ONNX Runtime does, it passes over a tensor of length 0 whose other sizes differ from the rest's."""
    parts, axis = node.inputs, node.integer("axis")
    if len({x.rank for x in parts}) == 1:
        axis = tb.axis_of(axis, parts[0].rank)
        if len({replace_at(x.shape, axis, 0) for x in parts}) == 1:
            return tb.concat(parts, axis)
    # The other sizes come from the part that is the least likely to be empty.
    model = min(parts, key=lambda x: (x.size == 0, dims.bounds(x.size)[0] == 0, -x.rank, len(_data_dependent_axes(x))))
    axis = tb.axis_of(axis, model.rank)
    return tb.concat([_joinable(part, model, axis) for part in parts], axis)


def _data_dependent_axes(x: Value) -> list[int]:
    return [axis for axis, size in enumerate(x.shape) if not tb.follows_from_shapes(size)]


def _joinable(part: Value, model: Value, axis: int) -> Value:
    length = part.shape[axis] if part.rank == model.rank else 0
    shape = replace_at(model.shape, axis, length)
    if shape == part.shape:
        return part
    fits = functools.reduce(dims.both, map(dims.equal, shape, part.shape)) if part.rank == model.rank else 0
    details = ("can't join {} and {} along axis {}", model.shape, part.shape, axis)
    is_empty = dims.equal(length if part.rank == model.rank else part.size, 0)
    if tb.follows_from_shapes(fits):
        # Shapes that can never be joined are an error at once, and do not cause a compilation.
        tb.require(dims.either(fits, dims.either(is_empty, dims.equal(model.size, 0))), *details)
    if fits == 0:
        tb.require_unless_pinned(is_empty, *details)
    elif tb.follows_from_shapes(fits):  # the usual case keeps its simple sizes
        for have, want in zip(part.shape, shape, strict=True):
            tb.require_unless_pinned(dims.equal(have, want), *details)
        return part
    elif is_empty == 0 or set(_data_dependent_axes(model)) - {axis}:
        return part
    else:
        tb.require(dims.either(fits, is_empty), *details)
    return tb.reshape(part, replace_at(shape, axis, dims.select(fits, length, 0)))


@operator("Split", strings="move")
def split(node: OnnxCall) -> list[Value]:
    x, given, count = node[0], node.optional(1), len(node.proto.output)
    axis = tb.axis_of(node.integer("axis", 0), x.rank)
    lengths: Shape = node.integers("split", ()) if given is None else tb.sizes_of(given)
    expect(count > 0 and (len(lengths) or node.integer("num_outputs", count)) == count, f"it has {count} outputs")
    if not lengths and node.opset < 18:
        lengths = (x.shape[axis] // count,) * count
    elif not lengths:
        chunk = dims.ceildiv(x.shape[axis], count)
        lengths = (*[chunk] * (count - 1), x.shape[axis] - chunk * (count - 1))
    return tb.split(x, axis, lengths)


@operator("Slice", strings="move")
def slice_(node: OnnxCall) -> Value:
    x = node[0]
    starts, stops = _dims_or_attribute(node, 1, "starts"), _dims_or_attribute(node, 2, "ends")
    axes = listed_axes(node.constant_integers(3, "axes") or range(len(starts)), x.rank)
    steps = node.constant_integers(4, "steps") or (1,) * len(starts)
    expect(len(starts) == len(stops) == len(axes) == len(steps), "starts, ends, axes and steps differ in length")
    for axis, start, stop, step in zip(axes, starts, stops, steps, strict=True):
        length = x.shape[axis]
        if step < 0 and dims.bounds(start)[0] < -1:
            start = dims.maximum(start, -length)  # unlike Python, ONNX still takes the first element
        if isinstance(stop, int) and _INT32_MAX <= abs(stop) <= _INT32_MAX + 1 and not isinstance(length, int):
            # Exporters with 32-bit indices mean "to the end", and the size should say so.
            tb.require(dims.at_most(length + 1, _INT32_MAX), "axis {} of {} is too long for this slice", axis, x.shape)
            stop = dims.INT64_MAX if stop > 0 else dims.INT64_MIN
        x = tb.slice_axis(x, axis, start, stop, step)
    return x


@operator("Pad", strings="fill")
def pad(node: OnnxCall) -> Value:
    x, amounts = node[0], _dims_or_attribute(node, 1, "pads")
    axes = listed_axes(node.constant_integers(3, "axes"), x.rank)
    expect(len(amounts) == 2 * len(axes), f"{len(amounts)} pads don't fit {len(axes)} axes")
    for amount in amounts:
        if any(symbol.low < 0 for symbol in dims.symbols(amount)) or isinstance(amount, int):
            tb.require(dims.at_most(dims.maximum(amount, -amount), dims.MAX_SIZE), "the pads {} are too large", amounts)
    before, after = (
        [side[axes.index(axis)] if axis in axes else 0 for axis in range(x.rank)]
        for side in (amounts[: len(axes)], amounts[len(axes) :])
    )
    mode = node.choice("mode", "constant", "reflect", "edge", "wrap")
    if mode == "constant":
        padded = tb.pad(x, before, after, node.nonempty(2) or node.real("value", 0))
    else:
        padded = pad_from_self(x, before, after, mode)
    return tb.assume_shape(padded, [tb.as_size(size) for size in padded.shape])


@operator("CenterCropPad")
def center_crop_pad(node: OnnxCall) -> Value:
    x, sizes = node[0], tb.sizes_of(node[1])
    axes = listed_axes(node.integers("axes") if node.has("axes") else None, x.rank)
    expect(len(sizes) == len(axes), f"{len(sizes)} sizes don't fit {len(axes)} axes")
    for axis, size in zip(axes, sizes, strict=True):
        missing, spare = dims.maximum(size - x.shape[axis], 0), dims.maximum(x.shape[axis] - size, 0)
        x = tb.narrow(tb.pad_axis(x, axis, missing // 2, missing - missing // 2), axis, spare // 2, size)
    return x


@operator("DepthToSpace", "SpaceToDepth", strings="move")
def move_blocks(node: OnnxCall) -> Value:
    x, block = node[0], node.integer("blocksize")
    expect(x.rank == 4 and block > 0, f"can't move blocks of size {block} in {x.type}")
    if node.op_type == "DepthToSpace":
        move, units = windows.depth_to_space, (1, block * block, 1, 1)
    else:
        move, units = windows.space_to_depth, (1, 1, block, block)
    x = tb.assume_shape(x, [size // unit * unit for size, unit in zip(x.shape, units, strict=True)])
    return move(x, block, block, 1, blocks_first=node.choice("mode", "DCR", "CRD") == "DCR")


def listed_axes(axes: Sequence[int] | None, rank: int) -> list[int]:
    """In the order given, to be paired with other lists. None stands for every axis."""
    result = [tb.axis_of(axis, rank) for axis in (range(rank) if axes is None else axes)]
    expect(len(set(result)) == len(result), f"the axes {result} repeat")
    return result


def _dims_or_attribute(node: OnnxCall, position: int, name: str) -> Shape:
    return node.integers(name) if node.has(name) else tuple(tb.dims_of(node[position]))
