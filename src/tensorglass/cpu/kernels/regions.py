"""Scalar regions inside kernels: where an operand comes from, and where a result goes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorglass.cpu.kernel import Axes, Kernel, Lanes, Operand
from tensorglass.cpu.llvm.values import Index, Val
from tensorglass.cpu.scalars import emit_region
from tensorglass.cpu.tensors import Tensor
from tensorglass.ir.scalar import Region


class Formula(NamedTuple):
    """A region, and a tensor for each input that the kernel does not supply itself. All have the kernel's shape."""

    region: Region
    operands: tuple[Tensor, ...]

    @staticmethod
    def of(tensor: Tensor) -> Formula:
        return Formula(Region.identity(tensor.dtype), (tensor,))

    def bind(self, k: Kernel, groups: Sequence[Axes]) -> BoundFormula:
        return BoundFormula(k, self.region, [Operand(k, tensor, groups, read_only=True) for tensor in self.operands])


class BoundFormula(NamedTuple):
    k: Kernel
    region: Region
    operands: Sequence[Operand]

    def evaluate(self, indices: Sequence[Index], lanes: Lanes, *leading: Val) -> Val:
        inputs = [*leading, *(operand.load(indices, lanes) for operand in self.operands)]
        return emit_region(self.region, inputs, self.k.constant, self.k.target.isa)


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

    def bind(self, k: Kernel, groups: Sequence[Axes]) -> BoundSink:
        return BoundSink(Operand(k, self.tensor, groups), self.epilogue.bind(k, groups))


class BoundSink(NamedTuple):
    result: Operand
    epilogue: BoundFormula

    def store(self, indices: Sequence[Index], value: Val, lanes: Lanes) -> None:
        self.result.store(indices, self.epilogue.evaluate(indices, lanes, value), lanes)

    def prefetch(self, indices: Sequence[Index], along: int) -> None:
        """What `store` will touch there, of the tensors that vary along this index."""
        for operand in (self.result, *self.epilogue.operands):
            if operand.varies(along):
                operand.at(indices).prefetch()

    def store_two(self, first: Sequence[Index], second: Sequence[Index], both: Val, lanes: Lanes) -> None:
        """Two whole vectors go through the epilogue as one, which hides the latency of a long chain of steps."""
        k, region, operands = self.epilogue
        width, inputs = lanes.width, [both]
        for operand in operands:
            a, b = operand.load(first, lanes), operand.load(second, lanes)
            inputs.append(a if operand.is_uniform else a.splat(width).shuffle(range(2 * width), b.splat(width)))
        results = emit_region(region, inputs, k.constant, k.target.isa).splat(2 * width)
        self.result.store(first, results.resized(width), lanes)
        self.result.store(second, results.shuffle(range(width, 2 * width)), lanes)
