"""Reshaping to a shape that is itself a tensor."""

from __future__ import annotations

from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.graph import Value
from tensorglass.ir.types import replace_at


def reshape_as(x: Value, shape: Value, zero_copies: bool = False) -> Value:
    """One size may be -1, even if that shows only at run time. With `zero_copies`, a 0 keeps the size of its axis."""
    given = tuple(tb.dims_of(shape))
    message = "can't reshape {} to {}"
    target: list[Dim] = []
    open_axes: dict[int, Dim] = {}
    """For each axis whose size may be -1, the condition on which it is."""
    for axis, size in enumerate(given):
        if dims.symbols(size) and all(symbol.low >= 0 for symbol in dims.symbols(size)):
            # A size computed from other sizes is taken literally. The rule for 0 would hide which sizes are equal.
            tb.require(dims.at_most(0, size), message, x.shape, given)
            target.append(size)
            continue
        tb.require(dims.both(dims.at_most(-1, size), dims.at_most(size, dims.MAX_SIZE)), message, x.shape, given)
        if (is_open := dims.equal(size, -1)) != 0:
            open_axes[axis] = is_open
        if zero_copies:
            tb.require(dims.either(int(axis < x.rank), 1 - dims.equal(size, 0)), message, x.shape, given)
            size = dims.select(dims.equal(size, 0), x.shape[axis], size) if axis < x.rank else size
        target.append(tb.as_size(dims.select(is_open, 1, size)))
    tb.require(dims.at_most(sum(open_axes.values()), 1), "the shape {} has more than one -1", given)
    if -1 in given:
        return tb.reshape(x, replace_at(target, given.index(-1), -1))
    rest = x.size // dims.product(target) if 0 not in target else 0
    for axis, is_open in open_axes.items():
        target[axis] = tb.as_size(dims.select(is_open, rest, target[axis]))
    return tb.reshape(x, target)
