"""Attention in tiles, with an online softmax, so that the matrix of scores never exists.

Scores are computed transposed: keys down the rows, queries across the lanes. So keys and values are read where they
lie, with any strides, only a few queries are ever packed, and the softmax needs no reduction across lanes.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from tensorglass.backends.cpu import vector_math
from tensorglass.backends.cpu.isa import CpuTarget
from tensorglass.backends.cpu.kernel import Kernel, Lanes, Operand
from tensorglass.backends.cpu.kernels import microkernel, sharing
from tensorglass.backends.cpu.kernels.microkernel import RegisterTile, SumAxis
from tensorglass.backends.cpu.kernels.regions import BoundFormula, BoundSink
from tensorglass.backends.cpu.llvm.values import Index, Pointer, Val, transposed
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.scalar import Region, RegionStep
from tensorglass.schedule.formulas import Formula, Sink
from tensorglass.schedule.repeats import written_once
from tensorglass.schedule.tensors import Tensor, extent

F32 = DType.F32
_TILES_PER_KEY_BLOCK = 24
_PANELS_PER_TILE = 4
"""This many panels of queries meet a block of keys and values while it is in the cache."""


@written_once
def attention(
    target: CpuTarget, q: Tensor, keys: Tensor, v: Tensor, score: Formula, zero_nan_rows: bool, sink: Sink
) -> Kernel:
    """Every operand has the result's leading axes."""
    return _TiledAttention(target, q, keys, v, score, zero_nan_rows, sink).k


def softmax_shift(largest: Val) -> Val:
    """Where every key is masked, any finite shift gives the weights of zero that they should have."""
    return largest.function.select(largest.equals(-math.inf), 0, largest)


def weigh_by_zero(k: Kernel, v: Operand, item: Index, keys: Dim, columns: int, row: Pointer) -> None:
    """The result for weights of zero, which is zero except in a column where some value is not finite."""
    with k.loop(0, columns) as column:
        total = k.variable(k.constant(0, F32))
        with k.loop(0, k.size(keys)) as key:
            total.value += v.load([item, key, column]) * 0.0
        (row + column).store(total.value)


def _can_mask_outright(score: Region) -> bool:
    """Whether the score is `where(allowed, ..., -inf)`, with a condition that does not look at `q @ keys`."""
    last, from_matmul = score.steps[-1], {0}
    for position, step in enumerate(score.steps):
        if from_matmul.intersection(step.args):
            from_matmul.add(position)
    if last.function != "select" or last.args[0] in from_matmul:
        return False
    return score.steps[last.args[2]] == RegionStep("constant", last.dtype, literal="-inf")


class _TiledAttention:
    def __init__(
        self, target: CpuTarget, q: Tensor, keys: Tensor, v: Tensor, score: Formula, zero_nan_rows: bool, sink: Sink
    ) -> None:
        self.k = k = Kernel("attention", target)
        groups = [range(q.rank - 2), [q.rank - 2], [q.rank - 1]]
        self.q, self.keys, self.v = (Operand(k, tensor, groups) for tensor in (q, keys, v))
        self.score, self.sink = BoundFormula.of(k, score, groups), BoundSink.of(k, sink, groups)
        self.zero_nan_rows = zero_nan_rows
        self.depth, self.value_size = dims.static([q.shape[-1], v.shape[-1]])
        self.queries, self.key_count = q.shape[-2], keys.shape[-1]
        self.tile = RegisterTile(*next(shape for shape in target.isa.tiles if shape[1] <= 2), target.lanes(F32))
        self.width = width = self.tile.columns
        self.block = self.tile.rows * _TILES_PER_KEY_BLOCK
        self.pitch = -(-self.value_size // width) * width

        self.weights, self.factors = k.scratch(F32, (self.block + 1) * width), k.scratch(F32, width)
        self._states = k.scratch(F32, _PANELS_PER_TILE * (2 + self.depth + self.pitch) * width)
        batch, panels = extent(q, groups[0]), dims.ceildiv(self.queries, width)
        k.work = batch * self.queries * self.key_count * (self.depth + self.value_size + 32) // width
        # Heads lie side by side in memory. If all their keys fit in the cache, it pays to visit them in turn.
        heads_inside = dims.estimate(keys.size + v.size, 8) * F32.itemsize < target.l1_bytes
        step = -1 if heads_inside else 1
        per_tile = sharing.block_for_threads(target, panels, _PANELS_PER_TILE, 1, batch)
        with k.tiles(*(batch, dims.ceildiv(panels, per_tile))[::step]) as position:
            self.item, group = position[::step]
            self._first_panel = group * k.size(per_tile)
            self._panels = k.minimum(k.size(panels) - self._first_panel, k.size(per_tile))
            self._for_each_panel(self._begin)
            with k.loop(0, k.size(self.key_count), self.block) as start:
                stop = k.minimum(start + self.block, k.size(self.key_count))
                self._for_each_panel(lambda: self._attend(start, stop))
            self._for_each_panel(self._finish)

    def _for_each_panel(self, body: Callable[[], None]) -> None:
        """Sets the attributes that describe one panel of queries, and its state in scratch memory."""
        k, width = self.k, self.width
        with k.loop(0, self._panels) as panel:
            self.first_query = (self._first_panel + panel) * width
            # A short last panel repeats or zeroes lanes, and is otherwise computed like the rest.
            is_whole = self.queries % width == 0
            self.present = None if is_whole else k.minimum(k.size(self.queries) - self.first_query, width)
            self.largest = self._states + panel * ((2 + self.depth + self.pitch) * width)
            self.total, self.packed_queries = self.largest + width, self.largest + 2 * width
            self.outputs = self.packed_queries + self.depth * width
            body()

    def _begin(self) -> None:
        k, width = self.k, self.width
        lanes = self.tile.lanes
        squares = self.depth // lanes * lanes if self.q.stride(2) == 1 else 0
        with k.loop(0, width, lanes) as first, k.loop(0, squares, lanes) as d:
            queries = [
                first + i if self.present is None else k.minimum(first + i, self.present - 1) for i in range(lanes)
            ]
            rows = [
                self.q.load([self.item, self.first_query + query, d], Lanes(2, lanes)).splat(lanes) for query in queries
            ]
            for i, column in enumerate(transposed(rows)):
                (self.packed_queries + ((d + i) * width + first)).store(column)
        with k.loop(squares, self.depth) as d:
            column = self.q.load([self.item, self.first_query, d], Lanes(1, width, self.present))
            (self.packed_queries + d * width).store(column.splat(width))
        with k.loop(0, width * self.pitch, width) as position:
            (self.outputs + position).store(k.constant(0, F32, width))
        self.largest.store(k.constant(-math.inf, F32, width))
        self.total.store(k.constant(0, F32, width))

    def _attend(self, start: Index, stop: Index) -> None:
        k, width = self.k, self.width
        stop = self._without_masked_end(start, stop) if _can_mask_outright(self.score.region) else stop
        before = self.largest.load(width)
        self.largest.store(largest := self._score_keys(start, stop, before))
        shift = softmax_shift(largest)
        self.factors.store(decay := vector_math.exp_flushed(before - shift))
        total = k.variable(self.total.load(width) * decay)
        # Two keys at a time hide the latency of the exponential. An odd one out is paired with a masked one.
        (self.weights + (stop - start) * width).store(k.constant(-math.inf, F32, width))
        with k.loop(0, stop - start, 2) as key:
            place = self.weights + key * width
            place.store(both := vector_math.exp_flushed(place.load(2 * width) - shift.shuffle([*range(width)] * 2)))
            total.value += both.resized(width) + both.shuffle(range(width, 2 * width))
        self.total.store(total.value)
        self._add_values(start, stop)

    def _without_masked_end(self, start: Index, stop: Index) -> Index:
        """The block's end, less whole tiles of keys that no query may see. With a causal mask, that is half of all."""
        k, rows, (_, region, operands) = self.k, self.tile.rows, self.score
        condition = Region(region.steps[: region.steps[-1].args[0] + 1])
        end, unused = k.variable(stop), k.constant(0, F32)
        with k.forever() as leave_if:
            leave_if(end.value <= start)
            at, lanes = [self.item, self.first_query, end.value - 1], Lanes(1, self.width, self.present)
            allowed = BoundFormula(k, condition, operands).evaluate(at, lanes, unused)
            leave_if(allowed.to(DType.I8).fold_lanes(operator.or_).differs(0))
            end.value -= 1
        kept = k.minimum((end.value + (rows - 1)) // rows * rows, stop)

        # A weight of zero still makes NaN of a value that is not finite.
        probe = k.variable(k.constant(0, F32, self.width))
        with k.loop(kept, stop) as key:
            row = k.variable(k.constant(0, F32, self.width))

            def add(column: Index, part: Lanes) -> None:
                row.value += self.v.load([self.item, key, column], part)

            k.vectors(0, self.value_size, self.value_size, Lanes(2, self.width), add)
            probe.value += row.value * 0.0
        return k.select(probe.value.fold_lanes(operator.add).is_nan(), stop, kept)

    def _score_keys(self, start: Index, stop: Index, largest_before: Val) -> Val:
        k, tile, width = self.k, self.tile, self.width
        largest = k.variable(largest_before)

        def multiply(first: Index, height: int) -> None:
            shape = tile._replace(rows=height)
            rows = [self.keys.at([self.item, 0, first + r]) for r in range(height)]
            queries = microkernel.panel_reader(k, self.packed_queries, F32, width, shape)
            sum_axes = [SumAxis(self.depth, self.keys.stride(1))]
            sums = microkernel.multiply(k, self.keys.dtype, rows, sum_axes, queries, microkernel.zeros(k, F32, shape))
            microkernel.spill(self.weights + (first - start) * width, sums)

        microkernel.row_tiles(k, start, stop, self.key_count, tile.rows, multiply)
        with k.loop(start, stop) as key:
            place = self.weights + (key - start) * width
            scores = self.score.evaluate(
                [self.item, self.first_query, key], Lanes(1, width, self.present), place.load(width)
            )
            place.store(scores.splat(width))
            largest.value = k.maximum(largest.value, scores)
        return largest.value

    def _add_values(self, start: Index, stop: Index) -> None:
        k, tile = self.k, self.tile

        def columns(column: Index, lanes: Lanes) -> None:
            existing = lanes.present if isinstance(lanes.present, int) else self.width
            parts = [(at, min(existing - at, tile.lanes)) for at in range(0, existing, tile.lanes)]

            def values(base: Index, extra: int) -> list[Val]:
                key = start + base + extra
                return [self.v.load([self.item, key, column + at], Lanes(2, tile.lanes, n)) for at, n in parts]

            def multiply(first: Index, height: int) -> None:
                places = [
                    [self.outputs + ((first + r) * self.pitch + column + at) for at, _ in parts] for r in range(height)
                ]
                decays = [(self.factors + (first + r)).load() for r in range(height)]
                initial = [
                    [place.load(tile.lanes) * decay for place in row] for row, decay in zip(places, decays, strict=True)
                ]
                rows = [self.weights + (first + r) for r in range(height)]
                sum_axes = [SumAxis(stop - start, self.width)]
                sums = microkernel.multiply(k, F32, rows, sum_axes, values, initial, rows_are_adjacent=True)
                for row_places, row in zip(places, sums, strict=True):
                    for place, vector in zip(row_places, row, strict=True):
                        place.store(vector)

            microkernel.row_tiles(k, 0, self.width, self.width, tile.rows, multiply)

        k.vectors(0, self.value_size, self.value_size, Lanes(2, self.width), columns)

    def _finish(self) -> None:
        k, total = self.k, self.total.load(self.width)
        is_zero = ~(total > 0) if self.zero_nan_rows else k.index(k.size(self.key_count)).equals(0)
        self.factors.store(k.select(is_zero, 1, 1.0 / total))
        with k.loop(0, self.width if self.present is None else self.present) as query:
            inverse = (self.factors + query).load()
            if self.zero_nan_rows:
                with k.when((self.total + query).load().is_nan()):
                    weigh_by_zero(
                        k, self.v, self.item, self.key_count, self.value_size, self.outputs + query * self.pitch
                    )

            def store(column: Index, lanes: Lanes) -> None:
                value = (self.outputs + (query * self.pitch + column)).load(lanes.width) * inverse
                self.sink.store([self.item, self.first_query + query, column], value, lanes)

            k.vectors(0, self.value_size, self.value_size, Lanes(2, self.width), store)
