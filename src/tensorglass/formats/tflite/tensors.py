"""The contents of constants, and the real numbers that quantized tensors stand for."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.formats.composite.operands import fitting, merge_axes, split_axis
from tensorglass.formats.stored import checked_shape, unpack
from tensorglass.formats.tflite import schema
from tensorglass.formats.tflite.flatbuffer import Table, fields
from tensorglass.formats.tflite.layout import pointwise
from tensorglass.formats.tflite.program import Blocks, Quantization, Tensor
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.graph import Value

_MOST_DENSE_ELEMENTS = 2**28
"""A few bytes of a sparse tensor can stand for any number of zeros."""


def load(tensor: Tensor) -> Array:
    """A view of the file, unless the tensor is sparse or has several elements in a byte."""
    shape = checked_shape(tensor.shape, tensor.dtype)
    if tensor.sparsity is None:
        return _elements(tensor, math.prod(shape)).reshape(shape)
    if math.prod(shape) > _MOST_DENSE_ELEMENTS:
        raise UnsupportedError(f"the sparse tensor {tensor.name!r} of shape {list(shape)} is too large to fill in")
    coordinates = _sparse_coordinates(tensor.sparsity, shape)
    dense = np.zeros(shape, tensor.dtype.numpy)
    dense[coordinates] = _elements(tensor, len(coordinates[0]))
    return dense


def _elements(tensor: Tensor, count: int) -> Array:
    dtype, content = tensor.dtype, tensor.content
    size = count if dtype is DType.BOOL else -(-count * dtype.bits // 8)
    if content.size < size:
        raise ModelError(f"the tensor {tensor.name!r} needs {size} bytes, but has {content.size}")
    if dtype is DType.BOOL:
        return np.asarray(content[:size] != 0)
    return (unpack(content[:size], dtype.bits, count) if dtype.bits < 8 else content[:size]).view(dtype.numpy)


def _sparse_coordinates(table: Table, shape: tuple[int, ...]) -> tuple[Array, ...]:
    """Where each stored element lies.

    The axes, and then the axes of the blocks, are levels of a tree. Each node of a dense level has every child, and a
    sparse level lists those of each node as a compressed sparse row matrix does.
    """
    sparsity = fields(table, schema.SPARSITY)
    order, levels = sparsity.traversal_order, [fields(level, schema.SPARSE_LEVEL) for level in sparsity.levels]
    axes = (*range(len(shape)), *sparsity.block_map)
    _require_sparse(0 < len(levels) == len(axes) <= 2 * len(shape) and sorted(order) == list(range(len(axes))))
    extents, steps = list(shape), [1] * len(axes)
    for index, axis in enumerate(sparsity.block_map, len(shape)):
        block = levels[order.index(index)].size
        _require_sparse(0 <= axis < len(shape) and steps[axis] == 1 and block > 0 and shape[axis] % block == 0)
        extents[axis], steps[axis] = shape[axis] // block, block
        extents.append(block)

    coordinates = np.zeros((len(shape), 1), np.int64)
    for index, level in zip(order, levels, strict=True):
        parents, extent = coordinates.shape[1], extents[index]
        if level.is_sparse:
            counts = np.diff(_sparse_vector(level.segments_type, level.segments))
            children = _sparse_vector(level.indices_type, level.indices)
            _require_sparse(len(counts) == parents and counts.sum() == len(children) <= parents * extent)
            _require_sparse(bool((counts >= 0).all() and ((children >= 0) & (children < extent)).all()))
        else:
            _require_sparse(parents * extent <= 8 * table.buffer.size)  # the file has a value or an index for each
            counts, children = np.full(parents, extent), np.tile(np.arange(extent), parents)
        coordinates = coordinates.repeat(counts, axis=1)
        coordinates[axes[index]] += children * steps[index]
    return tuple(coordinates)


def _sparse_vector(type: int, table: Table | None) -> Array:
    _require_sparse(type in schema.SPARSE_VECTORS)
    return np.array(fields(table, schema.SPARSE_VECTORS[type]).values, np.int64)


def _require_sparse(condition: bool) -> None:
    if not condition:
        raise ModelError("the indices of a sparse tensor do not fit its shape")


def is_quantized(tensor: Tensor) -> bool:
    """Wider integers are plain numbers to every operator, whatever scale they have, except as a bias."""
    dtype = schema.DTYPES.get(tensor.type)
    return tensor.quantization is not None and dtype is not None and dtype.is_integer and dtype.bits <= 16


def zero_of(tensor: Tensor) -> int:
    """The element that stands for 0."""
    quantization = tensor.quantization
    return quantization.zero_points[0] if is_quantized(tensor) and isinstance(quantization, Quantization) else 0


def dequantize(codes: Value, tensor: Tensor) -> Value:
    if isinstance(blocks := tensor.quantization, Blocks):
        runs = split_axis(codes, -1, codes.shape[-1] // blocks.size)
        scales = tb.reshape(tb.constant(load(blocks.scales), DType.F32), (*runs.shape[:-1], 1))
        return merge_axes(tb.apply("dequantize", runs, scales, tb.scalar(0, codes.dtype)), -2)
    return pointwise("dequantize", codes, *_parameters(tensor, codes, codes.dtype))


def quantize(x: Value, tensor: Tensor) -> Value:
    return pointwise("quantize", tb.cast(x, DType.F32), *_parameters(tensor, x, tensor.dtype))


def _parameters(tensor: Tensor, x: Value, dtype: DType) -> tuple[Value, Value]:
    """The scale and the zero point, shaped to broadcast against `x`."""
    if not isinstance(tensor.quantization, Quantization):
        raise ModelError(f"the tensor {tensor.name!r} has no scale")
    scales, zero_points, axis = tensor.quantization

    def shaped(numbers: Sequence[float], dtype: DType) -> Value:
        # Some converters give a bias the axis of its weights.
        shape = () if len(numbers) == 1 else (-1, *[1] * (x.rank - 1 - tb.axis_of(axis * (x.rank > 1), x.rank)))
        return fitting(tb.constant(np.reshape(numbers, shape), dtype), x.shape)

    return shaped(scales, DType.F32), shaped(zero_points[:1] if len(set(zero_points)) == 1 else zero_points, dtype)
