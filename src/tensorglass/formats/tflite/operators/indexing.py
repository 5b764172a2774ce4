"""Operators that read or write the elements that indices name."""

from __future__ import annotations

from typing import Literal

from tensorglass.formats.composite import (
    indexing,
)
from tensorglass.formats.composite.operands import flat
from tensorglass.formats.tflite.registry import (
    TfliteCall,
    operator,
)
from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.build.builder import MAX_RANK
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import TensorType, expect


@operator("GATHER", takes="codes")
def gather(call: TfliteCall, x: Value, indices: Value) -> Value:
    batch_axes = call.options.batch_dims + indices.rank * (call.options.batch_dims < 0)
    return indexing.gather_in_batches(x, _positions(indices), call.options.axis, batch_axes)


def _positions(indices: Value) -> Value:
    return tb.cast(indices, DType.I32) if indices.dtype is DType.I16 else indices


@operator("GATHER_ND", takes="codes")
def gather_nd(call: TfliteCall, x: Value, indices: Value) -> Value:
    return indexing.gather_nd(x, indices)


@operator("EMBEDDING_LOOKUP", takes="weights")
def embedding_lookup(call: TfliteCall, indices: Value, table: Value) -> Value:
    """Only the rows that are wanted are dequantized."""
    blocks = table.made_by(ops.Reshape)
    stored = blocks[1][0] if blocks else table
    if not (decoded := stored.made_by(ops.Pointwise)) or decoded[0].name != "dequantize":
        return tb.gather(table, indices, 0)
    parts = [tb.gather(x, indices, 0) if x.rank == stored.rank and x.size != 1 else x for x in decoded[1]]
    return tb.reshape(tb.apply("dequantize", *parts), (*indices.shape, *table.shape[1:]))


@operator("SCATTER_ND", takes="codes")
def scatter_nd(call: TfliteCall, indices: Value, updates: Value, shape: Value) -> Value:
    return indexing.scatter_nd(tb.full(tb.sizes_of(shape), 0, updates.dtype), indices, updates, "add")


@operator("SPARSE_TO_DENSE", takes="codes")
def sparse_to_dense(call: TfliteCall, indices: Value, shape: Value, values: Value, default: Value) -> Value:
    rows = indices if indices.rank == 2 else tb.reshape(indices, (indices.size, 1))
    dense = tb.broadcast_to(tb.reshape(default, ()), tb.sizes_of(shape))
    return indexing.scatter_nd(dense, rows, tb.broadcast_to(values, rows.shape[:1]))


@operator("DYNAMIC_UPDATE_SLICE", takes="codes")
def dynamic_update_slice(call: TfliteCall, x: Value, update: Value, starts: Value) -> Value:
    """A start is moved so that the update fits. The last axes, which it fills, are written as whole rows."""
    expect(update.rank == x.rank == starts.size, f"can't update {x.type} with {update.type} at {starts.type}")
    count = max((axis + 1 for axis in range(x.rank) if update.shape[axis] != x.shape[axis]), default=0)
    coordinates = []
    for axis in range(count):
        room = x.shape[axis] - update.shape[axis]
        tb.require(dims.at_most(0, room), "the update {} is larger than {}", update.shape, x.shape)
        start = tb.clip(tb.cast(tb.index_axis(flat(starts), 0, axis), DType.I64), 0, room)
        coordinates.append(tb.iota(update.shape[axis], axis, count) + start)
    return indexing.scatter_at(x, coordinates, update) if count else update


@operator("SEGMENT_SUM")
def segment_sum(call: TfliteCall, x: Value, segments: Value) -> Value:
    (count,) = tb.sizes_of(tb.maximum(tb.reduce("max", segments), -1) + 1)
    return tb.scatter(tb.full((count, *x.shape[1:]), 0, x.dtype), tb.cast(segments, DType.I64), x, "add")


_COMBINATIONS: dict[str, Literal["add", "mul", "min", "max"]] = {
    "UNSORTED_SEGMENT_SUM": "add",
    "UNSORTED_SEGMENT_PROD": "mul",
    "UNSORTED_SEGMENT_MIN": "min",
    "UNSORTED_SEGMENT_MAX": "max",
}


@operator(*_COMBINATIONS)
def unsorted_segments(call: TfliteCall, x: Value, segments: Value, count: Value) -> Value:
    """Elements of a negative segment are left out, by sending them to a spare row at the front."""
    combine, (lowest, highest) = _COMBINATIONS[call.operation.type], x.dtype.finite_range
    (rows,) = tb.sizes_of(tb.reshape(count, ()))
    neutral = {"add": 0, "mul": 1, "min": highest, "max": lowest}[combine]
    if x.known is not None and segments.is_constant and segments.rank == x.rank == 1 and rows in range(1, MAX_RANK):
        # The converter computes an einsum's shapes in this way, and a scatter would hide which sizes they are.
        totals = [tb.scalar(neutral, x.dtype)] * dims.static([rows])[0]
        for position, segment in enumerate(segments.data.tolist()):
            if segment >= 0:
                totals[segment] = tb.apply(combine, totals[segment], tb.index_axis(x, 0, position))
        return tb.stack(totals, 0)
    empty = tb.full((rows + 1, *x.shape[segments.rank :]), neutral, x.dtype)
    return tb.narrow(tb.scatter(empty, tb.maximum(tb.cast(segments, DType.I64) + 1, 0), x, combine), 0, 1, rows)


@operator("ONE_HOT", takes="codes")
def one_hot(call: TfliteCall, indices: Value, depth: Value, on: Value, off: Value) -> Value:
    axis, (count,) = call.options.axis, tb.sizes_of(tb.reshape(depth, ()))
    is_hot = tb.equal(tb.unsqueeze(tb.cast(indices, DType.I64), axis), tb.iota(count, axis, indices.rank + 1))
    return tb.where(is_hot, tb.reshape(on, ()), tb.reshape(off, ()))


@operator("WHERE", takes="codes")
def where(call: TfliteCall, x: Value) -> Value:
    return indexing.nonzero(x, 1)


@operator("UNIQUE", takes="codes", numpy_step=True)
def unique(call: TfliteCall, x: Value) -> list[Value]:
    x, count = flat(x), tb.fresh_symbol()
    results = [TensorType(DType.I64, (size,)) for size in (count, x.size, count)]
    firsts, inverse, _ = tb.host("unique", [x], results, [count], axis=0, ascending=False)
    return [tb.gather(x, firsts, 0), tb.cast(inverse, call.dtype(1))]


@operator("REVERSE_SEQUENCE", takes="codes")
def reverse_sequence(call: TfliteCall, x: Value, lengths: Value) -> Value:
    return indexing.reverse_sequences(x, lengths, call.options.sequence_axis, call.options.batch_axis)


@operator("MATRIX_DIAG", takes="codes")
def matrix_diag(call: TfliteCall, diagonal: Value) -> Value:
    return matrix_set_diag(call, tb.full((*diagonal.shape, diagonal.shape[-1]), 0, diagonal.dtype), diagonal)


@operator("MATRIX_SET_DIAG", takes="codes")
def matrix_set_diag(call: TfliteCall, x: Value, diagonal: Value) -> Value:
    *batch, rows, columns = x.shape
    length = dims.minimum(rows, columns)
    by_row = tb.pad_axis(tb.assume_shape(diagonal, (*batch, length)), -1, 0, rows - length)
    return tb.where(tb.equal(tb.iota(rows, 0, 2), tb.iota(columns)), tb.unsqueeze(by_row, -1), x)
