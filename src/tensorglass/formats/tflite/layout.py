"""TFLite's images have their channels last, and the IR's convolutions and pools take them first.

A transpose is only a view, but no rule and no fusion reaches across one. So a convolution's result is transposed back,
and each operator that can do so looks through that transpose, works with the channels first, and transposes its own
result. The transposes in between are left with no users.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect, with_rank

ItemT = TypeVar("ItemT")


def transposed(x: Value, permutation: Sequence[int]) -> Value:
    """Undoes an earlier transpose, and moves the codes of weights, so that they stay as narrow as they are stored."""
    expect(len(permutation) == x.rank, f"expected {len(permutation)} axes, but got {x.type}")
    if x.is_constant:
        return tb.constant(x.data.transpose(permutation))
    if made := x.made_by(ops.Transpose):
        return tb.transpose(made[1][0], [made[0].permutation[axis] for axis in permutation])
    decoded = x.made_by(ops.Pointwise)
    if decoded and decoded[0].name in ("dequantize", "cast") and decoded[1][0].is_constant:
        return tb.emit(decoded[0], *(_spread(operand, permutation) for operand in decoded[1]))
    return tb.transpose(x, permutation)


def _spread(x: Value, permutation: Sequence[int]) -> Value:
    """Transposes an operand that is broadcast to the permutation's rank."""
    if x.rank == 0:
        return x
    shape = with_rank(x.shape, len(permutation))
    whole = tb.constant(x.data.reshape(dims.static(shape))) if x.is_constant else tb.reshape(x, shape)
    return transposed(whole, permutation)


def channels_first(x: Value) -> Value:
    return transposed(x, (0, x.rank - 1, *range(1, x.rank - 1)))


def channels_last(x: Value) -> Value:
    return tb.move_axis(x, 1, -1)


def as_computed(x: Value) -> Value:
    """The image with its channels first, if `x` is only a view of that. Otherwise `x`."""
    made = x.made_by(ops.Transpose)
    return made[1][0] if made and x.rank >= 4 and made[0].permutation == (0, *range(2, x.rank), 1) else x


class Layout(NamedTuple):
    """The order of axes in which an operator works."""

    order: tuple[int, ...]

    @staticmethod
    def of(*operands: Value) -> Layout:
        rank = max(x.rank for x in operands)
        has_image = any(x.rank == rank and as_computed(x) is not x for x in operands)
        return Layout((0, rank - 1, *range(1, rank - 1)) if has_image else tuple(range(rank)))

    def enter(self, x: Value) -> Value:
        return x if list(self.order) == sorted(self.order) else _spread(x, self.order)

    def leave(self, y: Value) -> Value:
        return tb.transpose(y, [self.axis(axis) for axis in range(len(self.order))])

    def axis(self, axis: int) -> int:
        return self.order.index(tb.axis_of(axis, len(self.order)))

    def arrange(self, items: Sequence[ItemT]) -> list[ItemT]:
        """One item for each axis, in this order."""
        expect(len(items) == len(self.order), f"{len(items)} values don't fit {len(self.order)} axes")
        return [items[axis] for axis in self.order]


def pointwise(function: str | Callable[..., Value], *operands: Value) -> Value:
    """A scalar function by its name, or any function that treats each element alone."""
    layout = Layout.of(*operands)
    entered = map(layout.enter, operands)
    return layout.leave(tb.apply(function, *entered) if isinstance(function, str) else function(*entered))
