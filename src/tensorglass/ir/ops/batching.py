"""Ops that join the rows of several calls, and part them again. See `passes/batching.py`."""

from __future__ import annotations

from typing import NamedTuple

from tensorglass.ir.dims import Dim, Shape
from tensorglass.ir.ops.base import Op, op
from tensorglass.ir.types import TensorType


class Rows(NamedTuple):
    """This call has `own` rows of a batch's `total`, from `start` on."""

    own: Dim
    start: Dim
    total: Dim


@op
class Pack(Op):
    """The rows of all the calls. A call's rows are its operand's `leading` axes, taken as one."""

    leading: int
    rows: Rows

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape(with_rows(x.shape, self.leading, self.rows.total))


@op
class Unpack(Op):
    """A view of this call's rows."""

    leading: Shape
    rows: Rows

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape((*self.leading, *x.shape[len(self.leading) :]))


def with_rows(shape: Shape, leading: int, count: Dim) -> Shape:
    """The rank stays, so that an op's axes keep their numbers."""
    return *[1] * (leading - 1), count, *shape[leading:]
