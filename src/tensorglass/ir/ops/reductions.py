"""Ops in which each result depends on whole axes of one operand."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.ops.base import Op, op
from tensorglass.ir.scalar import FUNCTIONS
from tensorglass.ir.types import TensorType, expect, replace_at

ReduceKind = Literal["sum", "mean", "prod", "max", "min"]


@op
class Reduce(Op):
    """Reduced axes stay, with size 1. NaN wins a max or a min; an empty one gives its identity."""

    kind: ReduceKind
    axes: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        _expect_axes(self.axes, x)
        expect(x.dtype is not DType.BOOL or self.kind in ("max", "min"), f"can't take the {self.kind} of {x}")
        return x.with_shape([1 if axis in self.axes else size for axis, size in enumerate(x.shape)])

    def evaluate(self, x: Array) -> Array:
        options: dict[str, Any] = {"axis": self.axes, "keepdims": True}
        if self.kind in ("max", "min"):
            identity = DType.of(x.dtype).extremes[self.kind == "min"]
            return np.asarray(getattr(np, self.kind)(x, initial=identity, **options))
        accumulator = np.dtype(np.float64) if x.dtype.kind == "f" else x.dtype
        total = np.asarray((np.prod if self.kind == "prod" else np.sum)(x, dtype=accumulator, **options))
        if self.kind == "mean":
            count = np.array(math.prod(x.shape[axis] for axis in self.axes)).astype(accumulator)
            total = np.asarray(FUNCTIONS["div"].numpy(total, count))
        return total.astype(x.dtype)

    def flops(self, inputs: Sequence[TensorType], output: TensorType) -> Dim:
        return inputs[0].size


@op
class Softmax(Op):
    axis: int
    log: bool = False

    def infer(self, x: TensorType) -> TensorType:
        _expect_axes((self.axis,), x)
        expect(x.dtype.is_float, f"can't take the softmax of {x}")
        return x

    def evaluate(self, x: Array) -> Array:
        shifted = x - x.max(self.axis, keepdims=True, initial=-np.inf)
        powers = np.exp(shifted)
        total = powers.sum(self.axis, keepdims=True, dtype=np.float64)
        result: Array = shifted - np.log(total) if self.log else powers / total
        return result.astype(x.dtype)

    def flops(self, inputs: Sequence[TensorType], output: TensorType) -> Dim:
        return 5 * output.size


@op
class Norm(Op):
    """`x / sqrt(mean(x*x) + epsilon)`, after subtracting the mean if `centered`. Scale and bias are separate."""

    axes: tuple[int, ...]
    epsilon: float
    centered: bool

    def infer(self, x: TensorType) -> TensorType:
        _expect_axes(self.axes, x)
        expect(x.dtype.is_float, f"can't normalise {x}")
        return x

    def evaluate(self, x: Array) -> Array:
        mean = Reduce("mean", self.axes).evaluate
        wide = x.astype(np.float64)
        wide = wide - mean(wide) if self.centered else wide
        result: Array = np.asarray(wide / np.sqrt(mean(wide * wide) + self.epsilon))
        return result.astype(x.dtype)

    def flops(self, inputs: Sequence[TensorType], output: TensorType) -> Dim:
        return 5 * output.size


@op
class Cumulative(Op):
    """An inclusive cumulative sum or product."""

    function: Literal["add", "mul"]
    axis: int

    def infer(self, x: TensorType) -> TensorType:
        _expect_axes((self.axis,), x)
        expect(x.dtype is not DType.BOOL, f"can't accumulate {x}")
        return x

    def evaluate(self, x: Array) -> Array:
        return (np.cumsum if self.function == "add" else np.cumprod)(x, self.axis, x.dtype)


@op
class TopIndices(Op):
    """Where the `count` largest or smallest elements are, best first. NaN is best; a tie goes to the lower index."""

    axis: int
    count: Dim
    largest: bool

    def infer(self, x: TensorType) -> TensorType:
        _expect_axes((self.axis,), x)
        expect(x.dtype is not DType.BOOL, f"can't sort {x}")
        return TensorType(DType.I64, replace_at(x.shape, self.axis, self.count))

    def evaluate(self, x: Array) -> Array:
        is_float = x.dtype.kind == "f"
        key = (-x if is_float else ~x) if self.largest else x
        order = np.lexsort((key, ~np.isnan(x)) if is_float else (key,), self.axis)
        return np.take(order, np.arange(dims.static([self.count])[0]), self.axis).astype(np.int64)

    def flops(self, inputs: Sequence[TensorType], output: TensorType) -> Dim:
        return inputs[0].size


@op
class TruePositions(Op):
    """Where a vector of bools is true, which it is in exactly `count` places."""

    count: Dim

    def infer(self, x: TensorType) -> TensorType:
        expect(x.dtype is DType.BOOL and x.rank == 1, f"expected a vector of bools, but got {x}")
        return TensorType(DType.I64, (self.count,))

    def evaluate(self, x: Array) -> Array:
        return np.flatnonzero(x).astype(np.int64, copy=False)

    def flops(self, inputs: Sequence[TensorType], output: TensorType) -> Dim:
        return inputs[0].size


def _expect_axes(axes: tuple[int, ...], x: TensorType) -> None:
    expect(list(axes) == sorted(set(axes) & set(range(x.rank))), f"{x} has no axes {list(axes)}")
