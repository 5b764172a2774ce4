"""Control flow. Conditions and trip counts are dimensions, so `x[i]` in a loop is a view."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field
from typing import TYPE_CHECKING

from tensorglass.ir.dims import Dim
from tensorglass.ir.ops.base import Op, op
from tensorglass.ir.types import TensorType, expect

if TYPE_CHECKING:
    from tensorglass.ir.graph import Graph


@op
class ControlFlow(Op):
    results: tuple[TensorType, ...] = field(repr=False)
    fresh: tuple[Dim, ...] = field(repr=False)
    """The symbols that stand for those sizes of the results which only running can tell."""
    is_pure = False

    @property
    def defines(self) -> tuple[Dim, ...]:
        return self.fresh

    def flops(self, inputs: Sequence[TensorType], output: TensorType) -> Dim:
        return 0


@op
class If(ControlFlow):
    """Runs one of two graphs, each of which takes all of the node's inputs."""

    condition: Dim
    if_true: Graph = field(repr=False)
    if_false: Graph = field(repr=False)

    @property
    def bodies(self) -> tuple[Graph, ...]:
        return self.if_true, self.if_false

    def infer(self, *captured: TensorType) -> list[TensorType]:
        for body in self.bodies:
            expect([value.type for value in body.inputs] == list(captured), "a branch's inputs are mistyped")
        return list(self.results)


@op
class Loop(ControlFlow):
    """Runs `body` for `index` from 0 up to `limit`, or until the body's first output is false.

    The node and the body take the carried values, then the captured ones. The body gives a bool scalar, the next
    carried values, then values to stack. The node gives the last carried values, then the stacks. Where a carried
    value changes size, the body's input has a symbol of its own there.
    """

    index: Dim
    limit: Dim
    carried: int
    body: Graph = field(repr=False)

    @property
    def bodies(self) -> tuple[Graph, ...]:
        return (self.body,)

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        expect(len(inputs) == len(self.body.inputs), "a loop's inputs are not its body's")
        return list(self.results)
