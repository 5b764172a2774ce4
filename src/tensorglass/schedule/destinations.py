"""Destination passing: decides where a value is written, by looking ahead at what uses it.

A producer writes straight into its slot of a concat, into the middle of a padded image, into the caller's output, or
in the axis order that makes a later reshape free.
"""

from __future__ import annotations

from collections.abc import Callable

from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Atom, Dim, Shape
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Node, Value
from tensorglass.ir.layout import AxisOrder, Layout
from tensorglass.ir.types import inverse_permutation, replace_at
from tensorglass.schedule.tensors import Buffer, Tensor

_LOOKAHEAD = 12


class Destinations:
    def __init__(self, storage_type: Callable[[Value], DType]) -> None:
        self._storage_type = storage_type
        self.bound: set[Atom] = set()
        """The symbols that have values at this point of the schedule."""
        self.required: dict[Value, Tensor] = {}
        """Where some results must end up. One that is not written there is copied there."""
        self._chosen: dict[Value, Tensor] = {}
        self._overwritten: set[Buffer] = set()
        """The buffers that a scatter updates in place. A value that is written to one must have no other reader."""

    def is_sized(self, *sizes: Dim) -> bool:
        """Whether these sizes are known at this point of the schedule."""
        return dims.symbols(*sizes) <= self.bound

    def place(self, value: Value, order: AxisOrder, depth: int = _LOOKAHEAD) -> Tensor:
        """Where to write `value`. Its producer can write any axis order, and `order` is its fastest."""
        if value not in self._chosen:
            wanted = self._from_uses(value, order, depth)
            self._chosen[value] = wanted or Tensor.temporary(self._storage_type(value), value.shape, order)
        return self._chosen[value]

    def _place_ahead(self, value: Value, order: AxisOrder, depth: int) -> Tensor | None:
        return self.place(value, order, depth - 1) if depth and self.is_sized(*value.shape) else self._chosen.get(value)

    def _from_uses(self, value: Value, order: AxisOrder, depth: int) -> Tensor | None:
        if (home := self.required.get(value)) and self.is_sized(home.buffer.nbytes, home.layout.offset):
            return home if _suits(home, order) else None
        for user in value.uses:
            tensor = self._from_use(value, user, order, depth)
            if tensor and isinstance(user.op, ops.Scatter):
                self._overwritten.add(tensor.buffer)
            if tensor and _suits(tensor, order) and (value.sole_use or tensor.buffer not in self._overwritten):
                return tensor
        return None

    def _from_use(self, value: Value, user: Node, order: AxisOrder, depth: int) -> Tensor | None:
        op = user.op
        if isinstance(op, ops.Concat | ops.Pad | ops.Scatter):
            position = user.inputs.index(value)
            if not _can_fill_slot(value, user, position):
                return None
            whole = self.is_sized(*slot_starts(user, position)) and self._place_ahead(user.output, order, depth)
            return slot(whole, user, position) if whole else None
        if isinstance(op, ops.Pack):
            packed = self._place_ahead(user.output, order, depth)
            return own_rows(packed, value.shape[: op.leading], op.rows) if packed else None
        if value.sole_use is None:
            return None
        if isinstance(op, ops.Transpose):
            inverse = inverse_permutation(op.permutation)
            viewed = self._place_ahead(user.output, tuple(inverse[axis] for axis in order), depth)
            return viewed.transposed(inverse) if viewed else None
        if isinstance(op, ops.Reshape) and op.shape != () and dims.product(op.shape) == value.size:
            natural = Layout.dense(value.shape, order).reshaped(op.shape)
            viewed = self._place_ahead(user.output, natural.order if natural else tuple(range(len(op.shape))), depth)
            layout = viewed and viewed.layout.reshaped(value.shape)
            return viewed.with_layout(layout) if viewed and layout else None
        return None


def _can_fill_slot(value: Value, user: Node, position: int) -> bool:
    """Other users must be able to read the slot as it lies, and must never see it overwritten."""
    if isinstance(user.op, ops.Scatter):
        return value.sole_use is not None and value not in user.inputs[1:]
    is_reshaped = any(isinstance(other.op, ops.Reshape) for other in value.uses)
    return not is_reshaped and (position == 0 or isinstance(user.op, ops.Concat))


def slot_starts(node: Node, position: int) -> tuple[Dim, ...]:
    origin = (0,) * node.output.rank
    match node.op:
        case ops.Concat(axis=axis):
            return replace_at(origin, axis, sum(part.shape[axis] for part in node.inputs[:position]))
        case ops.Pad(before=before):
            return before
    return origin


def slot(whole: Tensor, node: Node, position: int) -> Tensor:
    """The part of a concat's, a pad's or a scatter's result that one of its inputs fills."""
    return whole.with_layout(whole.layout.sliced(slot_starts(node, position), node.inputs[position].shape))


def own_rows(packed: Tensor, leading: Shape, rows: ops.Rows) -> Tensor:
    """One call's part of a tensor that holds the rows of a whole batch."""
    layout = packed.only_axes(range(len(leading) - 1, packed.rank)).layout
    own = layout.sliced(replace_at((0,) * len(layout.shape), 0, rows.start), (rows.own, *layout.shape[1:]))
    return packed.with_layout(own).split_axis(0, *leading)


def _suits(tensor: Tensor, order: AxisOrder) -> bool:
    """Whether the producer's vectors would be contiguous. For a tiny tensor, saving a copy matters more."""
    moving = [axis for axis in order if tensor.shape[axis] != 1]
    return not moving or tensor.strides[moving[-1]] == 1 or (isinstance(tensor.size, int) and tensor.size <= 64)
