"""Inlines scalar functions wherever their data is already in registers."""

from __future__ import annotations

from collections.abc import Sequence

from tensorglass.ir import build as tb
from tensorglass.ir import ops
from tensorglass.ir.graph import Node, Value
from tensorglass.ir.scalar import Region, RegionBuilder
from tensorglass.passes.rule import Declined, Outcome, rule

ANCHORS = (ops.MatMul, ops.WeightOnlyMatMul, ops.Conv, ops.Pool, ops.Attention, ops.Reduce, ops.Softmax, ops.Norm)
"""The ops that take an epilogue."""
_REDUCTIONS = (ops.Reduce, ops.Softmax, ops.Norm, ops.Pool)
"""The ops that take a prologue."""

_MAX_STEPS = 64
_MAX_OPERANDS = 10
_CHEAP = 3
"""A region of at most this cost is cheaper to compute again than to store and load."""


def can_absorb(value: Value) -> bool:
    """Whether a scalar function of `value` could become part of its producer."""
    node = value.producer
    return bool(node and value.sole_use and isinstance(node.op, (ops.Pointwise, ops.Fused, *ANCHORS)))


def compose(
    outer: Region, operands: Sequence[Value], first: Value | None = None, inline: Value | None = None
) -> tuple[Region, list[Value]]:
    """`outer` with scalar constants and the producer of `inline` inside it, and its operands, `first` leading."""
    inner = inline.made_by(ops.Pointwise) if inline else None
    flat = [v for operand in operands for v in (inner[1] if inner and operand is inline else [operand])]
    leaves = list(dict.fromkeys([*([first] if first else []), *(v for v in flat if v.scalar is None)]))
    builder = RegionBuilder([leaf.dtype for leaf in leaves])

    def position(value: Value) -> int:
        if inner and value is inline:
            return builder.inline(inner[0].region, [position(v) for v in inner[1]])
        return leaves.index(value) if value in leaves else builder.constant(value.dtype, value.data)

    return builder.finish(builder.inline(outer, [position(value) for value in operands])), leaves


def _pointwise(node: Node, region: Region, operands: Sequence[Value]) -> Value:
    """A scalar that was inlined may have had a high rank."""
    result = tb.emit(ops.Pointwise(region), *operands)
    return result if result.shape == node.output.shape else tb.emit(ops.Reshape(node.output.shape), result)


def _too_large(region: Region) -> Declined | None:
    too_large = len(region.steps) > _MAX_STEPS or len(region.inputs) > _MAX_OPERANDS
    return Declined("the fused region would not fit in registers") if too_large else None


def _only_dequantizes(region: Region) -> bool:
    """Such a region is repeated in each of its users, since the codes are cheaper to read than its result."""
    return [step.function for step in region.steps if step.args] == ["dequantize"]


@rule(ops.Pointwise)
def fuse_pointwise(node: Node, op: ops.Pointwise, *inputs: Value) -> Outcome:
    declined = None
    for value in inputs:
        if not (made := value.made_by(ops.Pointwise)):
            continue
        if value.sole_use is None and not _only_dequantizes(made[0].region):
            declined = Declined("the operand is also used elsewhere")
        elif value.size != node.output.size and (made[0].region.cost > _CHEAP or len(made[1]) > 1):
            declined = Declined("the operand is broadcast, so it would be computed many times")
        else:
            region, operands = compose(op.region, inputs, inline=value)
            if not (declined := _too_large(region)):
                return _pointwise(node, region, operands)
    if any(value.scalar is not None for value in inputs):
        return _pointwise(node, *compose(op.region, inputs))
    return declined


@rule(ops.Pointwise)
def fuse_epilogue(node: Node, op: ops.Pointwise, *inputs: Value) -> Outcome:
    declined = None
    for value in inputs:
        anchor = value.producer
        if anchor is None or not isinstance(anchor.op, ANCHORS):
            continue
        if value.sole_use is None:
            declined = Declined("the result is also used elsewhere")
        elif value.shape != node.output.shape:
            declined = declined or Declined("the epilogue would widen the result")
        else:
            region, operands = compose(op.region, inputs, first=value)
            return tb.emit(ops.Fused(anchor.op, region), *anchor.inputs, *operands[1:])
    return declined


@rule(*_REDUCTIONS, ops.Fused)
def fuse_prologue(node: Node, op: ops.Op, x: Value, *extras: Value) -> Outcome:
    fused = op if isinstance(op, ops.Fused) else ops.Fused(op, Region.identity(node.output.dtype))
    made = x.made_by(ops.Pointwise)
    if not made or fused.prologue or not isinstance(fused.anchor, _REDUCTIONS):
        return None
    if (x.sole_use is None and not _only_dequantizes(made[0].region)) or x in extras:
        return Declined("the operand is also used elsewhere")
    if made[0].region.cost > _CHEAP and not isinstance(fused.anchor, ops.Reduce):
        return Declined("the operand is read several times, and is costly")
    return tb.emit(ops.Fused(fused.anchor, fused.epilogue, made[0].region), *made[1], *extras)
