"""The type of a value: its elements and its shape. Where they lie in memory is the back end's choice."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tensorglass.errors import ShapeError
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim, Shape
from tensorglass.ir.dtypes import DType


class TensorType(NamedTuple):
    dtype: DType
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.shape)

    @property
    def nbytes(self) -> Dim:
        return self.size * self.dtype.itemsize

    def with_shape(self, shape: Sequence[Dim]) -> TensorType:
        return TensorType(self.dtype, tuple(shape))

    def __repr__(self) -> str:
        return f"{self.dtype}{dims.format_shape(self.shape)}"


def replace_at(shape: Sequence[Dim], axis: int, *sizes: Dim) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def with_rank(shape: Sequence[Dim], rank: int) -> Shape:
    """Leading ones added, as broadcasting adds them."""
    return (1,) * (rank - len(shape)) + tuple(shape)


def common_shape(*shapes: Shape) -> Shape:
    """Broadcasting as ops do it implicitly: only a static 1 stretches. `build.broadcast_together` does the rest."""
    rank = max(map(len, shapes), default=0)
    result: list[Dim] = []
    for column in zip(*(with_rank(shape, rank) for shape in shapes), strict=True):
        sizes = set(column) - {1}
        if len(sizes) > 1:
            raise ShapeError(f"can't broadcast {' with '.join(map(dims.format_shape, shapes))}")
        result.append(sizes.pop() if sizes else 1)
    return tuple(result)


def inverse_permutation(permutation: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


def expect(condition: bool, message: str) -> None:
    """For type rules."""
    if not condition:
        raise ShapeError(message)
