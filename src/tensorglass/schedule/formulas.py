"""Scalar regions on tensors: where a kernel's operand comes from, and where its result goes."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tensorglass.ir.scalar import Region
from tensorglass.schedule.tensors import Tensor


class Formula(NamedTuple):
    """A region, and a tensor for each input that the kernel does not supply itself. All have the kernel's shape."""

    region: Region
    operands: tuple[Tensor, ...]

    @staticmethod
    def of(tensor: Tensor) -> Formula:
        return Formula(Region.identity(tensor.dtype), (tensor,))

    @staticmethod
    def copying(x: Tensor, out: Tensor) -> Formula:
        region = Region.identity(x.dtype) if x.dtype.wide is out.dtype.wide else Region.of("cast", [x.dtype], out.dtype)
        return Formula(region, (x.broadcast(out.shape),))


class Sink(NamedTuple):
    """A kernel's result, with the epilogue that leads to it."""

    tensor: Tensor
    epilogue: Formula

    @staticmethod
    def plain(tensor: Tensor) -> Sink:
        return Sink(tensor, Formula(Region.identity(tensor.dtype), ()))

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.tensor, *self.epilogue.operands

    def map(self, view: Callable[[Tensor], Tensor]) -> Sink:
        tensor, *operands = map(view, self.tensors)
        return Sink(tensor, Formula(self.epilogue.region, tuple(operands)))
