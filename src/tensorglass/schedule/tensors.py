"""Values as a back end sees them: a layout over a buffer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from tensorglass.ir import dims
from tensorglass.ir.dims import Dim, Shape
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.layout import Layout
from tensorglass.ir.types import replace_at

Axes = Sequence[int]


class MemoryBlock:
    """Memory outside the arena, which grows when a buffer that lives in it needs more."""


@dataclass(eq=False)
class Buffer:
    nbytes: Dim
    role: Literal["temporary", "constant", "input", "output", "host", "window"] = "temporary"
    """A window has no place of its own. It passes between two parts of a chain, a band at a time."""
    data: Array | None = None
    """A constant's elements, in row-major order."""
    block: MemoryBlock | None = None
    """Set where control flow makes several buffers stand for one place. The planner places the other temporaries."""
    capacity: Shape | None = None
    """For a cache, the sizes that it has room for."""
    grows: bool = False
    """It holds what earlier iterations of a loop put in its block."""
    tail: Array | None = None
    """A constant's last elements, after `data`. Only these need be a copy when weights are padded."""
    factors: Sequence[Array] = ()
    """`data` is multiplied by these on its way into the program, so that it need not be copied before."""


class Tensor(NamedTuple):
    buffer: Buffer
    dtype: DType
    """The stored type. Kernels compute in its wide type, so float16 may be stored as float32, or the reverse."""
    layout: Layout

    @staticmethod
    def temporary(
        dtype: DType, shape: Sequence[Dim], order: Sequence[int] | None = None, block: MemoryBlock | None = None
    ) -> Tensor:
        buffer = Buffer(dims.product(shape) * dtype.itemsize, block=block)
        return Tensor(buffer, dtype, Layout.dense(tuple(shape), order))

    @staticmethod
    def constant(data: Array, order: Sequence[int] | None = None) -> Tensor:
        stored = data if order is None else data.transpose(order)
        return Tensor(Buffer(data.nbytes, "constant", stored), DType.of(data.dtype), Layout.dense(data.shape, order))

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def strides(self) -> tuple[Dim, ...]:
        return self.layout.strides

    @property
    def rank(self) -> int:
        return len(self.layout.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.layout.shape)

    @property
    def distinct_bytes(self) -> Dim:
        """About how much memory a kernel touches if it visits every element."""
        moving = (size for size, stride in zip(self.shape, self.strides, strict=True) if stride != 0)
        return dims.minimum(dims.product(moving) * self.dtype.itemsize, self.buffer.nbytes)

    def with_layout(self, layout: Layout) -> Tensor:
        return self._replace(layout=layout)

    def broadcast(self, shape: Sequence[Dim]) -> Tensor:
        return self.with_layout(self.layout.broadcast(tuple(shape)))

    def transposed(self, permutation: Sequence[int]) -> Tensor:
        return self.with_layout(self.layout.transposed(permutation))

    def only_axes(self, axes: Sequence[int]) -> Tensor:
        """A view of these axes, at position 0 along the others."""
        shape, strides, offset = self.layout
        return self.with_layout(Layout.of((shape[a] for a in axes), (strides[a] for a in axes), offset))

    def split_axis(self, axis: int, *sizes: Dim) -> Tensor:
        """Unlike other reshapes, this one never needs a copy."""
        inner = [self.strides[axis] * stride for stride in Layout.dense(sizes).strides]
        shape, strides = list(self.shape), list(self.strides)
        shape[axis : axis + 1], strides[axis : axis + 1] = sizes, inner
        return self.with_layout(Layout.of(shape, strides, self.layout.offset))

    def spread(self, axis: int, shape: Sequence[Dim]) -> Tensor:
        """A view of `shape` in which its own axes start at `axis`. It is broadcast along the others."""
        strides = [0] * axis + list(self.strides) + [0] * (len(shape) - axis - self.rank)
        return self.with_layout(Layout.of(shape, strides, self.layout.offset))

    def first_along(self, axis: int, shape: Sequence[Dim]) -> Tensor:
        """Its first slice, repeated along the axes that take the place of `axis` in `shape`."""
        strides = replace_at(self.strides, axis, *[0] * (len(shape) - self.rank + 1))
        return self.with_layout(Layout.of(shape, strides, self.layout.offset))

    def as_words(self, axis: int) -> Tensor | None:
        """Neighbouring elements along `axis` taken together as int32, if they lie that way."""
        group, (shape, strides, offset) = 4 // self.dtype.itemsize, self.layout
        if strides[axis] != 1 or any(dim % group != 0 for dim in (shape[axis], offset, *replace_at(strides, axis))):
            return None
        steps = replace_at([stride // group for stride in strides], axis, 1)
        return Tensor(
            self.buffer, DType.I32, Layout.of(replace_at(shape, axis, shape[axis] // group), steps, offset // group)
        )

    def array(self) -> Array | None:
        """The contents, if they are known now."""
        data, (shape, strides, offset) = self.buffer.data, self.layout
        if data is None or self.buffer.tail is not None or not dims.is_static((*shape, *strides, offset)):
            return None
        if self.layout == Layout.dense(data.shape):
            return data
        flat = np.ascontiguousarray(data).reshape(-1).view(f"u{data.itemsize}")
        steps = [stride * data.itemsize for stride in dims.static(strides)]
        return np.lib.stride_tricks.as_strided(flat[offset:], dims.static(shape), steps).view(data.dtype)


def joint_runs(axes: Axes, tensors: Sequence[Tensor]) -> list[list[int]]:
    """Group neighbouring axes that every tensor steps through as one. Axes of size 1 are left out."""
    shape = tensors[0].shape
    runs: list[list[int]] = []
    for axis in axes:
        if shape[axis] == 1:
            continue
        if runs and all(t.strides[runs[-1][-1]] == t.strides[axis] * shape[axis] for t in tensors):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs


def extent(tensor: Tensor, axes: Axes) -> Dim:
    return dims.product(tensor.shape[axis] for axis in axes)
