"""Reductions that take more than one op. Reduced axes stay, with size 1."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Literal

from tensorglass.formats.composite.operands import is_infinite, widen
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value


def log_sum_exp(x: Value, axes: Sequence[int]) -> Value:
    peak = tb.reduce("max", x, axes)
    shift = tb.where(is_infinite(peak), 0, peak)
    return tb.log(tb.reduce("sum", tb.exp(x - shift), axes)) + shift


def moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    """The mean, and the variance of the population."""
    mean = tb.reduce("mean", x, axes)
    centered = x - mean
    return mean, tb.reduce("mean", centered * centered, axes)


def l2_norm(x: Value, axes: Sequence[int]) -> Value:
    return tb.sqrt(tb.reduce("sum", x * x, axes))


def l1_norm(x: Value, axes: Sequence[int]) -> Value:
    return tb.reduce("sum", tb.absolute(x), axes)


REDUCTIONS: dict[str, Callable[[Value, Sequence[int]], Value]] = {
    **{kind: functools.partial(tb.reduce, kind) for kind in ("sum", "mean", "prod", "max", "min")},
    "l1_norm": l1_norm,
    "l2_norm": lambda x, axes: l2_norm(widen(x), axes),
    "log_sum": lambda x, axes: tb.log(tb.reduce("sum", widen(x), axes)),
    "log_sum_exp": lambda x, axes: log_sum_exp(widen(x), axes),
    "sum_square": lambda x, axes: tb.reduce("sum", x * x, axes),
}
"""A result may have a wider type than its operand."""


def best_index(x: Value, axis: int, largest: bool, last: bool = False) -> Value:
    """Where the largest or smallest element is. `last` gives a tie to the higher index."""
    index = tb.top_indices(tb.flip(x, axis) if last else x, axis, 1, largest)
    return tb.scalar(x.shape[axis] - 1, DType.I64) - index if last else index


def cumulative(function: Literal["add", "mul"], x: Value, axis: int, exclusive: bool, reverse: bool) -> Value:
    """With `exclusive`, an element is left out of its own sum or product."""
    x = tb.flip(x, axis) if reverse else x
    if exclusive:
        x = tb.narrow(tb.pad_axis(x, axis, 1, 0, fill=int(function == "mul")), axis, 0, x.shape[axis])
    y = tb.cumulative(function, x, axis)
    return tb.flip(y, axis) if reverse else y
