"""Reductions, cumulative sums and sorting."""

from __future__ import annotations

from tensorglass.formats.composite import (
    indexing,
    reductions,
)
from tensorglass.formats.coreml.registry import MilCall, operation
from tensorglass.ir import build as tb
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value


@operation(*(f"reduce_{kind}" for kind in reductions.REDUCTIONS))
def reduce(call: MilCall, x: Value, axes: tuple[int, ...] | None = None, keep_dims: bool = False) -> Value:
    reduced = tb.axes_of(range(x.rank) if axes is None else axes, x.rank)
    operand = tb.cast(x, x.dtype.wide) if call.type == "reduce_sum_square" else x
    y = tb.cast(reductions.REDUCTIONS[call.type.removeprefix("reduce_")](operand, reduced), x.dtype)
    return y if keep_dims else tb.squeeze(y, *reduced)


@operation("reduce_argmax", "reduce_argmin")
def search(call: MilCall, x: Value, axis: int = -1, keep_dims: bool = False, output_dtype: DType = DType.I32) -> Value:
    index = tb.cast(reductions.best_index(x, axis, largest=call.type == "reduce_argmax"), output_dtype)
    return index if keep_dims else tb.squeeze(index, axis)


@operation("cumsum")
def cumsum(x: Value, axis: int = 0, exclusive: bool = False, reverse: bool = False) -> Value:
    return reductions.cumulative("add", x, axis, exclusive, reverse)


@operation("argsort")
def argsort(x: Value, axis: int = -1, ascending: bool = False) -> Value:
    return tb.cast(tb.top_indices(x, axis, x.shape[tb.axis_of(axis, x.rank)], not ascending), DType.I32)


@operation("topk")
def topk(
    x: Value,
    k: Dim = 1,
    axis: int = -1,
    ascending: bool = False,
    sort: bool = True,
    return_indices: bool = True,
    output_indices_dtype: DType = DType.I32,
) -> list[Value]:
    """Without `sort` any order will do, so the sorted one serves."""
    count = x.shape[tb.axis_of(axis, x.rank)] if k == -1 else tb.as_size(k)
    indices = tb.top_indices(x, axis, count, not ascending)
    values = indexing.gather_elements(x, indices, axis)
    return [values, tb.cast(indices, output_indices_dtype)] if return_indices else [values]
