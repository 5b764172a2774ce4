"""Operators that pick or replace elements by their position."""

from __future__ import annotations

from typing import cast

from tensorglass.formats.composite import indexing, strings
from tensorglass.formats.composite.operands import flat
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.registry import operator
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import TensorType, expect, replace_at


def _reduction(node: OnnxCall) -> indexing.Combine:
    name = node.choice("reduction", "none", "add", "mul", "min", "max", "mean")
    return None if name == "none" else cast(indexing.Combine, name)


@operator("Gather", strings="move")
def gather(node: OnnxCall) -> Value:
    x, indices = node[0], node[1]
    axis = tb.axis_of(node.integer("axis", 0), x.rank)
    if indices.size == 1 and indices.known is not None:
        picked = tb.index_axis(x, axis, tb.dims_of(indices)[0])
        return tb.reshape(picked, replace_at(x.shape, axis, *indices.shape))
    return tb.gather(x, indices, axis)


@operator("GatherElements", strings="move")
def gather_elements(node: OnnxCall) -> Value:
    return indexing.gather_elements(node[0], node[1], node.integer("axis", 0))


@operator("GatherND", strings="move")
def gather_nd(node: OnnxCall) -> Value:
    return indexing.gather_nd(node[0], node[1], node.integer("batch_dims", 0))


@operator("Scatter", "ScatterElements", strings="move")
def scatter_elements(node: OnnxCall) -> Value:
    return indexing.scatter_elements(node[0], node[1], node[2], node.integer("axis", 0), _reduction(node))


@operator("ScatterND", strings="move")
def scatter_nd(node: OnnxCall) -> Value:
    return indexing.scatter_nd(node[0], node[1], node[2], _reduction(node))


@operator("TensorScatter")
def tensor_scatter(node: OnnxCall) -> Value:
    cache, update, starts = node[0], node[1], node.optional(2)
    axis = tb.axis_of(node.integer("axis", -2), cache.rank)
    expect(axis > 0 and update.rank == cache.rank, f"can't write {update.type} along axis {axis} of {cache.type}")
    capacity, count = cache.shape[axis], update.shape[axis]
    tb.require(dims.at_most(count, capacity), "can't write {} into {}", update.shape, cache.shape)
    *outer, slots = (tb.iota(size, other, axis + 1) for other, size in enumerate((*cache.shape[:axis], count)))
    if starts is not None:
        slots += tb.along(tb.assume_shape(starts, cache.shape[:1]), 0, axis + 1)
        is_circular = node.choice("mode", "linear", "circular") == "circular"
        slots = slots % capacity if is_circular else indexing.checked(slots, capacity)
    return indexing.scatter_at(cache, [*outer, slots], update)


@operator("ReverseSequence", strings="move")
def reverse_sequence(node: OnnxCall) -> Value:
    x, batch_axis, time_axis = node[0], node.integer("batch_axis", 1), node.integer("time_axis", 0)
    expect(x.rank >= 2 and {batch_axis, time_axis} == {0, 1}, "batch and time must be the first two axes")
    batch, duration = x.shape[batch_axis], x.shape[time_axis]
    lengths, times = tb.along(tb.assume_shape(node[1], (batch,)), batch_axis, 2), tb.iota(duration, time_axis, 2)
    sources = indexing.checked(tb.where(times < lengths, lengths - 1 - times, times), duration)
    rows = tb.iota(batch, batch_axis, 2)
    return indexing.gather_at(x, [rows, sources] if time_axis else [sources, rows])


@operator("Trilu", strings="fill")
def trilu(node: OnnxCall) -> Value:
    k = node.optional(1)
    return indexing.triangle(node[0], 0 if k is None else tb.reshape(k, ()), node.flag("upper", True))


@operator("NonZero")
def non_zero(node: OnnxCall) -> Value:
    return indexing.nonzero(node[0], 0)


@operator("Compress", strings="move")
def compress(node: OnnxCall) -> Value:
    x = node[0] if node.has("axis") else flat(node[0])
    return tb.gather(x, indexing.true_positions(node[1]), node.integer("axis", 0))


@operator("Unique", numpy_step=True)
def unique(node: OnnxCall) -> list[Value | strings.Strings]:
    return distinct(node.elements(0), node.integer("axis") if node.has("axis") else None, node.flag("sorted", True))


def distinct(x: Value | strings.Strings, axis: int | None, ascending: bool) -> list[Value | strings.Strings]:
    """The distinct slices or elements, where each first occurs, the inverse indices, and the counts."""
    elements = x if isinstance(x, Value) else x.tensor
    if axis is None:
        elements, axis = flat(elements), 0
    keys = elements if isinstance(x, Value) else strings.ranks(strings.Strings(elements, x.words))
    axis, count = tb.axis_of(axis, keys.rank), tb.fresh_symbol()
    results = [TensorType(DType.I64, (size,)) for size in (count, keys.shape[axis], count)]
    firsts, inverse, counts = tb.host("unique", [keys], results, [count], axis=axis, ascending=ascending)
    found = tb.gather(elements, firsts, axis)
    return [found if isinstance(x, Value) else strings.Strings(found, x.words), firsts, inverse, counts]
