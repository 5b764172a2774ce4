"""Kernels that update rows of `out`, which holds the data already."""

from __future__ import annotations

from tensorglass.backends.gpu import scalars
from tensorglass.backends.gpu.kernel import Index, Kernel, Span, block_for
from tensorglass.backends.gpu.kernels.elementwise import TILE_ELEMENTS, checked_index
from tensorglass.backends.gpu.target import GpuTarget
from tensorglass.ir.dtypes import DType
from tensorglass.schedule.tensors import Tensor, extent

ATOMIC_TYPES = (DType.F32, DType.F64, DType.I32, DType.I64, DType.U32, DType.U64)


def last_writers(target: GpuTarget, indices: Tensor, winners: Tensor) -> Kernel:
    """For each row, the position of the last update that names it. `winners` starts as zeros."""
    k = Kernel("scatter order", target, [indices, winners])
    (update,) = k.grid(Span.of("update", indices, [0], block_for(indices.size, TILE_ELEMENTS), 1))
    row = checked_index(k, indices, [update], winners.shape[0], 0)
    _atomically(k, "max", winners, [row, update.on()], scalars.convert(k, update.name, k.index_type, DType.I64))
    return k


def replace_rows(target: GpuTarget, indices: Tensor, updates: Tensor, winners: Tensor, out: Tensor) -> Kernel:
    k = Kernel("scatter", target, [out, indices, updates, winners])
    k.bytes = 2 * updates.distinct_bytes
    update, row, column = _walk(k, indices, updates, out)
    is_last = k.let(f"{k.load(winners, [row], 'winner')} == {update.name}", "is_last")
    value = scalars.read(k, updates, [update, column])
    scalars.write(k, out, [row._replace(inside=(*row.inside, is_last)), column], value)
    return k


def add_to_rows(target: GpuTarget, indices: Tensor, updates: Tensor, out: Tensor) -> Kernel:
    """The additions are atomic, and happen in no fixed order."""
    k = Kernel("scatter add", target, [out, indices, updates])
    k.bytes = 3 * updates.distinct_bytes
    update, row, column = _walk(k, indices, updates, out)
    _atomically(k, "add", out, [row, update.on(), column], scalars.read(k, updates, [update, column]))
    return k


def combine_in_order(target: GpuTarget, function: str, indices: Tensor, updates: Tensor, out: Tensor) -> Kernel:
    """Each program takes some columns through all of the updates."""
    k = Kernel(f"scatter {function} in order", target, [out, indices, updates], warps=1)
    k.bytes = 3 * updates.distinct_bytes
    (column,) = k.grid(_columns(updates, 128))
    with k.loop(Span.of("update", updates, [0])) as update:
        row = checked_index(k, indices, [update], out.shape[0], 0)
        pointer, mask = k.address(out, [row, column], "out")
        old = scalars.decode(k, k.variable(f"tl.load({pointer}, {mask})", "old"), out.dtype)
        new = scalars.apply(k, function, out.dtype.wide, old, scalars.read(k, updates, [update, column]))
        scalars.write(k, out, [row, column], new)
        k.do("tl.debug_barrier()")  # another thread may be the one that loads what this one stored
    return k


def _columns(updates: Tensor, most: int) -> Span:
    axes = range(1, updates.rank)
    return Span.of("column", updates, axes, block_for(extent(updates, axes), most), 1)


def _walk(k: Kernel, indices: Tensor, updates: Tensor, out: Tensor) -> tuple[Index, Index, Index]:
    columns = _columns(updates, TILE_ELEMENTS)
    rows = Span.of("update", updates, [0], block_for(indices.size, TILE_ELEMENTS // columns.block), 0)
    update, column = k.grid(rows, columns)
    return update, checked_index(k, indices, [update], out.shape[0], 0), column


def _atomically(k: Kernel, function: str, tensor: Tensor, at: list[Index], value: str) -> None:
    pointer, mask = k.address(tensor, at, "out")
    k.do(f"tl.atomic_{function}({pointer}, {value}, {mask}, sem='relaxed')")
