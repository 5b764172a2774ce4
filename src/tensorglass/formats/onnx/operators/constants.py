"""Operators that make a tensor from attributes and sizes."""

from __future__ import annotations

import numpy as np

from tensorglass.errors import ModelError
from tensorglass.formats.composite import strings
from tensorglass.formats.composite.ranges import real_range, whole_range
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.registry import operator
from tensorglass.ir import build as tb
from tensorglass.ir import ops
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect


@operator("Constant")
def constant(node: OnnxCall) -> Value | strings.Strings:
    if node.has("value"):
        return strings.constant(node.tensor("value"))
    if node.has("sparse_value"):
        return tb.constant(node.tensor("sparse_value", sparse=True))
    for name, read, dtype in (
        ("value_int", node.integer, DType.I64),
        ("value_ints", node.integers, DType.I64),
        ("value_float", node.real, DType.F32),
        ("value_floats", node.reals, DType.F32),
    ):
        if node.has(name):
            return tb.constant(read(name), dtype)
    if node.has("value_string") or node.has("value_strings"):
        return strings.of(node.text("value_string") if node.has("value_string") else node.texts("value_strings"))
    raise ModelError("the attribute 'value' is required")


@operator("ConstantOfShape")
def constant_of_shape(node: OnnxCall) -> Value:
    fill = node.tensor("value") if node.has("value") else np.zeros((), np.float32)
    expect(fill.dtype.kind != "O", "the value must be a number")
    expect(fill.size == 1, f"the value must have one element, not {fill.size}")
    return tb.broadcast_to(tb.constant(fill.reshape(())), tb.sizes_of(node[0]))


@operator("Shape", strings="measure")
def shape(node: OnnxCall) -> Value:
    return tb.sizes(node[0].shape[node.integer("start", 0) : node.integer("end", node[0].rank)])


@operator("Size", strings="measure")
def size(node: OnnxCall) -> Value:
    return tb.scalar(node[0].size, DType.I64)


@operator("Range")
def range_(node: OnnxCall) -> Value:
    dtype = node[0].dtype
    whole = [_whole_number(node[position]) for position in range(3)]
    start, limit, delta = whole
    if start is not None and limit is not None and delta is not None:
        return tb.cast(whole_range(start, limit, delta), dtype)
    return tb.cast(real_range(*(tb.cast(tb.reshape(node[position], ()), dtype.wide) for position in range(3))), dtype)


def _whole_number(value: Value) -> Dim | None:
    """Exporters count in floats up to a size that they cast. Seeing through that keeps the length symbolic."""
    if value.dtype.is_integer:
        return tb.dims_of(tb.reshape(value, ()))[0]
    match value.made_by(ops.Pointwise):
        case op, [source] if op.name == "cast" and source.dtype.is_integer and value.dtype.bits >= 32:
            return _whole_number(source)
    number = value.scalar
    return int(number) if number is not None and number.is_integer() and abs(number) <= 2**24 else None


@operator("EyeLike")
def eye_like(node: OnnxCall) -> Value:
    x = node[0]
    expect(x.rank == 2, f"the input must be a matrix, not {x.type}")
    diagonals = tb.iota(x.shape[1]) - tb.iota(x.shape[0], 0, 2)
    return tb.cast(tb.equal(diagonals, node.integer("k", 0)), node.dtype("dtype", x.dtype))


@operator("OneHot", strings="move")
def one_hot(node: OnnxCall) -> Value:
    indices, values = tb.cast(node[0], DType.I64), tb.assume_shape(node[2], (2,))
    (depth,) = tb.sizes_of(tb.reshape(tb.cast(node[1], DType.I64), ()))
    if node.opset >= 11:
        indices = tb.where(indices < 0, indices + depth, indices)
    axis = node.integer("axis", -1)
    is_hot = tb.equal(tb.unsqueeze(indices, axis), tb.iota(depth, axis, indices.rank + 1))
    return tb.where(is_hot, tb.index_axis(values, 0, 1), tb.index_axis(values, 0, 0))
