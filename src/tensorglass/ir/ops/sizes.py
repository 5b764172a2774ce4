"""Ops that connect dimensions with tensors, and the few that have no operand."""

from __future__ import annotations

from dataclasses import field
from typing import Literal

import numpy as np

from tensorglass.errors import RunError
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim, Shape
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.ops.base import Op, op
from tensorglass.ir.types import TensorType, expect


@op
class Sizes(Op):
    """Dimensions as an int64 tensor."""

    values: tuple[Dim, ...]
    shape: tuple[int, ...]

    def infer(self) -> TensorType:
        return TensorType(DType.I64, self.shape)

    def evaluate(self) -> Array:
        return np.array(self.values, np.int64).reshape(self.shape)


@op
class Bind(Op):
    """Gives a symbol to each element of an int64 tensor: this is how a size comes to depend on data."""

    targets: tuple[Dim, ...]
    is_pure = False

    def infer(self, x: TensorType) -> list[TensorType]:
        expect(x == TensorType(DType.I64, (len(self.targets),)), f"can't read {len(self.targets)} sizes from {x}")
        return []

    @property
    def defines(self) -> tuple[Dim, ...]:
        return self.targets


@op
class Check(Op):
    """Stops the run unless a condition on sizes holds. Rewrites keep it, so they can't make a kernel unsafe."""

    condition: Dim
    message: str = field(repr=False)
    """Each `{}` stands for one of `details`."""
    details: tuple[Dim | Shape, ...] = field(default=(), repr=False)
    kind: Literal["error", "assumption", "capacity", "shapes"] = "error"
    """The engine recovers from all but the first: by assuming nothing, growing a cache or pinning the shapes."""
    is_pure = False

    def infer(self) -> list[TensorType]:
        return []

    def evaluate(self) -> list[Array]:
        if self.condition == 0:
            raise RunError(self.describe())
        return []

    def describe(self) -> str:
        text = self.message
        for detail in self.details:
            text = text.replace("{}", dims.format_shape(detail) if isinstance(detail, tuple) else str(detail), 1)
        return text


@op
class Iota(Op):
    """0, 1, 2, ..."""

    size: Dim

    def infer(self) -> TensorType:
        return TensorType(DType.I64, (self.size,))

    def evaluate(self) -> Array:
        return np.arange(dims.static([self.size])[0], dtype=np.int64)


@op
class Tick(Op):
    """A uint64 that is new each time that it runs, from which random ops hash their numbers."""

    repeatable: bool
    """Whether a freshly loaded model counts from zero, or from a random number."""
    is_pure = False

    def infer(self) -> TensorType:
        return TensorType(DType.U64, ())
