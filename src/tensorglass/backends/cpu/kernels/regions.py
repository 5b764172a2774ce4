"""Formulas and sinks inside a kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tensorglass.backends.cpu.kernel import Kernel, Lanes, Operand
from tensorglass.backends.cpu.llvm.values import Index, Val
from tensorglass.backends.cpu.scalars import emit_region
from tensorglass.ir.scalar import Region
from tensorglass.schedule.formulas import Formula, Sink
from tensorglass.schedule.tensors import Axes


class BoundFormula(NamedTuple):
    k: Kernel
    region: Region
    operands: Sequence[Operand]

    @staticmethod
    def of(k: Kernel, formula: Formula, groups: Sequence[Axes]) -> BoundFormula:
        return BoundFormula(k, formula.region, [Operand(k, x, groups, read_only=True) for x in formula.operands])

    def evaluate(self, indices: Sequence[Index], lanes: Lanes, *leading: Val) -> Val:
        inputs = [*leading, *(operand.load(indices, lanes) for operand in self.operands)]
        return emit_region(self.region, inputs, self.k.constant, self.k.target.isa)


class BoundSink(NamedTuple):
    result: Operand
    epilogue: BoundFormula

    @staticmethod
    def of(k: Kernel, sink: Sink, groups: Sequence[Axes]) -> BoundSink:
        return BoundSink(Operand(k, sink.tensor, groups), BoundFormula.of(k, sink.epilogue, groups))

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
