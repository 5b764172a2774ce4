"""Ops that copy elements to new places."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from tensorglass.errors import RunError
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.ops.base import Op, op
from tensorglass.ir.scalar import FUNCTIONS
from tensorglass.ir.types import TensorType, expect, replace_at


@op
class Concat(Op):
    axis: int
    moves_data = True

    def infer(self, first: TensorType, *rest: TensorType) -> TensorType:
        for other in rest:
            fits = replace_at(other.shape, self.axis, 0) == replace_at(first.shape, self.axis, 0)
            expect(fits and other.dtype is first.dtype, f"can't join {first} and {other} along axis {self.axis}")
        return first.with_shape(
            replace_at(first.shape, self.axis, dims.total(x.shape[self.axis] for x in (first, *rest)))
        )

    def evaluate(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)


@op
class Pad(Op):
    """Surrounds its first operand with its second, a scalar. No amount is negative."""

    before: tuple[Dim, ...]
    after: tuple[Dim, ...]
    moves_data = True

    def infer(self, x: TensorType, fill: TensorType) -> TensorType:
        expect(fill == TensorType(x.dtype, ()), f"can't pad {x} with {fill}")
        return x.with_shape([a + n + b for a, n, b in zip(self.before, x.shape, self.after, strict=True)])

    def evaluate(self, x: Array, fill: Array) -> Array:
        spans = list(zip(dims.static(self.before), x.shape, dims.static(self.after), strict=True))
        result = np.full([sum(span) for span in spans], fill, np.result_type(x, fill))
        result[tuple(slice(before, before + size) for before, size, _ in spans)] = x
        return result


@op
class Gather(Op):
    """NumPy's `take`. A negative index counts from the end, and one out of range is an error."""

    axis: int
    moves_data = True

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        expect(indices.dtype in (DType.I32, DType.I64), f"indices must be int32 or int64, not {indices.dtype}")
        return x.with_shape(replace_at(x.shape, self.axis, *indices.shape))

    def evaluate(self, x: Array, indices: Array) -> Array:
        _check_indices(indices, x.shape[self.axis])
        return np.asarray(np.take(x, indices, self.axis), x.dtype)


@op
class Scatter(Op):
    """A copy of `x` in which, for each i in order, row `indices[i]` is replaced by or combined with `updates[i]`."""

    combine: Literal["add", "mul", "min", "max"] | None = None

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        expect(indices.dtype is DType.I64 and indices.rank == 1 and x.rank > 0, f"can't index {x} by {indices}")
        expect(updates == x.with_shape(indices.shape + x.shape[1:]), f"can't scatter {updates} into {x}")
        return x

    def evaluate(self, x: Array, indices: Array, updates: Array) -> Array:
        _check_indices(indices, len(x))
        result = x.copy()
        if self.combine:
            ufunc = FUNCTIONS[self.combine].numpy
            assert isinstance(ufunc, np.ufunc)
            ufunc.at(result, indices, updates)
        else:
            result[indices] = updates
        return result


@op
class Resample(Op):
    """Along `axis`, element i is the sum over t of `weights[i, t] * x[indices[i, t]]`. Indices are clamped."""

    axis: int

    def infer(self, x: TensorType, indices: TensorType, weights: TensorType) -> TensorType:
        fits = indices.dtype is DType.I32 and indices.rank == 2 and weights == TensorType(x.dtype.wide, indices.shape)
        expect(fits and x.dtype.is_float, f"can't resample {x} by {indices} and {weights}")
        return x.with_shape(replace_at(x.shape, self.axis, indices.shape[0]))

    def evaluate(self, x: Array, indices: Array, weights: Array) -> Array:
        taps = np.moveaxis(x, self.axis, -1)[..., np.clip(indices, 0, x.shape[self.axis] - 1)]
        return np.moveaxis(np.asarray((taps * weights).sum(-1)), -1, self.axis)

    def flops(self, inputs: Sequence[TensorType], output: TensorType) -> Dim:
        return 2 * output.size * inputs[1].shape[1]


def _check_indices(indices: Array, size: int) -> None:
    outside = (indices < -size) | (indices >= size)
    if outside.any():
        raise RunError(f"index {indices[outside].flat[0]} is out of range for an axis of size {size}")
