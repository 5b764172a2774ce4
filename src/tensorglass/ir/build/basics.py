"""What all building starts from: nodes, constants, run-time checks, and the bridge between tensors and dimensions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorglass.errors import RunError, ShapeError
from tensorglass.ir import dims, ops, partial
from tensorglass.ir.dims import Dim, Expr, Shape
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.folding_budget import FoldingBudget
from tensorglass.ir.graph import Value, active_builder
from tensorglass.ir.scalar import Region
from tensorglass.ir.signature import NeedsInputShapesError

if TYPE_CHECKING:
    from tensorglass.ir.build.builder import Builder

_MAX_BOUND_ELEMENTS = 4096


def current() -> Builder:
    return active_builder.get()


def emit(op: ops.Op, *inputs: Value) -> Value:
    """Add a node of one result, with no coercion of its inputs."""
    return current().add(op, inputs).output


def constant(data: Any, dtype: DType | None = None) -> Value:
    with np.errstate(all="ignore"):
        return current().graph.constant(np.asarray(data) if dtype is None else np.asarray(data).astype(dtype.numpy))


def fresh_symbol(low: int = 0, high: int = dims.MAX_SIZE) -> Expr:
    return current().graph.fresh_symbol(low, high)


def require(condition: Dim, message: str, *details: Dim | Shape) -> None:
    """Refuse the model now if the condition can't hold, and check it at run time if it might not."""
    builder = current()
    if condition == 1 or condition in builder.checked:
        return
    check = ops.Check(condition, message, details)
    if condition == 0:
        raise ShapeError(check.describe())
    builder.checked.add(condition)
    builder.add(check, [])


def follows_from_shapes(*sizes: Dim) -> bool:
    """Whether the shapes of the model's inputs decide these, so that pinning those would make them static."""
    builder = current()
    while builder.parent:
        builder = builder.parent
    return dims.symbols(*sizes) <= dims.symbols(*(size for value in builder.graph.inputs for size in value.shape))


def require_unless_pinned(condition: Dim, message: str, *details: Dim | Shape) -> None:
    """As `require`, for what the caller needs only while sizes are symbolic.

    The engine answers a failure by compiling the model for that call's shapes.
    """
    if isinstance(condition, Expr) and follows_from_shapes(condition) and condition not in current().checked:
        current().checked.add(condition)
        current().add(ops.Check(condition, message, details, kind="shapes"), [])
    require(condition, message, *details)


def assume(condition: Callable[[], Dim], usual_case: str) -> bool:
    """Speculation: whether the caller may build for the usual case alone. A run-time check guards that.

    If the check fails, the engine falls back on a graph built with every call of this function answering no.
    """
    builder = current()
    holds = condition() if builder.graph.speculative else 0
    if not isinstance(holds, int):
        builder.add(ops.Check(holds, f"it was compiled for {usual_case}", kind="assumption"), [])
    return holds != 0


def require_sizes(shape: Sequence[Dim]) -> Shape:
    """Check that each dimension can be the size of an axis."""
    for size in shape:
        require(dims.at_most(0, size), "the shape {} has a negative size", tuple(shape))
    return tuple(shape)


def sizes(values: Sequence[Dim]) -> Value:
    """Dimensions as an int64 vector."""
    if dims.is_static(values):
        return constant(values, DType.I64)
    return emit(ops.Sizes(tuple(values), (len(values),)))


def scalar(value: Dim | float, dtype: DType) -> Value:
    if not isinstance(value, Expr):
        return constant(value, dtype)
    return _as(emit(ops.Sizes((value,), ())), dtype)


def dims_of(value: Value, low: int = dims.INT64_MIN, high: int = dims.INT64_MAX) -> list[Dim]:
    """The elements of a small tensor of integers as dimensions. Each that depends on data gets a fresh symbol.

    `low` and `high` are a promise about those elements, which the caller must be able to keep: see `sizes_of`.
    """
    count = value.size
    if not isinstance(count, int) or count > _MAX_BOUND_ELEMENTS:
        raise NeedsInputShapesError(f"a list of sizes must be short and of a fixed length, but this is {value.type}")
    if value.dtype.is_float:
        raise ShapeError(f"sizes must be integers, but these are {value.type}")
    builder = current()
    if value not in builder.bound:
        data = try_evaluate(value) if value.known is None else None
        known = list((partial.elements(value) if data is None else data.astype(np.int64).astype(object)).flat)
        if any(item is None for item in known):
            targets = tuple(fresh_symbol(low, high) for _ in known)
            builder.add(ops.Bind(targets), [emit(ops.Reshape((count,)), _as(value, DType.I64))])
            known = [target if item is None else item for item, target in zip(known, targets, strict=True)]
        builder.bound[value] = known
    return list(builder.bound[value])


def sizes_of(value: Value) -> Shape:
    """Like `dims_of`, for elements that must be sizes. They are checked, and later rules know their bounds."""
    found = dims_of(value)
    for size in found:
        require(dims.both(dims.at_most(0, size), _fits(size)), "{} is not a valid shape", tuple(found))
    return tuple(map(as_size, found))


def as_size(dim: Dim) -> Dim:
    """A dimension that is already known to be a valid size, under a fresh symbol if its bounds don't show that."""
    low, high = dims.bounds(dim)
    if isinstance(dim, int) or (low > -(2**62) and (high <= dims.MAX_SIZE or _is_made_of_sizes(dim))):
        return abbreviated(dim)
    return named(dim)


def abbreviated(size: Dim) -> Dim:
    """A valid size, under a symbol if its expression has grown too long. That hides facts, so more is checked."""
    return named(size) if dims.is_unwieldy(size) else size


def named(size: Dim) -> Dim:
    """A symbol that stands for a valid size."""
    builder = current()
    if size not in builder.named:
        builder.named[size] = symbol = fresh_symbol()
        builder.add(ops.Bind((symbol,)), [sizes([size])])
    return builder.named[size]


def condition_of(value: Value) -> Dim:
    """A bool tensor of one element as a condition."""
    require(dims.equal(value.size, 1), "a condition must have one element, but its shape is {}", value.shape)
    return dims_of(_as(value if value.size == 1 else emit(ops.Reshape(()), value), DType.BOOL), 0, 1)[0]


def try_evaluate(value: Value) -> Array | None:
    """The contents of a value that depends on constants alone."""
    arrays: dict[Value, Array] = {}
    budget = FoldingBudget()
    pending = [value]
    while pending:
        top = pending[-1]
        node = top.producer
        if partial.is_numeric(top.known):
            arrays[pending.pop()] = top.data
        elif top in arrays:
            pending.pop()
        elif outer := enclosing_value(top):
            if outer in arrays:
                arrays[pending.pop()] = arrays[outer]
            else:
                pending.append(outer)
        elif node is None or not node.op.is_pure or node.op.symbols():
            return None
        elif missing := [operand for operand in node.inputs if operand not in arrays]:
            pending += missing
        else:
            try:
                arrays[pending.pop()] = budget.fold(node, [arrays[operand] for operand in node.inputs])
            except RunError:
                return None
    return arrays[value]


def enclosing_value(value: Value) -> Value | None:
    """For an input of a graph that is being built, the value that it captures."""
    builder: Builder | None = current()
    while builder and builder.graph is not value.graph:
        builder = builder.parent
    if builder is None or value.producer:
        return None
    return next((outer for outer, inner in builder.captures.items() if inner is value), None)


def _as(value: Value, dtype: DType) -> Value:
    return value if value.dtype is dtype else emit(ops.Pointwise(Region.of("cast", [value.dtype], dtype)), value)


def _is_made_of_sizes(dim: Dim) -> bool:
    return all(symbol.low >= 0 and symbol.high <= dims.MAX_SIZE for symbol in dims.symbols(dim))


def _fits(size: Dim) -> Dim:
    return 1 if isinstance(size, Expr) and _is_made_of_sizes(size) else dims.at_most(size, dims.MAX_SIZE)
