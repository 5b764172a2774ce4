"""Layout is strides: where each element of a tensor lies, and how views change that."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Dim, Shape
from tensorglass.ir.types import with_rank

AxisOrder = tuple[int, ...]
"""Axes from the outermost in memory to the innermost."""


class Layout(NamedTuple):
    """Element (i, j, ...) lies at `offset + i*strides[0] + j*strides[1] + ...`. An axis of size 1 has stride 0."""

    shape: Shape
    strides: tuple[Dim, ...]
    offset: Dim = 0

    @staticmethod
    def of(shape: Iterable[Dim], strides: Iterable[Dim], offset: Dim = 0) -> Layout:
        sizes = tuple(shape)
        return Layout(sizes, tuple(0 if n == 1 else stride for n, stride in zip(sizes, strides, strict=True)), offset)

    @staticmethod
    def dense(shape: Shape, order: Sequence[int] | None = None) -> Layout:
        """Row-major unless an order is given."""
        strides: list[Dim] = [0] * len(shape)
        step: Dim = 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = step
            step = step * shape[axis]
        return Layout.of(shape, strides)

    @property
    def is_row_major(self) -> bool:
        return self.strides == Layout.dense(self.shape).strides

    @property
    def is_broadcast(self) -> bool:
        return any(stride == 0 and size != 1 for size, stride in zip(self.shape, self.strides, strict=True))

    @property
    def order(self) -> AxisOrder:
        """Axes that don't move through memory keep their places."""
        moving = [axis for axis, stride in enumerate(self.strides) if stride != 0]
        by_stride = iter(sorted(moving, key=lambda axis: -abs(dims.estimate(self.strides[axis]))))
        return tuple(next(by_stride) if axis in moving else axis for axis in range(len(self.shape)))

    def transposed(self, permutation: Sequence[int]) -> Layout:
        return Layout.of((self.shape[a] for a in permutation), (self.strides[a] for a in permutation), self.offset)

    def sliced(self, starts: Sequence[Dim], sizes: Shape, steps: Sequence[int] | None = None) -> Layout:
        offset = self.offset + sum(start * stride for start, stride in zip(starts, self.strides, strict=True))
        strides = [stride * step for stride, step in zip(self.strides, steps or [1] * len(sizes), strict=True)]
        return Layout.of(sizes, strides, offset)

    def broadcast(self, shape: Shape) -> Layout:
        strides = (0,) * (len(shape) - len(self.shape)) + self.strides
        triples = zip(with_rank(self.shape, len(shape)), shape, strides, strict=True)
        stretched = (step if old == new else dims.select(dims.equal(old, 1), 0, step) for old, new, step in triples)
        return Layout.of(shape, stretched, self.offset)

    def reshaped(self, shape: Shape) -> Layout | None:
        """None if strides can't say it."""
        strides: list[Dim] = []
        for old, new in reshape_groups(self.shape, shape):
            _, (runs,) = coalesce([self.shape[a] for a in old], [[self.strides[a] for a in old]])
            if len(runs) > 1:
                return None
            step = runs[0] if runs else 0
            strides += [step * stride for stride in Layout.dense(tuple(shape[a] for a in new)).strides]
        return Layout.of(shape, strides, self.offset)

    def viewed(self, view: ops.View) -> Layout | None:
        match view:
            case ops.Transpose():
                return self.transposed(view.permutation)
            case ops.Slice():
                return self.sliced(view.starts, view.sizes, view.steps)
            case ops.Broadcast():
                return self.broadcast(view.shape)
        assert isinstance(view, ops.Reshape)
        return self.reshaped(view.shape)

    def __repr__(self) -> str:
        return "{" + ",".join(map(str, self.strides)) + "}" + (f"+{self.offset}" if self.offset != 0 else "")


def coalesce(shape: Sequence[Dim], strides: Sequence[Sequence[Dim]]) -> tuple[list[Dim], list[list[Dim]]]:
    """Drop axes of size 1, and merge neighbours that every operand steps through as one."""
    sizes: list[Dim] = []
    merged: list[list[Dim]] = [[] for _ in strides]
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        if sizes and all(done[-1] == own[axis] * size for done, own in zip(merged, strides, strict=True)):
            size = size * sizes.pop()
            for done in merged:
                done.pop()
        sizes.append(size)
        for done, own in zip(merged, strides, strict=True):
            done.append(own[axis])
    return sizes, merged


def reshape_groups(old: Shape, new: Shape) -> list[tuple[range, range]]:
    """The finest split of a reshape into runs of old axes and runs of new axes that hold the same elements."""
    if 0 in old or 0 in new:
        return [(range(len(old)), range(len(new)))]
    ends = {dims.product(new[:j]): j for j in range(len(new) + 1)}
    cuts = {ends[size]: i for i in range(len(old) + 1) if (size := dims.product(old[:i])) in ends}
    cuts[len(new)] = len(old)
    pairs = sorted({(0, 0), *((i, j) for j, i in cuts.items())})
    return [(range(i, k), range(j, m)) for (i, j), (k, m) in itertools.pairwise(pairs)]


def pointwise_order(shape: Shape, operands: Sequence[Layout]) -> AxisOrder:
    """The axis order of the operands that are not broadcast, or else of the one that is broadcast least."""
    stretched = [operand.broadcast(shape) for operand in operands]
    if not stretched:
        return tuple(range(len(shape)))
    return max(stretched, key=lambda layout: sum(stride != 0 for stride in layout.strides)).order


def channels_last(rank: int) -> AxisOrder:
    return (0, *range(2, rank), 1)


def gathered_order(order: AxisOrder, axis: int, rank: int) -> AxisOrder:
    """`order`, with `rank` axes in the place of `axis`."""
    added = range(axis, axis + rank)
    return tuple(new for old in order for new in (added if old == axis else [old if old < axis else old + rank - 1]))
