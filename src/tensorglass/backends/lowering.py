"""The lowerings that are the same on every processor. Each is made from the function that writes its kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorglass.ir import ops
from tensorglass.ir.ops.base import OpT
from tensorglass.ir.types import common_shape
from tensorglass.schedule.backend import Kernel, TargetT
from tensorglass.schedule.formulas import Formula, Sink
from tensorglass.schedule.sites import Lowering, Site
from tensorglass.schedule.tensors import Tensor


def pointwise(write: Callable[[TargetT, Formula, Tensor], Kernel]) -> Lowering[TargetT]:
    def lower(site: Site[TargetT], op: ops.Pointwise) -> None:
        if not site.pass_on_widening():
            out = site.result(site.order(site.node.output.shape))
            formula = site.scheduler.formula(op.region, site.operands, out.shape, out.layout.order)
            site.launch(write(site.target, formula, out))

    return lower


def reduction(write: Callable[[TargetT, OpT, Formula, Sink], Kernel]) -> Lowering[TargetT]:
    """For an op that may have both a prologue and an epilogue."""

    def lower(site: Site[TargetT], op: OpT) -> None:
        shape = common_shape(*(value.shape for value in site.operands))
        order = site.order(shape)
        site.launch(write(site.target, op, site.source(shape, order), site.sink(order)))

    return lower


def direct(write: Callable[..., Kernel], keeps_order: bool = False) -> Lowering[Any]:
    """For a kernel of the target, the op, its operands as they lie, and its result.

    The result is row-major, or with `keeps_order` has the axis order of the first operand.
    """

    def lower(site: Site[Any], op: ops.Op) -> None:
        operands = site.tensors
        site.launch(write(site.target, op, *operands, site.result(operands[0].layout.order if keeps_order else None)))

    return lower
