"""Identities of scalar arithmetic. Each holds for NaN, infinity and both zeros."""

from __future__ import annotations

import math

import numpy as np

from tensorglass.ir import build as tb
from tensorglass.ir import ops
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Node, Value
from tensorglass.passes.patterns import call, constant, scalar, var
from tensorglass.passes.rule import Outcome, as_result, rewrite, rule

x, y, c = var("x"), var("y"), constant("c")


def _is_all(c: Value, number: float) -> bool:
    data = c.data.astype(c.dtype.wide.numpy, copy=False)
    same_sign = not c.dtype.is_float or (np.signbit(data) == (math.copysign(1, number) < 0)).all()
    return bool(data.size and data.flat[0] == number and (data == number).all() and same_sign)


@rewrite(call("mul", x, c) | call("mul", c, x) | call("div", x, c) | call("pow", x, c))
def drop_unit(node: Node, x: Value, c: Value) -> Outcome:
    return as_result(node, x) if _is_all(c, 1) else None


@rewrite(x + c)
def drop_zero(node: Node, x: Value, c: Value) -> Outcome:
    """Adding +0.0 is no identity: it turns -0.0 into +0.0."""
    return as_result(node, x) if _is_all(c, -0.0) else None


@rewrite(x - c)
def subtract_by_adding(node: Node, x: Value, c: Value) -> Outcome:
    return x + -c if c.dtype is not DType.F8E8M0 else None  # that type has no sign


@rewrite(call("div", x, scalar("c")))
def divide_by_multiplying(node: Node, x: Value, c: Value) -> Outcome:
    """Only by a power of two. Any other reciprocal rounds, and a later floor or comparison could tell."""
    fraction, exponent = math.frexp(c.scalar or 0)
    has_reciprocal = c.dtype.is_float and c.dtype.bits >= 16 and abs(fraction) == 0.5 and abs(exponent) < 14
    return x * (1 / c) if has_reciprocal else None


@rewrite(call("pow", x, scalar("c")))
def expand_power(node: Node, x: Value, c: Value) -> Outcome:
    if c.scalar == -1 and x.dtype.is_float:
        return as_result(node, 1 / x)
    if c.scalar not in (2, 3, 4):
        return None
    square = x * x
    return as_result(node, square if c.scalar == 2 else square * (x if c.scalar == 3 else square))


@rewrite(call("neg", call("neg", x)) | call("not", call("not", x)))
def cancel_negations(node: Node, x: Value) -> Outcome:
    return x


@rewrite(call("select", c, x, y))
def decide_select(node: Node, c: Value, x: Value, y: Value) -> Outcome:
    return as_result(node, x if c.data.all() else y) if c.data.all() or not c.data.any() else None


@rewrite(call("cast", call("cast", x).named("y")))
def skip_lossless_cast(node: Node, x: Value, y: Value) -> Outcome:
    # A narrow float may be held wide, so going out and back must still round.
    rounds = x.dtype is node.output.dtype and x.dtype.wide is not x.dtype
    return tb.cast(x, node.output.dtype) if _holds_all_of(y.dtype, x.dtype) and not rounds else None


def _holds_all_of(outer: DType, inner: DType) -> bool:
    if outer.is_float or inner.is_float:
        return inner.is_float and outer in (DType.F32, DType.F64) and outer.bits >= inner.bits
    return outer.finite_range[0] <= inner.finite_range[0] and outer.finite_range[1] >= inner.finite_range[1]


@rule(ops.Pointwise)
def broadcast_last(node: Node, op: ops.Pointwise, *inputs: Value) -> Outcome:
    """Compute on the small operands, and stretch the result, which costs nothing."""
    smaller = [unstretched(value) for value in inputs]
    return None if smaller == list(inputs) else as_result(node, tb.emit(op, *smaller))


def unstretched(value: Value) -> Value:
    """The operand of a broadcast that ops can do implicitly, or else `value` itself."""
    made = value.made_by(ops.Broadcast)
    if made and all(old in (1, new) for old, new in zip(made[1][0].shape[::-1], value.shape[::-1], strict=False)):
        return made[1][0]
    return value


RULES = (
    drop_unit,
    drop_zero,
    subtract_by_adding,
    divide_by_multiplying,
    expand_power,
    cancel_negations,
    decide_select,
    skip_lossless_cast,
    broadcast_last,
)
