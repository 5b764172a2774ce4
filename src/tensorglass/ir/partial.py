"""What can be known of a small tensor at compile time: its numbers, or its elements as dimensions.

This is how `Shape → Gather → Concat → Reshape` comes to have a symbolic shape while the graph is being read.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from tensorglass.errors import RunError
from tensorglass.ir import dims, folding_budget, ops
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.graph import Node, Value
from tensorglass.ir.scalar import FUNCTIONS

EAGER_ELEMENTS = 256
SYMBOLIC_ELEMENTS = 32
_SYMBOLIC_DTYPES = (DType.I64, DType.I32, DType.BOOL)
_REDUCERS = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}


def is_numeric(known: Array | None) -> bool:
    return known is not None and known.dtype != object


def known_result(node: Node) -> Array | None:
    op = node.op
    # Dequantized weights decide no shape, and whether they fold is the passes' choice.
    if not op.is_pure or op.name == "dequantize" or not dims.is_static(node.output.shape):
        return None
    size = math.prod(dims.static(node.output.shape))
    if isinstance(op, ops.Sizes):
        return _simplest(_objects(op.values, op.shape), DType.I64)
    if size > EAGER_ELEMENTS or (node.inputs and all(value.known is None for value in node.inputs)) or op.symbols():
        return None
    try:
        if all(is_numeric(value.known) for value in node.inputs):
            return folding_budget.fold(node, [value.data for value in node.inputs])
        if all(_may_be_symbolic(value) for value in (node.output, *node.inputs)):
            result = _symbolic_result(node)
            return None if result is None else _simplest(np.asarray(result, object), node.output.dtype)
    except RunError:
        pass  # the node may never run; if it does, the error belongs to that run
    return None


def elements(value: Value) -> Array:
    """An array of objects: a dimension for each element that is known, None for the rest."""
    if value.known is None:
        return np.full(dims.static(value.shape), None, object)
    return value.known if value.known.dtype == object else value.known.astype(np.int64).astype(object)


def _may_be_symbolic(value: Value) -> bool:
    return value.dtype in _SYMBOLIC_DTYPES and isinstance(value.size, int) and value.size <= SYMBOLIC_ELEMENTS


def _symbolic_result(node: Node) -> object:
    if not all(dims.is_static(value.shape) for value in node.inputs):
        return None
    op, operands = node.op, [elements(value) for value in node.inputs]
    if isinstance(op, ops.Gather):
        return op.evaluate(operands[0], node.inputs[1].data) if is_numeric(node.inputs[1].known) else None
    if op.moves_data:
        return op.evaluate(*operands)
    if isinstance(op, ops.Pointwise) and (function := _on_dims(op.name, node.inputs[0].dtype, node.output.dtype)):
        return np.frompyfunc(function, len(operands), 1)(*operands)
    if isinstance(op, ops.Reduce) and op.kind in _REDUCERS and node.output.size == 1 and operands[0].size:
        combine = _on_dims(_REDUCERS[op.kind], node.output.dtype, node.output.dtype)
        assert combine
        return _objects([functools.reduce(combine, operands[0].flat)], dims.static(node.output.shape))
    return None


def _on_dims(name: str, source: DType, result: DType) -> Callable[..., Dim | None] | None:
    function = FUNCTIONS[name].symbolic if name in FUNCTIONS else None
    if name == "cast":
        function = (lambda a: 1 - dims.equal(a, 0)) if result is DType.BOOL else (lambda a: a)
    if name == "not" and source is DType.BOOL:
        function = lambda a: 1 - a  # noqa: E731
    if function is None:
        return None

    def on_known(*args: Dim | None) -> Dim | None:
        if name == "select" and isinstance(args[0], int):
            return args[1] if args[0] else args[2]
        dim = None if any(a is None for a in args) else function(*args)
        if dim is not None and dims.is_unwieldy(dim):
            return None
        # A number that does not fit must wrap, which only the real op does.
        return None if isinstance(dim, int) and not result.finite_range[0] <= dim <= result.finite_range[1] else dim

    return on_known


def _objects(items: object, shape: tuple[int, ...]) -> Array:
    return np.array(items, object).reshape(shape)


def _simplest(items: Array, dtype: DType) -> Array | None:
    if all(isinstance(item, int) for item in items.flat):
        return items.astype(dtype.numpy)
    return None if all(item is None for item in items.flat) else items
