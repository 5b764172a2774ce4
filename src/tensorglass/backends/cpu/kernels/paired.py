"""A float32 matmul by Winograd's inner product, for processors whose adders work beside their multipliers.

    x0 * w0 + x1 * w1  =  (x0 + w1) * (x1 + w0)  -  x0 * x1  -  w0 * w1

The last two products belong to a row or to a column alone, so each is summed only once. A pair of terms then costs two
additions and one multiply-add. Every third term is multiplied plainly, which keeps both kinds of unit busy: three terms
take the time of two.

The sums round well only if x and w are of like size, so both are *balanced* first. Each row and each column of the
weights is divided by a power of two, and the activations make up for the rows. Then each row of activations is scaled
to a mean square of one.

A tile is multiplied plainly if one of its rows or columns is *uneven*, which a NaN in place of its sum of pairs marks.
That covers zeros, NaNs and infinities, and a pair whose product would swamp the sum. An activation adds rounding error
even where its weight is zero, so a column with many zeros is uneven too, as is a row that a few elements dominate.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorglass.backends.cpu.isa import CpuTarget
from tensorglass.backends.cpu.kernel import Kernel, Lanes, Operand
from tensorglass.backends.cpu.kernels import dots, microkernel, sharing
from tensorglass.backends.cpu.kernels.microkernel import Prefetch, Reader, RegisterTile, SumAxis
from tensorglass.backends.cpu.llvm.values import Index, Pointer, Val
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.layout import Layout
from tensorglass.runtime.blocks import for_blocks
from tensorglass.schedule.bands import Reach
from tensorglass.schedule.repeats import written_once
from tensorglass.schedule.tensors import Axes, Buffer, Tensor, extent, joint_runs

F32 = DType.F32
_TILE_ROWS, _TILE_VECTORS = 8, 2
_LEAST_ROWS, _LEAST_DEPTH, _LEAST_COLUMNS = 16, 48, 128
"""With fewer rows the weights arrive too slowly. With less of the others, balancing costs more than pairing saves."""
_LEAST_SCALE, _WIDEST_SCALE = 2.0**-100, 2.0**50
_NEGLIGIBLE, _MOST_NEGLIGIBLE, _MOST_ZEROS = 2.0**-7, 1 / 8, 1 / 256
_LEAST_MEAN = 2 * math.sqrt(_MOST_ZEROS)
"""Of a balanced row's magnitudes. At least half of it then comes from elements whose weights are not zero."""
_WEIGHTS_IN_CACHE = 1 << 16


class Balance(NamedTuple):
    """The weights are `rows[:, None] * columns` times the balanced ones. A scale of zero stands for weights of zero."""

    rows: Array
    columns: Array
    corrections: Array
    """Each column's scale, and below it the sum of its pairs. A panel's columns are all uneven or all even."""

    @property
    def factors(self) -> tuple[Array, Array]:
        """These turn the weights into the balanced ones."""
        return _inverse(self.rows)[:, None], _inverse(self.columns)


def suits(target: CpuTarget, rows: Dim, depth: int, columns: int) -> bool:
    is_tall = target.shares_weights or dims.estimate(rows, _LEAST_ROWS) >= _LEAST_ROWS
    is_large = is_tall and depth >= _LEAST_DEPTH and columns >= _LEAST_COLUMNS
    return target.isa.adds_beside_multiplying and not target.exact and is_large


def register_tile(target: CpuTarget) -> RegisterTile:
    return RegisterTile(_TILE_ROWS, _TILE_VECTORS, target.lanes(F32))


def balance_weights(weights: Array, width: int) -> Balance | None:
    """For weights [K, N] in panels of this width. None if they are mostly uneven, or not finite."""
    depth, columns = weights.shape
    step = max(_WEIGHTS_IN_CACHE // depth, width)

    def row_sums(start: int, stop: int) -> Array:
        with np.errstate(all="ignore"):
            sums: Array = np.abs(weights[:, start:stop].astype(np.float32, copy=False)).sum(1)
        return sums

    def balance_columns(start: int, stop: int) -> tuple[Array, Array]:
        block = weights[:, start:stop] * _inverse(rows)[:, None]
        magnitudes = np.abs(block)
        scales = _scales(magnitudes.sum(0), live_rows)
        block *= _inverse(scales)
        pairs = block[0 : depth - 2 : 3] * block[1 : depth - 1 : 3]
        is_even = np.abs(pairs).max(0) <= _largest_pair(depth)
        for bound, share in ((_NEGLIGIBLE, _MOST_NEGLIGIBLE), (0, _MOST_ZEROS)):
            small = (magnitudes <= scales * bound).sum(0, np.int32) - (depth - live_rows)
            is_even &= (small <= share * live_rows) | (scales == 0)
        return scales, np.where(is_even, pairs.sum(0, np.float64), np.nan).astype(np.float32)

    sums = np.array(for_blocks(row_sums, columns, step), np.float64).sum(0)
    if not 0 < sums.max() < _WIDEST_SCALE:
        return None
    # Random signs keep the products of pairs from adding up, as they would after a ReLU.
    rows = _scales(sums, columns) * np.random.default_rng(0).choice(np.array([-1, 1], np.float32), depth)
    live_rows = int(np.count_nonzero(rows))
    corrections = np.pad(np.hstack(for_blocks(balance_columns, columns, step)), [(0, 0), (0, -columns % width)])
    pair_sums = corrections[1].reshape(-1, width)
    is_uneven = np.isnan(pair_sums).any(1)
    pair_sums[is_uneven] = np.nan
    return Balance(rows, corrections[0, :columns], corrections) if is_uneven.mean() < 1 / 2 else None


def _scales(sums: Array, count: int) -> Array:
    """For sums of `count` magnitudes, the powers of two nearest to the root mean squares of bell curves."""
    typical = np.maximum(sums.astype(np.float64) * math.sqrt(math.pi / 2) / count, _LEAST_SCALE)
    scales: Array = np.where(sums > 0, np.exp2(np.round(np.log2(typical))), 0).astype(np.float32)
    return scales


def _inverse(scales: Array) -> Array:
    inverses: Array = 1 / np.where(scales == 0, 1, scales)
    return inverses


def _largest_pair(depth: int) -> float:
    """A few times the usual size of a whole sum. A larger product would swamp its last digits."""
    return 4 * math.sqrt(depth)


@written_once
def balance_rows(target: CpuTarget, x: Tensor, sum_axes: Axes, row_scales: Tensor) -> tuple[Kernel, Tensor]:
    """Gives `x` with its sum as one last axis. After each row come the sum of its pairs, or NaN, and its scale."""
    k = Kernel("balance rows", target)
    outer, (depth,) = range(sum_axes[0]), dims.static(row_scales.shape)
    rows, lanes = extent(x, outer), target.lanes(F32)
    # An odd number of cache lines keeps a tile's rows in different sets of the cache.
    line = microkernel.CACHE_LINE // F32.itemsize
    pitch = (-(-(depth + 2) // line) | 1) * line
    dense = Layout.dense((*x.shape[: len(outer)], pitch))
    out = Tensor(Buffer(rows * pitch * F32.itemsize), F32, Layout.of((*dense.shape[:-1], depth), dense.strides))
    *runs, inner = joint_runs(sum_axes, [x])
    others = [axis for run in runs for axis in run]
    source, result, scales = Operand(k, x, [outer, others, inner]), Operand(k, out, [outer]), k.pointer(row_scales)
    (length,) = dims.static([extent(x, inner)])
    k.work = out.size // 4 + out.size * F32.itemsize // sharing.BYTES_PER_CYCLE

    with k.tiles(rows) as (row,):
        balanced = result.at([row])
        squares, magnitudes, pairs, peak = (k.variable(k.constant(0, F32, n * lanes)) for n in (4, 4, 1, 1))

        def copy(run: Index, at: Index, vector: Lanes) -> None:
            place = run * length + at
            value = source.load([row, run, at], vector) * (scales + place).load(vector.width, vector.present)
            (balanced + place).store(value, vector.present)
            squares.value, magnitudes.value = value.fma(value, squares.value), magnitudes.value + abs(value)

        def add_pairs(at: Index, vector: Lanes) -> None:
            triples = (balanced + at).load(vector.width, vector.present)
            product = triples.shuffle(range(0, 3 * lanes, 3)) * triples.shuffle(range(1, 3 * lanes, 3))
            pairs.value, peak.value = pairs.value + product, k.maximum(peak.value, abs(product))

        def rescale(at: Index, vector: Lanes) -> None:
            (balanced + at).store((balanced + at).load(vector.width, vector.present) * inverse, vector.present)

        with k.loop(0, depth // length) as run:
            k.vectors(0, length, length, Lanes(2, 4 * lanes), functools.partial(copy, run))
        k.vectors(0, depth // 3 * 3, depth // 3 * 3, Lanes(0, 3 * lanes), add_pairs)
        wanted = (squares.value.fold_lanes(operator.add) * (1 / depth)).intrinsic("sqrt")
        scale = k.minimum(k.select(wanted > 1 / _WIDEST_SCALE, wanted, 1 / _WIDEST_SCALE), _WIDEST_SCALE)
        inverse = 1.0 / scale
        k.vectors(0, depth, depth, Lanes(0, 4 * lanes), rescale)
        square = inverse * inverse
        is_even = scale.equals(wanted) & (peak.value.fold_lanes(k.maximum) * square <= _largest_pair(depth))
        is_even &= magnitudes.value.fold_lanes(operator.add) * inverse >= _LEAST_MEAN * depth
        (balanced + depth).store(k.select(is_even, pairs.value.fold_lanes(operator.add) * square, math.nan))
        (balanced + depth + 1).store(scale)
    k.declare_bands(rows, {tensor: Reach.of_rows(tensor, outer, 1) for tensor in (x, out)})
    return k, out


def multiply(
    k: Kernel,
    rows: Sequence[Pointer],
    depth: int,
    right: Reader,
    corrections: tuple[Pointer, Pointer],
    tile: RegisterTile,
    prefetch: Prefetch | None,
) -> list[list[Val]]:
    """A tile of the result, from balanced rows and weights. `corrections` point to its first column's."""
    (column_scales, column_pairs), zeros = corrections, microkernel.zeros(k, F32, tile)
    sums = [[k.variable(zero) for zero in row] for row in zeros]

    def per_column(start: Pointer) -> list[Val]:
        return [(start + v * tile.lanes).load(tile.lanes) for v in range(tile.vectors)]

    def plainly() -> None:
        plain = microkernel.multiply(k, F32, rows, [SumAxis(depth, 1)], right, zeros, prefetch)
        for totals, values in zip(sums, plain, strict=True):
            for total, value in zip(totals, values, strict=True):
                total.value = value

    def add_terms(step: Index, count: int) -> None:
        """One plain term, or a pair and then a plain term."""
        weights = [right(step, i) for i in range(count)]
        for row, totals in zip(rows, sums, strict=True):
            x = [(row + step + i).load().splat(tile.lanes) for i in range(count)]
            for total, *w in zip(totals, *weights, strict=True):
                if count > 1:
                    # If a factor died here, LLVM would put the sum in its register, and have to move it back.
                    a, b = x[0] + w[1], x[1] + w[0]
                    total.value = dots.in_order(a.fma(b, total.value), a, b)
                total.value = x[-1].fma(w[-1], total.value)

    def in_pairs() -> None:
        columns = per_column(column_pairs)
        for own, totals in zip(pair_sums, sums, strict=True):
            for column, total in zip(columns, totals, strict=True):
                total.value = -own - column
        with k.loop(0, depth - 2, 3) as step:
            if prefetch:
                prefetch.issue(step, 3)
            add_terms(step, 3)
        for step in range(depth // 3 * 3, depth):
            add_terms(step, 1)

    pair_sums = [(row + depth).load() for row in rows]
    # A short tile waits for its sums or its weights, and not for the multipliers.
    k.branch(2 * tile.rows < _TILE_ROWS or sum(pair_sums, column_pairs.load()).is_nan(), plainly, in_pairs)
    scales = per_column(column_scales)
    # Adding zero gives a column of zeros the sign that a plain sum has.
    return [
        [(total.value * scale).fma((row + depth + 1).load(), 0.0) for scale, total in zip(scales, totals, strict=True)]
        for row, totals in zip(rows, sums, strict=True)
    ]
