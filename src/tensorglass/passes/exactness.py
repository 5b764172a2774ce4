"""Where a matmul's last bit matters, so that no faster way of computing it may round differently.

A count of valid pixels is exact when it is summed directly, and a model may rely on that by comparing it with zero.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from tensorglass.ir import ops
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Node, Value
from tensorglass.ir.scalar import Region

_GRID = 256
_SAMPLE = 16
_JUMPS = frozenset({"equal", "less", "less_equal", "sign", "floor", "ceil", "round", "quantize", "mod", "fmod"})
_STEEP_AT_ZERO = {"div": 1, "sqrt": 0, "log": 0, "pow": 0}
"""Functions that are steep where one operand is near zero, with the position of that operand."""
_ROUNDED_ANYWAY = ops.Norm | ops.Softmax | ops.Attention | ops.WeightOnlyMatMul


def are_coarse(weights: Array) -> bool:
    """Whether all are whole numbers or short binary fractions, whose sums don't round. Trained weights never are."""
    with np.errstate(all="ignore"):
        return all((part.astype(np.float64) * _GRID % 1 == 0).all() for part in (weights.flat[:_SAMPLE], weights))


def rounds_anyway(matmul: Node) -> bool:
    """Whether its weights are ordinary trained ones, so that its result is inexact in any order of summing."""
    return any(value.is_constant and not are_coarse(value.data) for value in matmul.inputs[:2])


def decides_something(node: Node) -> bool:
    """Whether its result reaches a comparison, a sign, a rounding or a divisor before another layer rounds it."""
    if isinstance(node.op, ops.Fused) and _is_sensitive(node.op.epilogue, {0}):
        return True
    pending, seen, home = [node.output], {node.output}, node.output.graph
    while pending:
        value = pending.pop()
        for user in value.uses:
            # A body does not know who reads its results.
            if isinstance(user.op, ops.Return) and value.graph is home and home and not home.output_names:
                return True
            for reached in _reached(value, user):
                if reached is None:
                    return True
                if reached not in seen:
                    seen.add(reached)
                    pending.append(reached)
    return False


def _reached(value: Value, user: Node) -> Iterator[Value | None]:
    """The values that take on an error in `value`, and None if it can change a decision."""
    op, positions = user.op, {i for i, operand in enumerate(user.inputs) if operand is value}
    fused = op if isinstance(op, ops.Fused) else None
    anchor, count = (fused.anchor, len(fused.split(user.inputs)[0])) if fused else (op, len(user.inputs))
    operands, extras = {i for i in positions if i < count}, {i - count + 1 for i in positions if i >= count}
    first = op.region if isinstance(op, ops.Pointwise) else fused and fused.prologue
    is_matmul = isinstance(anchor, ops.Conv | ops.ConvTranspose | ops.MatMul)
    if operands and not (isinstance(anchor, _ROUNDED_ANYWAY) or (is_matmul and rounds_anyway(user))):
        extras.add(0)
    jumps = (first and _is_sensitive(first, operands)) or (fused and _is_sensitive(fused.epilogue, extras))
    if jumps or isinstance(anchor, ops.TopIndices | ops.Host):
        yield None
    elif extras:
        carried = range(op.carried if isinstance(op, ops.Loop) else 0)
        yield from (body.inputs[i] for body in op.bodies for i in (*carried, *positions))
        yield from user.outputs


def _is_sensitive(region: Region, inputs: set[int]) -> bool:
    """Whether a tiny change in these inputs can change the result greatly."""
    changed = set(inputs)
    for position, step in enumerate(region.steps):
        if changed.isdisjoint(step.args) or _is_kink(region, position):
            continue
        changed.add(position)
        if step.function in _JUMPS or not step.dtype.is_float:
            return True
        if step.function in _STEEP_AT_ZERO:
            operand = step.args[_STEEP_AT_ZERO[step.function]]
            if operand in changed and _lower_bounds(region)[operand] < 1:
                return True
    return False


def _lower_bounds(region: Region) -> list[float]:
    """One for each step. They show that a divisor such as `1 + exp(-x)` keeps away from zero."""
    bounds: list[float] = []
    for step in region.steps:
        known = [bounds[argument] for argument in step.args]
        if step.function == "constant":
            bounds.append(step.number)
        elif step.function == "add":
            bounds.append(sum(known))
        elif step.function == "mul" and min(known) >= 0:
            bounds.append(math.prod(known))
        else:
            bounds.append(0 if step.function in ("exp", "abs") else -math.inf)
    return bounds


def _is_kink(region: Region, position: int) -> bool:
    """Whether the step is `x < 0`, and only chooses between values that are zero where x is, as in a leaky ReLU."""
    steps, test = region.steps, region.steps[position]
    if test.function not in ("less", "less_equal"):
        return False
    vanishing = {a for a in test.args if steps[a].function != "constant" or steps[a].number != 0}
    if len(vanishing) != 1:
        return False
    for later, step in enumerate(steps):
        if step.function in ("mul", "neg", "expm1") and not vanishing.isdisjoint(step.args):
            vanishing.add(later)
    users = [step for step in steps if position in step.args]
    return bool(users) and all(user.function == "select" and vanishing.issuperset(user.args[1:]) for user in users)
