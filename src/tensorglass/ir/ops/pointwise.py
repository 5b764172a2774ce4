"""Scalar regions applied to tensors: alone, or fused around another op."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import Array
from tensorglass.ir.ops.base import Op, op
from tensorglass.ir.scalar import Region
from tensorglass.ir.types import TensorType, common_shape, expect

T = TypeVar("T")


@op
class Pointwise(Op):
    region: Region

    def infer(self, *operands: TensorType) -> TensorType:
        expect(self.region.inputs == tuple(x.dtype for x in operands), f"{self} can't take {list(operands)}")
        return TensorType(self.region.dtype, common_shape(*(x.shape for x in operands)))

    def evaluate(self, *operands: Array) -> Array:
        return np.broadcast_to(self.region.evaluate(*operands), np.broadcast_shapes(*(x.shape for x in operands)))

    @property
    def name(self) -> str:
        return self.region.function or "pointwise"

    def __repr__(self) -> str:
        return self.region.function or f"pointwise{self.region}"


@op
class Fused(Op):
    """`epilogue(anchor(prologue(*operands)), *extras)` in one kernel. The operands come first, then the extras."""

    anchor: Op
    epilogue: Region
    prologue: Region | None = None
    """Only an anchor of one operand has one."""

    def split(self, inputs: Sequence[T]) -> tuple[Sequence[T], Sequence[T]]:
        count = len(inputs) - len(self.epilogue.inputs) + 1
        return inputs[:count], inputs[count:]

    def anchor_types(self, inputs: Sequence[TensorType]) -> tuple[Sequence[TensorType], TensorType]:
        """What the anchor takes and gives."""
        operands = self.split(inputs)[0]
        operands = [Pointwise(self.prologue).infer(*operands)] if self.prologue else operands
        return operands, self.anchor.result_types(operands)[0]

    def infer(self, *inputs: TensorType) -> TensorType:
        _, anchored = self.anchor_types(inputs)
        result = Pointwise(self.epilogue).infer(anchored, *self.split(inputs)[1])
        expect(result.shape == anchored.shape, "an epilogue can't widen its anchor's result")
        return result

    def evaluate(self, *inputs: Array) -> Array:
        operands, extras = self.split(inputs)
        anchored = self.anchor.evaluate(
            *([Pointwise(self.prologue).evaluate(*operands)] if self.prologue else operands)
        )
        assert not isinstance(anchored, list)
        return Pointwise(self.epilogue).evaluate(anchored, *extras)

    def flops(self, inputs: Sequence[TensorType], output: TensorType) -> Dim:
        return self.anchor.flops(*self.anchor_types(inputs))

    @property
    def name(self) -> str:
        return self.anchor.name

    def __repr__(self) -> str:
        before = f"{self.prologue} then " if self.prologue else ""
        return f"{before}{self.anchor} then {self.epilogue}"


def anchor_of(op: Op) -> Op:
    """The op without its prologue and its epilogue."""
    return op.anchor if isinstance(op, Fused) else op
