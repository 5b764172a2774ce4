"""Undoes the copying of keys and values to each of the query heads that share them."""

from __future__ import annotations

from tensorglass.ir import build as tb
from tensorglass.ir import ops
from tensorglass.ir.graph import Node, Value
from tensorglass.ir.layout import Layout
from tensorglass.ir.types import with_rank
from tensorglass.passes.rule import Outcome, rule


@rule(ops.Attention)
def share_heads(node: Node, op: ops.Attention, q: Value, keys: Value, v: Value, *extras: Value) -> Outcome:
    """PyTorch spells it as expand and reshape, which would copy the whole cache at every step."""
    if not q.rank == keys.rank == v.rank == 4 or not q.shape[1] == keys.shape[1] == v.shape[1]:
        return None
    shared_keys, shared_values = _before_repeating(keys, (0, 1, 3, 2)), _before_repeating(v, (0, 1, 2, 3))
    if not shared_keys or not shared_values or shared_keys.shape[1] != shared_values.shape[1]:
        return None
    heads, groups = q.shape[1], shared_keys.shape[1]

    def grouped(x: Value) -> Value:
        batch, own, *rest = with_rank(x.shape, 4)
        return tb.emit(ops.Reshape((batch, *((1, 1) if own == 1 else (groups, heads // groups)), *rest)), x)

    result = tb.emit(op, grouped(q), tb.swap_last_axes(shared_keys), shared_values, *map(grouped, extras))
    return tb.emit(ops.Reshape(node.output.shape), result)


def _before_repeating(x: Value, order: tuple[int, ...]) -> Value | None:
    """[batch, groups, 1, length, size], if `x` is that with each group repeated, and its axes in this order."""
    views: list[ops.View] = []
    while (made := x.made_by(ops.View)) and isinstance(made[0], ops.Reshape | ops.Transpose):
        views.insert(0, made[0])
        (x,) = made[1]
    stretched = x.made_by(ops.Broadcast)
    if not stretched or x.rank != 5 or stretched[1][0].shape != (*x.shape[:2], 1, *x.shape[3:]):
        return None
    batch, groups, repeats, length, size = x.shape
    layout: Layout | None = Layout.dense(x.shape)
    for view in views:
        layout = layout and layout.viewed(view)
    is_repeat = isinstance(groups, int) and layout == Layout.dense((batch, groups * repeats, length, size)).transposed(
        order
    )
    return stretched[1][0] if is_repeat else None
