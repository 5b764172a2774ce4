"""Chooses the tile of a matmul: the largest that still gives every multiprocessor some work."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tensorglass.backends.gpu.kernel import block_for
from tensorglass.backends.gpu.target import GpuTarget, Precision
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.runtime.gpu.code import VECTOR_BYTES
from tensorglass.schedule.tensors import Tensor

LEAST_SIDE = 16
"""`tl.dot` takes nothing smaller."""


class MatmulTile(NamedTuple):
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int
    """How many steps along the depth are in flight."""

    def programs(self, batch: Dim, rows: Dim, columns: Dim) -> Dim:
        return batch * dims.ceildiv(rows, self.rows) * dims.ceildiv(columns, self.columns)


class TileChoice(NamedTuple):
    """The two tiles are alike unless sizes are symbolic."""

    is_large: Dim
    large: MatmulTile
    small: MatmulTile


_SIXTEEN_BIT = (
    MatmulTile(128, 128, 64, 8, 3),
    MatmulTile(128, 64, 64, 4, 3),
    MatmulTile(64, 64, 64, 4, 4),
    MatmulTile(64, 32, 64, 4, 5),
    MatmulTile(32, 32, 128, 4, 4),
)
_FLOAT32 = (
    MatmulTile(128, 64, 32, 8, 3),
    MatmulTile(64, 64, 32, 4, 3),
    MatmulTile(64, 32, 32, 4, 4),
    MatmulTile(32, 32, 64, 4, 3),
)
_WITHOUT_TENSOR_CORES = (MatmulTile(32, 32, 16, 8, 1),)


def choose_tile(
    target: GpuTarget, precision: Precision, operands: Sequence[Tensor], sizes: Sequence[Dim]
) -> TileChoice:
    """`sizes` are the batch, the rows, the columns and the depth."""
    batch, rows, columns, depth = sizes
    if not all(map(_loads_as_vectors, operands)):  # each element then needs registers for an address of its own
        depth = min(dims.estimate(depth), 64 // precision.operand.itemsize)
    by_type = {DType.F16: _SIXTEEN_BIT, DType.BF16: _SIXTEEN_BIT, DType.F32: _FLOAT32}
    tiles = [_fitted(tile, rows, columns, depth) for tile in by_type.get(precision.operand, _WITHOUT_TENSOR_CORES)]
    enough = target.architecture.multiprocessors * 3 // 4
    fills = [dims.at_most(enough, tile.programs(batch, rows, columns)) for tile in tiles]
    small = next((tile for tile, is_full in zip(tiles, fills, strict=True) if is_full == 1), tiles[-1])
    large, is_large = next((pair for pair in zip(tiles, fills, strict=True) if pair[1] != 0), (small, 0))
    return TileChoice(0 if large == small else is_large, large, small)


def _loads_as_vectors(tensor: Tensor) -> bool:
    lanes = VECTOR_BYTES // tensor.dtype.itemsize
    steps = [size if stride == 1 else stride for size, stride in zip(tensor.shape, tensor.strides, strict=True)]
    return 1 in tensor.strides and all(step % lanes == 0 for step in (*steps, tensor.layout.offset))


def _fitted(tile: MatmulTile, *sizes: Dim) -> MatmulTile:
    """No side is much longer than a size that is known."""
    rows, columns, depth = (
        block_for(size, side, LEAST_SIDE) if isinstance(size, int) else side
        for size, side in zip(sizes, tile, strict=False)
    )
    return MatmulTile(rows, columns, depth, block_for(rows * columns // 256, tile.warps, 2), tile.stages)
