"""Ops that only change how a tensor is addressed. The back end turns them into strides."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorglass.ir import dims
from tensorglass.ir.dims import Dim, Shape
from tensorglass.ir.dtypes import Array, Index
from tensorglass.ir.ops.base import Op, op
from tensorglass.ir.types import TensorType, expect, with_rank


@op
class View(Op):
    moves_data = True


@op
class Reshape(View):
    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        fits = dims.equal(x.size, dims.product(self.shape)) != 0
        expect(fits, f"can't reshape {dims.format_shape(x.shape)} to {dims.format_shape(self.shape)}")
        return x.with_shape(self.shape)

    def evaluate(self, x: Array) -> Array:
        return x.reshape(dims.static(self.shape))


@op
class Transpose(View):
    permutation: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        expect(sorted(self.permutation) == list(range(x.rank)), f"{self.permutation} is no order of {x.rank} axes")
        return x.with_shape([x.shape[axis] for axis in self.permutation])

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.permutation)


@op
class Slice(View):
    """`sizes[i]` elements along each axis, from `starts[i]` by `steps[i]`. All of them must exist."""

    starts: tuple[Dim, ...]
    sizes: Shape
    steps: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        expect(len(self.starts) == len(self.sizes) == len(self.steps) == x.rank, "a slice must cover every axis")
        return x.with_shape(self.sizes)

    def evaluate(self, x: Array) -> Array:
        from_start: Index = tuple(slice(start, None, step) for start, step in zip(self.starts, self.steps, strict=True))
        return np.asarray(x[from_start][tuple(map(slice, self.sizes))], x.dtype)


@op
class Broadcast(View):
    """An axis whose size is symbolic is stretched if it turns out to be 1."""

    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        fits = x.rank <= len(self.shape) and all(
            dims.either(dims.equal(old, 1), dims.equal(old, new)) != 0
            for old, new in zip(with_rank(x.shape, len(self.shape)), self.shape, strict=True)
        )
        expect(fits, f"can't broadcast {dims.format_shape(x.shape)} to {dims.format_shape(self.shape)}")
        return x.with_shape(self.shape)

    def evaluate(self, x: Array) -> Array:
        return np.broadcast_to(x, dims.static(self.shape))

    def footprint(self, inputs: Sequence[TensorType], output: TensorType) -> Dim:
        return 0
