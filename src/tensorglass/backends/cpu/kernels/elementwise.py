"""Kernels that visit each element of their result once: scalar regions, copies, and lookups by index."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from tensorglass.backends.cpu import storage
from tensorglass.backends.cpu.isa import CpuTarget
from tensorglass.backends.cpu.kernel import Kernel, Lanes, Operand, fitted_width
from tensorglass.backends.cpu.kernels import microkernel, sharing
from tensorglass.backends.cpu.kernels.regions import BoundFormula
from tensorglass.backends.cpu.llvm.values import Index, Val, transposed
from tensorglass.backends.cpu.scalars import apply, emit_region
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.runtime.abi import Fault, Register
from tensorglass.schedule.bands import Reach
from tensorglass.schedule.formulas import Formula
from tensorglass.schedule.repeats import written_once
from tensorglass.schedule.tensors import Axes, Tensor, extent, joint_runs

_TILE_ELEMENTS = 2048
_SHORT_AXIS = 4
_ROWS_PER_CHECK = 4
"""A gather along the innermost axis loads and checks each index once for this many rows."""
_TILE_SIDE, _LONGEST_SIDE = 64, 16
_MOST_UNROLLED_COST = 8
"""A region is written once for each row of a transposed square, so only a cheap one is."""

Visit = Callable[[list[Index], Lanes], None]


def groups_for(tensors: Sequence[Tensor]) -> list[list[int]]:
    """Loops over tensors of one shape, in the first one's memory order. There are at least two."""
    groups = joint_runs(tensors[0].layout.order, tensors)
    sizes = [dims.estimate(extent(tensors[0], axes)) for axes in groups]
    if len(groups) > 1 and sizes[-1] < min(_SHORT_AXIS, sizes[-2]):
        groups[-2:] = groups[-1], groups[-2]
    return [*([] for _ in range(2 - len(groups))), *groups]


def walk(k: Kernel, like: Tensor, groups: Sequence[Axes], widest: int, cost: Dim, visit: Visit) -> Dim:
    """Visit every element, with vectors along the last group, and give the number of rows in a tile.

    `cost` is in instructions for each vector.
    """
    *outer, rows, columns = (extent(like, axes) for axes in groups)
    width = fitted_width(columns, widest)
    block = dims.clamp(columns, 1, _TILE_ELEMENTS)
    rows_per_tile = dims.maximum(dims.minimum(_TILE_ELEMENTS // block, rows), 1)
    if isinstance(rows, int) and 0 < rows < _SHORT_AXIS:  # they may be interleaved, and share their cache lines
        rows_per_tile = rows
    k.work = like.size * (cost + 2) // (2 * min(width, k.target.lanes(like.dtype)))
    k.work += like.size * like.dtype.itemsize // sharing.BYTES_PER_CYCLE
    counts = dims.ceildiv(rows, rows_per_tile), dims.ceildiv(columns, _TILE_ELEMENTS)
    with k.tiles(*outer, *counts) as (*position, row_tile, column_tile):
        first_row, start = row_tile * k.size(rows_per_tile), column_tile * _TILE_ELEMENTS
        with k.loop(first_row, k.minimum(first_row + k.size(rows_per_tile), k.size(rows))) as row:
            stop = k.minimum(start + _TILE_ELEMENTS, k.size(columns))
            lanes = Lanes(len(groups) - 1, width)
            k.vectors(start, stop, columns, lanes, lambda column, lanes: visit([*position, row, column], lanes))
    return rows_per_tile


@written_once
def pointwise(target: CpuTarget, formula: Formula, out: Tensor, name: str = "pointwise") -> Kernel:
    k = Kernel(name, target)
    groups = groups_for([out, *formula.operands])
    if (crossing := _crossing_group(target, formula, out, groups)) is not None:
        groups.insert(-1, groups.pop(crossing))
        return _in_squares(k, formula, out, groups)
    source, result = BoundFormula.of(k, formula, groups), Operand(k, out, groups)
    strided = sum(operand.stride(len(groups) - 1) not in (0, 1) for operand in (result, *source.operands))
    cost = formula.region.cost + len(formula.operands) + strided * 2 * target.lanes(out.dtype)
    widest = target.lanes(out.dtype) * (1 if strided or cost > 60 else 2)
    rows = walk(k, out, groups, widest, cost, lambda at, lanes: result.store(at, source.evaluate(at, lanes), lanes))
    if len(groups) == 2:
        axes, band = (groups[0], rows) if groups[0] else (groups[1], _TILE_ELEMENTS)
        reaches = {x: Reach.of_rows(x, axes, band) for x in (*formula.operands, out)}
        k.declare_bands(dims.ceildiv(extent(out, axes), band), reaches)
    return k


def _crossing_group(target: CpuTarget, formula: Formula, out: Tensor, groups: Sequence[Axes]) -> int | None:
    """The group along which an operand lies in memory, if it is not the last and both are long enough to transpose."""
    if formula.region.cost > _MOST_UNROLLED_COST or not groups[-1] or out.strides[groups[-1][-1]] != 1:
        return None
    for x in formula.operands:
        for position, axes in enumerate(groups[:-1] if x.strides[groups[-1][-1]] not in (0, 1) else ()):
            if axes and x.strides[axes[-1]] == 1 and _square_side(target, out, [axes, groups[-1]]) >= _SHORT_AXIS:
                return position
    return None


def _square_side(target: CpuTarget, out: Tensor, groups: Sequence[Axes]) -> int:
    lengths = (dims.estimate(extent(out, axes)) for axes in groups[-2:])
    return 1 << max(min(target.lanes(out.dtype.wide), _LONGEST_SIDE, *lengths), 1).bit_length() - 1


def _in_squares(k: Kernel, formula: Formula, out: Tensor, groups: Sequence[Axes]) -> Kernel:
    """An operand that lies along the last group but one is loaded a square at a time, and transposed in registers."""
    source, result = BoundFormula.of(k, formula, groups), Operand(k, out, groups)
    *outer, rows, columns = (extent(out, axes) for axes in groups)
    side = _square_side(k.target, out, groups)
    down, across = Lanes(len(outer), side), Lanes(len(outer) + 1, side)
    k.work = out.size * (formula.region.cost + 6) // side

    def vectors_of(operand: Operand, row: Index, column: Index) -> list[Val]:
        if operand.stride(down.axis) == 1 and operand.stride(across.axis) not in (0, 1):
            return transposed([operand.load([*position, row, column + i], down) for i in range(side)])
        return [operand.load([*position, row + i, column], across) for i in range(side)]

    def square(row: Index, height: Lanes, column: Index, width: Lanes) -> None:
        if height.present is None and width.present is None:
            for i, inputs in enumerate(zip(*(vectors_of(x, row, column) for x in source.operands), strict=True)):
                value = emit_region(formula.region, inputs, k.constant, k.target.isa)
                result.store([*position, row + i, column], value, across)
            return
        with k.loop(row, row + (side if height.present is None else height.present)) as each:
            result.store([*position, each, column], source.evaluate([*position, each, column], width), width)

    def within(tile: Index, total: Dim, lanes: Lanes, body: Callable[[Index, Lanes], None]) -> None:
        k.vectors(tile * _TILE_SIDE, k.minimum((tile + 1) * _TILE_SIDE, k.size(total)), total, lanes, body)

    with k.tiles(*outer, dims.ceildiv(rows, _TILE_SIDE), dims.ceildiv(columns, _TILE_SIDE)) as (*position, i, j):
        within(i, rows, down, lambda *strip: within(j, columns, across, functools.partial(square, *strip)))
    return k


def copy(target: CpuTarget, x: Tensor, out: Tensor, name: str = "copy") -> Kernel:
    x, out = _as_raw(x, out)
    return pointwise(target, Formula.copying(x, out), out, name)


def _as_raw(x: Tensor, out: Tensor) -> tuple[Tensor, Tensor]:
    """Elements that are only moved need no decoding."""
    raw = storage.raw_type(x.dtype)
    return (x._replace(dtype=raw), out._replace(dtype=raw)) if x.dtype is out.dtype else (x, out)


def iota(target: CpuTarget, op: ops.Iota, out: Tensor) -> Kernel:
    k = Kernel("iota", target)
    groups: list[Axes] = [[], [0]]
    result = Operand(k, out, groups)

    def visit(at: list[Index], lanes: Lanes) -> None:
        result.store(at, k.vector(range(lanes.width), DType.I64) + at[-1], lanes)

    walk(k, out, groups, target.lanes(DType.I64), 1, visit)
    return k


def sizes(target: CpuTarget, op: ops.Sizes, out: Tensor) -> Kernel:
    k = Kernel("sizes", target)
    result = Operand(k, out, [range(out.rank)])
    for position, dim in enumerate(op.values):
        result.store([position], k.argument(dim))
    return k


def tick(target: CpuTarget, op: ops.Tick, out: Tensor) -> Kernel:
    k = Kernel("tick", target)
    counter = k.argument(Register.TICKS).as_pointer(DType.U64) + int(op.repeatable)
    k.pointer(out).store(counter.exchange("add", 1) + 1)
    return k


def _checked_index(k: Kernel, indices: Operand, at: Sequence[Index], size: Dim) -> Index:
    index, limit = indices.load(at).to(DType.I64), k.size(size)
    with k.when((index < -limit) | (index >= limit)):
        k.fault(Fault.BAD_INDEX, index, limit)
    return k.select(index < 0, index + limit, index)


def gather(
    target: CpuTarget, x: Tensor, indices: Tensor, axis: int, out: Tensor, packed: Tensor | None = None
) -> Kernel:
    """`packed`, if given, holds the same elements as `x`, with the gathered axis split into several."""
    k = Kernel("gather", target)
    size = x.shape[axis]
    x, out = _as_raw(packed or x, out)
    split = range(axis, axis + x.rank + indices.rank - out.rank)
    whole = x.only_axes([other for other in range(x.rank) if other not in split[1:]])
    tensors = [out, whole.first_along(axis, out.shape), indices.spread(axis, out.shape)]
    groups = groups_for(tensors)
    result, source, positions = (Operand(k, tensor, groups) for tensor in tensors)
    *outer, rows, columns = (extent(out, axes) for axes in groups)
    moves_scalars = positions.varies(len(groups) - 1)

    def offset_at(at: Sequence[Index]) -> Index:
        index = _checked_index(k, positions, at, size)
        parts = k.unflatten(index, [x.shape[part] for part in split]) if packed else [index]
        return sum(part * k.size(x.strides[along]) for part, along in zip(parts, split, strict=True))

    def visit(at: list[Index], lanes: Lanes) -> None:
        result.store(at, source.load(at, lanes, offset_at(at)), lanes)

    def visit_rows(first: Index, height: int) -> None:
        with k.loop(0, k.size(columns)) as column:
            offset = offset_at([*position, first, column])
            for row in range(height):
                at = [*position, first + row, column]
                result.store(at, source.load(at, offset=offset))

    if moves_scalars and not positions.varies(len(outer)) and dims.estimate(rows, 1) >= 4 * _ROWS_PER_CHECK:
        k.work = 2 * out.size
        with k.tiles(*outer, dims.ceildiv(rows, _ROWS_PER_CHECK)) as (*position, tile):
            stop = k.minimum((tile + 1) * _ROWS_PER_CHECK, k.size(rows))
            microkernel.row_tiles(k, tile * _ROWS_PER_CHECK, stop, rows, _ROWS_PER_CHECK, visit_rows)
    else:
        walk(k, out, groups, 1 if moves_scalars else 2 * target.lanes(out.dtype), 4, visit)
    return k


def resample(target: CpuTarget, op: ops.Resample, x: Tensor, indices: Tensor, weights: Tensor, out: Tensor) -> Kernel:
    axis = op.axis
    k = Kernel("resample", target)
    tables = (t.only_axes([0]).spread(axis, out.shape) for t in (indices, weights))
    tensors = [out, x.first_along(axis, out.shape), *tables]
    groups = groups_for(tensors)
    result, source, positions, factors = (Operand(k, tensor, groups) for tensor in tensors)
    widest = target.lanes(out.dtype) * (1 if axis in groups[-1] else 2)
    taps, last = indices.shape[1], k.index(k.size(dims.minimum(x.shape[axis], 2**31) - 1)).to(DType.I32)

    def visit(at: list[Index], lanes: Lanes) -> None:
        total = k.variable(k.constant(0, out.dtype.wide, lanes.width))

        def add(tap: Index) -> None:
            index = k.minimum(k.maximum(positions.load(at, lanes, tap * k.size(indices.strides[1])), 0), last)
            offsets = [index.lane(i).to(DType.U32).to(DType.I64) * k.size(x.strides[axis]) for i in range(index.lanes)]
            value = source.load(at, lanes, offsets[0]) if index.lanes == 1 else total.value
            for lane, offset in enumerate(offsets if index.lanes > 1 else ()):
                value = value.with_lane(lane, source.load(at, offset=offset))
            total.value = value.fma(factors.load(at, lanes, tap * k.size(weights.strides[1])), total.value)

        k.repeat(k.size(taps), add, unroll=4)
        result.store(at, total.value, lanes)

    walk(k, out, groups, widest, 4 * taps, visit)
    return k


def scatter(target: CpuTarget, indices: Tensor, updates: Tensor, combine: str | None, out: Tensor) -> Kernel:
    """Into `out`, which holds the data already. One thread, since later updates must follow earlier ones."""
    k = Kernel("scatter", target)
    rows = out.first_along(0, updates.shape)
    *outer, inner = joint_runs(range(1, out.rank), [rows, updates]) or [[]]
    groups = [[0], [axis for axes in outer for axis in axes], inner]
    result, source, positions = Operand(k, rows, groups), Operand(k, updates, groups), Operand(k, indices, [[0]])
    columns = extent(updates, inner)
    with k.loop(0, k.size(indices.shape[0])) as update:
        offset = _checked_index(k, positions, [update], out.shape[0]) * k.size(out.strides[0])
        with k.loop(0, k.size(extent(updates, groups[1]))) as row:

            def visit(column: Index, lanes: Lanes) -> None:
                at = [update, row, column]
                value = source.load(at, lanes)
                result.store(
                    at, apply(combine, result.load(at, lanes, offset), value) if combine else value, lanes, offset
                )

            k.vectors(0, k.size(columns), columns, Lanes(2, fitted_width(columns, target.lanes(out.dtype))), visit)
    return k
