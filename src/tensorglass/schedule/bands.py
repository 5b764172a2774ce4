"""How a kernel's tiles move through its tensors, which is what it takes to interleave it with its neighbours."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.layout import coalesce
from tensorglass.schedule.tensors import Axes, Tensor


class Reach(NamedTuple):
    """Band `i` touches no more of a tensor than the `span` bytes from `i * advance - before`."""

    advance: int
    span: int
    before: int = 0
    image: tuple[int, int] | None = None
    """The bands and the bytes of one image, if each starts afresh. No band then leaves its own image."""

    def most_bytes(self, bands: int) -> int:
        """That so many neighbouring bands can touch."""
        count, nbytes = self.image or (1, self.advance)
        return (bands - 1) * self.advance + self.span + -(-bands // count) * max(nbytes - count * self.advance, 0)

    @staticmethod
    def of_rows(tensor: Tensor, axes: Axes, rows: Dim) -> Reach | None:
        """For bands of so many rows along `axes`. None unless whole rows follow one another in memory."""
        _, (strides,) = coalesce([tensor.shape[a] for a in axes], [[tensor.strides[a] for a in axes]])
        within = [(size, tensor.strides[a]) for a, size in enumerate(tensor.shape) if a not in axes]
        if len(strides) != 1 or not dims.is_static((rows, *strides, *(dim for pair in within for dim in pair))):
            return None
        (pitch, rows), others = dims.static((*strides, rows)), [dims.static(pair) for pair in within]
        if any(stride < 0 for _, stride in others) or sum((size - 1) * stride for size, stride in others) >= pitch:
            return None
        nbytes = rows * pitch * tensor.dtype.itemsize
        return Reach(nbytes, nbytes)


class Bands(NamedTuple):
    """A kernel's tiles, in order, form a `number` of equal groups. Each group is a band of its result's rows."""

    number: Dim
    reaches: Mapping[int, Reach]
    """By a tensor's position among the kernel's arguments. No other argument is in the same buffer."""
    cycles: Dim
    """About how long one thread takes for all of them."""
    scratch_bytes: int
