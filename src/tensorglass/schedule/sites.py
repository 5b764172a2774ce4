"""The table from op to lowering, and what a lowering is given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeAlias

from tensorglass.ir import ops
from tensorglass.ir.dims import Shape
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Node
from tensorglass.ir.layout import AxisOrder, pointwise_order
from tensorglass.ir.scalar import Region
from tensorglass.schedule.backend import Kernel, TargetT
from tensorglass.schedule.formulas import Formula, Sink
from tensorglass.schedule.scheduler import Scheduler
from tensorglass.schedule.steps import Tap
from tensorglass.schedule.tensors import Tensor


class Site(Generic[TargetT]):
    """A node that is being lowered, with whatever was fused around its op set apart."""

    def __init__(self, scheduler: Scheduler[TargetT], node: Node) -> None:
        self.scheduler, self.node, self.target = scheduler, node, scheduler.backend.target
        self._fused = fused = node.op if isinstance(node.op, ops.Fused) else None
        self.op = fused.anchor if fused else node.op
        self.operands, self._extras = fused.split(node.inputs) if fused else (node.inputs, [])

    @property
    def tensors(self) -> list[Tensor]:
        return [self.scheduler.tensor(value) for value in self.operands]

    def order(self, shape: Shape) -> AxisOrder:
        """The axis order of the operands, leaving out constants, which are laid out to suit."""
        return pointwise_order(shape, [t.layout for t in self.tensors if t.buffer.role != "constant"])

    def source(self, shape: Shape, order: AxisOrder) -> Formula:
        """The op's one operand, through the prologue."""
        prologue = self._fused.prologue if self._fused else None
        return self.scheduler.formula(prologue or Region.identity(self.operands[0].dtype), self.operands, shape, order)

    def result(self, order: Sequence[int] | None = None) -> Tensor:
        return self.scheduler.result(self.node.output, order)

    def sink(self, order: Sequence[int] | None = None) -> Sink:
        out = self.result(order)
        if self._fused is None:
            return Sink.plain(out)
        return Sink(out, self.scheduler.formula(self._fused.epilogue, self._extras, out.shape, out.layout.order))

    def pass_on_widening(self) -> bool:
        """A cast of a narrow float to float32 needs no kernel, since whatever reads a tensor widens it."""
        result = self.node.output
        is_free = self.op.name == "cast" and result.dtype is self.operands[0].dtype.wide is DType.F32
        if is_free:
            self.scheduler.tensors[result] = self.tensors[0]
        return is_free

    def launch(self, k: Kernel) -> None:
        """The kernel that gives the node's result."""
        flops = self.node.op.flops([value.type for value in self.node.inputs], self.node.output.type)
        self.scheduler.launch(k, self.scheduler.tensors[self.node.output], flops)


Lowering: TypeAlias = Callable[[Site[TargetT], Any], None]


class Lowerings(dict[type[ops.Op], Lowering[TargetT]]):
    """Calling it with some kinds of op gives a decorator that enters their lowering."""

    def __call__(self, *kinds: type[ops.Op]) -> Callable[[Lowering[TargetT]], Lowering[TargetT]]:
        def register(function: Lowering[TargetT]) -> Lowering[TargetT]:
            self.update(dict.fromkeys(kinds, function))
            return function

        return register


lowers_anywhere: Lowerings[Any] = Lowerings()
"""The ops that need no kernel but a copy."""


def lower_node(scheduler: Scheduler[Any], node: Node) -> None:
    scheduler.provenance = node.provenance
    site = Site(scheduler, node)
    kind = type(site.op)
    (scheduler.backend.lowerings.get(kind) or lowers_anywhere[kind])(site, site.op)
    scheduler.bind(*node.op.defines)
    scheduler.steps += [Tap(scheduler.taps[v], scheduler.tensor(v)) for v in node.outputs if v in scheduler.taps]
