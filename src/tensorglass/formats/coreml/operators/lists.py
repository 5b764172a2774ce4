"""Lists of tensors of one shape. Each is one tensor, in which an item that was never written is zeros."""

from __future__ import annotations

from typing import Any

from tensorglass.errors import ModelError
from tensorglass.formats.composite.sequences import Stacked, pad_to_shape
from tensorglass.formats.coreml.operators.arguments import alike
from tensorglass.formats.coreml.registry import operation
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect


def _items(ls: Any) -> Value:
    if not isinstance(ls, Stacked):
        raise ModelError("the input 'ls' must be a list")
    return ls.data


@operation("make_list")
def make_list(
    elem_shape: list[Any], init_length: Value | None = None, dynamic_length: bool = True, dtype: DType = DType.F32
) -> Stacked:
    """A size that is a symbol's name is 0 until an item is written."""
    sizes = [size for part in elem_shape for size in (tb.sizes_of(part) if isinstance(part, Value) else (0,))]
    (length,) = tb.sizes_of(tb.reshape(init_length, ())) if init_length else (1,)
    return Stacked(tb.full((length, *sizes), 0, dtype))


@operation("list_length")
def list_length(ls: Any) -> Value:
    return tb.scalar(_items(ls).shape[0], DType.I32)


@operation("list_read")
def list_read(ls: Any, index: Dim) -> Value:
    return tb.index_axis(_items(ls), 0, index)


@operation("list_gather")
def list_gather(ls: Any, indices: Value) -> Value:
    return tb.gather(_items(ls), indices, 0)


@operation("list_write")
def list_write(ls: Any, index: Value, value: Value) -> Stacked:
    return list_scatter(ls, tb.reshape(index, (1,)), tb.unsqueeze(value, 0))


@operation("list_scatter")
def list_scatter(ls: Any, indices: Value, value: Value) -> Stacked:
    """The list grows to hold the last index."""
    items = _items(ls)
    expect(value.rank == items.rank, f"a list of type {items.type} can't hold the items {value.type}")
    (last,) = tb.dims_of(indices if indices.size == 1 else tb.reduce("max", indices))
    shape = (tb.as_size(dims.maximum(items.shape[0], last + 1)), *value.shape[1:])
    for have, want in zip(items.shape[1:], shape[1:], strict=True):
        fits = dims.either(dims.equal(have, 0), dims.equal(have, want))
        tb.require(fits, "a list of shape {} can't hold items of shape {}", items.shape, value.shape[1:])
    return Stacked(tb.scatter(pad_to_shape(items, shape), tb.cast(indices, DType.I64), alike(value, items)))
