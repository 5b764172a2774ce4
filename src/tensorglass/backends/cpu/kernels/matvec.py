"""Matmuls of which one side is only a few vectors. The other side is read once, where it lies, and is never packed."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from tensorglass.backends.cpu.isa import CpuTarget
from tensorglass.backends.cpu.kernel import SCALAR, Kernel, Lanes, Operand, fitted_width
from tensorglass.backends.cpu.kernels import microkernel, sharing
from tensorglass.backends.cpu.kernels.regions import BoundSink
from tensorglass.backends.cpu.llvm.values import Index
from tensorglass.ir import dims
from tensorglass.schedule.formulas import Sink
from tensorglass.schedule.tensors import Axes, Tensor, extent

_MOST_VECTORS, _MOST_DOT_PRODUCTS = 8, 3
"""Dot products keep their sums in registers, so there is room for fewer vectors."""
_STREAMS = 4
"""This many rows of the matrix are read at once, which keeps enough loads from memory in flight."""
_TERMS_PER_BLOCK = 1 << 14
"""A longer sum is added up in blocks, so that its rounding error grows slowly."""
_COLUMNS_PER_TILE, _FEWEST_COLUMNS_PER_TILE = 1024, 128


def matvec(target: CpuTarget, a: Tensor, b: Tensor, sink: Sink) -> Kernel | None:
    """None unless it beats the packed matmul. Both operands have the result's leading axes."""
    last = sink.tensor.rank - 1
    swapped = [*range(last - 1), last, last - 1]
    mirrored = b.transposed(swapped), a.transposed(swapped), sink.map(lambda tensor: tensor.transposed(swapped))
    for vectors, matrix, result in ((a, b, sink), mirrored):
        count, depth = vectors.shape[-2:]
        is_shared = any(n != 1 and stride == 0 for n, stride in zip(matrix.shape[:-2], matrix.strides, strict=False))
        is_packed_already = matrix is b and b.array() is not None
        if not isinstance(count, int) or not 0 < count <= _MOST_VECTORS or is_shared or is_packed_already:
            continue
        # Folding the lanes of a short sum is slow, but packing a small matrix for each item is slower.
        is_long = dims.estimate(depth) >= 2 * target.lanes(a.dtype.wide)
        is_small = dims.estimate(extent(matrix, range(last - 1))) > dims.estimate(matrix.shape[-1])
        if vectors.strides[-1] == matrix.strides[-2] == 1 and (is_long or is_small) and count <= _MOST_DOT_PRODUCTS:
            return _by_dot_products(target, vectors, matrix, result, count)
        if matrix.strides[-1] == 1 and dims.estimate(matrix.shape[-1]) >= count:
            return _by_scaled_rows(target, vectors, matrix, result, count)
    return None


def _operands(k: Kernel, vectors: Tensor, matrix: Tensor, sink: Sink) -> tuple[Operand, Operand, BoundSink]:
    groups: Sequence[Axes] = [range(matrix.rank - 2), [matrix.rank - 2], [matrix.rank - 1]]
    k.work = matrix.size * (vectors.shape[-2] + 1) // k.target.lanes(matrix.dtype.wide)
    return Operand(k, vectors, groups, True), Operand(k, matrix, groups, True), BoundSink.of(k, sink, groups)


def _by_dot_products(target: CpuTarget, vectors: Tensor, matrix: Tensor, sink: Sink, count: int) -> Kernel:
    """The matrix lies in memory along the sum."""
    k, dtype = Kernel("matvec", target), matrix.dtype.wide
    left, right, result = _operands(k, vectors, matrix, sink)
    (depth, columns), width = matrix.shape[-2:], fitted_width(matrix.shape[-2], target.lanes(dtype))

    def some_columns(first: Index, height: int) -> None:
        places = [(row, first + i) for i in range(height) for row in range(count)]
        totals = [k.variable(k.constant(0, dtype, width)) for _ in places]
        with k.loop(0, k.size(depth), _TERMS_PER_BLOCK) as start:
            sums = [k.variable(k.constant(0, dtype, width)) for _ in places]

            def add(step: Index, lanes: Lanes) -> None:
                for (row, column), part in zip(places, sums, strict=True):
                    factor = left.load([item, row, step], lanes._replace(axis=2))
                    part.value = factor.fma(right.load([item, step, column], lanes), part.value)

            k.vectors(start, k.minimum(start + _TERMS_PER_BLOCK, k.size(depth)), depth, Lanes(1, width), add)
            for total, part in zip(totals, sums, strict=True):
                total.value += part.value
        for place, total in zip(places, totals, strict=True):
            result.store([item, *place], total.value.fold_lanes(operator.add), SCALAR)

    with k.tiles(extent(matrix, range(matrix.rank - 2)), dims.ceildiv(columns, _STREAMS)) as (item, tile):
        stop = k.minimum((tile + 1) * _STREAMS, k.size(columns))
        microkernel.row_tiles(k, tile * _STREAMS, stop, columns, _STREAMS, some_columns)
    return k


def _by_scaled_rows(target: CpuTarget, vectors: Tensor, matrix: Tensor, sink: Sink, count: int) -> Kernel:
    """The matrix lies in memory along the result. The sums stay in the cache while its rows stream past."""
    k, dtype = Kernel("matvec", target), matrix.dtype.wide
    left, right, result = _operands(k, vectors, matrix, sink)
    depth, columns = matrix.shape[-2:]
    whole = Lanes(2, fitted_width(columns, target.lanes(dtype)))
    sums = [k.scratch(dtype, _COLUMNS_PER_TILE) for _ in range(count)]

    def clear(column: Index, lanes: Lanes) -> None:
        for row in sums:
            (row + (column - start)).store(k.constant(0, dtype, lanes.width))

    def add(first: Index, height: int, column: Index, lanes: Lanes) -> None:
        terms = [right.load([item, first + i, column], lanes) for i in range(height)]
        for number, row in enumerate(sums):
            total = (row + (column - start)).load(lanes.width)
            for i, term in enumerate(terms):
                total = term.fma(left.load([item, number, first + i]), total)
            (row + (column - start)).store(total)

    def finish(column: Index, lanes: Lanes) -> None:
        for number, row in enumerate(sums):
            result.store([item, number, column], (row + (column - start)).load(lanes.width), lanes)

    items = extent(matrix, range(matrix.rank - 2))
    block = sharing.block_for_threads(target, columns, _COLUMNS_PER_TILE, _FEWEST_COLUMNS_PER_TILE, items)
    with k.tiles(items, dims.ceildiv(columns, block)) as (item, tile):
        start = tile * k.size(block)
        stop = k.minimum(start + k.size(block), k.size(columns))
        across = functools.partial(k.vectors, start, stop, columns, whole)
        across(clear)
        microkernel.row_tiles(k, 0, k.size(depth), depth, _STREAMS, lambda *rows: across(functools.partial(add, *rows)))
        across(finish)
    return k
