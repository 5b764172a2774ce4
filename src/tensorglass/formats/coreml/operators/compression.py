"""Weights in palettes and sparse weights, which are expanded as the model is read."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorglass.errors import ModelError
from tensorglass.formats.coreml.operators.quantization import constexpr_blockwise_shift_scale
from tensorglass.formats.coreml.registry import operation
from tensorglass.formats.stored import unpack
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect


def _unpacked(packed: Array, bits: int, shape: Sequence[int]) -> Array:
    """Before iOS 18, fields of a few bits lie end to end in bytes, lowest bit first."""
    count = math.prod(shape)
    fits = packed.dtype == np.uint8 and min(shape, default=0) >= 0 and packed.size == -(-count * bits // 8)
    expect(fits, f"{packed.size} elements of {packed.dtype} are not {list(shape)} packed fields of {bits} bits")
    return unpack(packed.ravel(), bits, count).reshape(shape)


def _looked_up(indices: Array, tables: Array, vector_axis: int | None) -> Array:
    """`tables` has an axis of groups for each axis of `indices`, then one of entries, then that of an entry."""
    groups, rank = tables.shape[:-2], indices.ndim
    fits = tables.ndim == rank + 2 and tables.size > 0 and not any(np.remainder(indices.shape, groups))
    expect(fits, f"the tables {list(tables.shape)} don't fit the indices {list(indices.shape)}")
    codes = indices.astype(DType.of(indices.dtype).wide.numpy, copy=False)
    entries, width = tables.shape[-2:]
    expect(
        codes.dtype.kind == "u" and int(codes.max(initial=0)) < entries, f"an index is not one of the {entries} entries"
    )
    tables_of = np.ix_(
        *(np.arange(size) * count // max(size, 1) for size, count in zip(codes.shape, groups, strict=True))
    )
    vectors: Array = tables[(*tables_of, codes)]
    if width == 1:
        return vectors[..., 0]
    if vector_axis is None:
        raise ModelError("a table of vectors needs a vector_axis")
    axis = tb.axis_of(vector_axis, rank)
    return np.moveaxis(vectors, -1, axis + 1).reshape(
        *codes.shape[:axis], codes.shape[axis] * width, *codes.shape[axis + 1 :]
    )


def _dense(nonzero: Array, mask: Array) -> Array:
    is_set = mask.astype(bool)
    count = np.count_nonzero(is_set)
    expect(
        nonzero.shape == (count,), f"the mask has {count} bits set, but the data has the shape {list(nonzero.shape)}"
    )
    dense = np.zeros(mask.shape, nonzero.dtype)
    dense[is_set] = nonzero
    return dense


def _sparse(dense: Array, mask: Array) -> list[Value]:
    return [tb.constant(mask), tb.constant(dense[mask.astype(bool)])]


@operation("constexpr_lut_to_dense")
def constexpr_lut_to_dense(
    indices: Array, lut: Array, shape: tuple[int, ...] | None = None, vector_axis: int | None = None
) -> Value:
    if shape is not None:
        expect(lut.size in (2, 4, 16, 64, 256), f"a table can't have {lut.size} entries")
        indices, lut = _unpacked(indices, lut.size.bit_length() - 1, shape), lut.reshape(*[1] * len(shape), -1, 1)
    return tb.constant(_looked_up(indices, lut, vector_axis))


@operation("constexpr_sparse_to_dense")
def constexpr_sparse_to_dense(nonzero_data: Array, mask: Array, shape: tuple[int, ...] | None = None) -> Value:
    return tb.constant(_dense(nonzero_data, mask if shape is None else _unpacked(mask, 1, shape)))


@operation("constexpr_lut_to_sparse")
def constexpr_lut_to_sparse(
    indices_mask: Array, indices_nonzero_data: Array, lut: Array, vector_axis: int | None = None
) -> list[Value]:
    dense = _looked_up(_dense(indices_nonzero_data, indices_mask), lut, vector_axis)
    is_scalar = lut.shape[-1] == 1
    return _sparse(dense, indices_mask if is_scalar else indices_mask.repeat(lut.shape[-1], vector_axis))


@operation("constexpr_sparse_blockwise_shift_scale")
def constexpr_sparse_blockwise_shift_scale(
    data_mask: Array, nonzero_data: Array, scale: Value, offset: Value | None = None
) -> list[Value]:
    dense = tb.try_evaluate(
        constexpr_blockwise_shift_scale(tb.constant(_dense(nonzero_data, data_mask)), scale, offset)
    )
    if dense is None:
        raise ModelError("scale and offset must be constants")
    return _sparse(dense, data_mask)
