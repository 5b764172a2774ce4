"""Finds the best elements along an axis. Elements are compared as integer keys, of which the greatest is the best."""

from __future__ import annotations

import operator
from collections.abc import Callable

from tensorglass.backends.cpu.isa import CpuTarget
from tensorglass.backends.cpu.kernel import SCALAR, Kernel, Lanes, Operand, fitted_width
from tensorglass.backends.cpu.llvm.values import Index, Val
from tensorglass.ir import dims, ops
from tensorglass.ir.dtypes import DType
from tensorglass.schedule.tensors import Tensor, extent, joint_runs

I32, I64 = DType.I32, DType.I64
_KEPT_PER_TILE = 1024
"""A tile across the kept axes reads this many neighbours at each step, so that memory is read in long runs."""


def top_indices(target: CpuTarget, op: ops.TopIndices, x: Tensor, out: Tensor) -> Kernel:
    if op.count != 1:
        return _by_heap(target, op, x, out)
    kept = joint_runs([axis for axis in x.layout.order if axis != op.axis], [x, out]) or [[]]
    length, lanes = dims.estimate(x.shape[op.axis]), target.lanes(x.dtype.wide)
    is_along = not kept[-1] or (x.strides[op.axis] == 1 and length >= min(lanes, dims.estimate(extent(x, kept[-1]))))
    return (_best_along if is_along else _best_across)(target, op, x, out, kept)


def _key_type(x: Tensor) -> DType:
    return I64 if x.dtype.bits == 64 else I32


def _index_type(x: Tensor, axis: int) -> DType:
    return I32 if dims.bounds(x.shape[axis])[1] < 2**31 else I64


def _key(x: Val, largest: bool) -> Val:
    """The two zeros get one key, and NaN gets the greatest."""
    f, signed = x.function, I64 if x.dtype.bits == 64 else I32
    least, greatest = (int(end) for end in signed.finite_range)
    if x.dtype.is_float:
        bits = x.bits_as(signed)
        key = f.select(bits < 0, least - bits, bits)
    else:
        key = x.bits_as(signed) ^ least if x.dtype in (DType.U32, DType.U64) else x.to(signed)
    key = key if largest else ~key
    return f.select(x.is_nan(), greatest, key) if x.dtype.is_float else key


def _best_along(target: CpuTarget, op: ops.TopIndices, x: Tensor, out: Tensor, kept: list[list[int]]) -> Kernel:
    """Each lane keeps the best of the elements that pass through it, and the lanes are compared at the end."""
    k = Kernel("best index", target)
    source, result = (Operand(k, tensor, [*kept, [op.axis]]) for tensor in (x, out))
    length, keys, indices = x.shape[op.axis], _key_type(x), _index_type(x, op.axis)
    width = fitted_width(length, 2 * target.lanes(keys))
    k.work = x.size * 8 // width + out.size * 30
    with k.tiles(*(extent(x, axes) for axes in kept)) as row:
        best, start = k.variable(k.constant(keys.extremes[0], keys, width)), k.variable(k.constant(0, indices, width))

        def visit(first: Index, lanes: Lanes) -> None:
            key = _key(source.load([*row, first], lanes), op.largest)
            is_better = key > best.value
            if lanes.present is not None:
                is_better &= k.lane_mask(width, lanes.present)
            best.value = k.select(is_better, key, best.value)
            start.value = k.select(is_better, k.index(first).to(indices), start.value)

        k.vectors(0, k.size(length), length, Lanes(len(kept), width), visit)
        is_best = best.value.equals(best.value.fold_lanes(k.maximum))
        candidates = k.select(is_best, start.value + k.vector(range(width), indices), indices.extremes[1])
        result.store([*row, 0], candidates.fold_lanes(k.minimum).to(I64))
    return k


def _best_across(target: CpuTarget, op: ops.TopIndices, x: Tensor, out: Tensor, kept: list[list[int]]) -> Kernel:
    """Each lane is a search of its own. The best so far are kept in scratch memory."""
    k = Kernel("best index", target)
    source, result = (Operand(k, tensor, [*kept, [op.axis]]) for tensor in (x, out))
    *outer, inner = (extent(x, axes) for axes in kept)
    keys, indices = _key_type(x), _index_type(x, op.axis)
    width = fitted_width(inner, target.lanes(keys))
    best_keys, best_indices = k.scratch(keys, _KEPT_PER_TILE), k.scratch(indices, _KEPT_PER_TILE)
    k.work = x.size * 8 // width
    with k.tiles(*outer, dims.ceildiv(inner, _KEPT_PER_TILE)) as (*position, tile):
        start = tile * _KEPT_PER_TILE

        def each_vector(visit: Callable[[Index, Lanes], None]) -> None:
            stop = k.minimum(start + _KEPT_PER_TILE, k.size(inner))
            k.vectors(start, stop, inner, Lanes(len(outer), width), visit)

        def begin(column: Index, lanes: Lanes) -> None:
            (best_keys + (column - start)).store(k.constant(keys.extremes[0], keys, width))
            (best_indices + (column - start)).store(k.constant(0, indices, width))

        def compare(column: Index, lanes: Lanes) -> None:
            best, index = best_keys + (column - start), best_indices + (column - start)
            key = _key(source.load([*position, column, step], lanes), op.largest)
            index.store(k.select(key > best.load(width), k.index(step).to(indices), index.load(width)))
            best.store(k.maximum(best.load(width), key))

        def finish(column: Index, lanes: Lanes) -> None:
            result.store([*position, column, 0], (best_indices + (column - start)).load(width).to(I64), lanes)

        each_vector(begin)
        with k.loop(0, k.size(x.shape[op.axis])) as step:
            each_vector(compare)
        each_vector(finish)
    return k


def _by_heap(target: CpuTarget, op: ops.TopIndices, x: Tensor, out: Tensor) -> Kernel:
    k = Kernel("top indices", target)
    groups = [[axis for axis in range(x.rank) if axis != op.axis], [op.axis]]
    source, result = Operand(k, x, groups), Operand(k, out, groups)
    k.work = x.size + out.size * 100
    with k.tiles(extent(x, groups[0])) as (row,), k.when(k.size(op.count) > 0):

        def select(is_packed: bool) -> None:
            _Heap(k, op, source, result, row, is_packed).select(x.shape[op.axis], target.lanes(_key_type(x)))

        k.branch(_key_type(x) is I32 and k.size(x.shape[op.axis]) <= 2**32, lambda: select(True), lambda: select(False))
    return k


class _Heap:
    """The best elements so far, with the worst of them on top. It lies in the result, where it is finally sorted.

    An entry is an index. If both fit, it is packed with its key instead, so that one comparison orders two entries.
    """

    def __init__(
        self, k: Kernel, op: ops.TopIndices, source: Operand, result: Operand, row: Index, is_packed: bool
    ) -> None:
        self._k, self._op, self._source, self._result, self._row = k, op, source, result, row
        self._is_packed = is_packed

    def select(self, length: dims.Dim, width: int) -> None:
        k, count = self._k, self._k.size(self._op.count)
        with k.loop(0, count) as done:
            self._sift_down(count - 1 - done, self._entry(done), count)

        def scan(first: Index, lanes: Lanes) -> None:
            # A later element must be strictly better to get in, and most vectors have none that is.
            with k.when((self._key_at(first, lanes) > self._key_of(self._get(0))).fold_lanes(operator.or_)):
                with k.loop(
                    k.maximum(first, count), first + (width if lanes.present is None else lanes.present)
                ) as index:
                    with k.when(self._key_at(index) > self._key_of(self._get(0))):
                        self._sift_down(0, self._entry(index), count)

        k.vectors(count // width * width, k.size(length), length, Lanes(1, width), scan)
        with k.loop(1, count) as done:
            last = self._get(count - done)
            self._put(count - done, self._get(0))
            self._sift_down(0, last, count - done)
        with k.loop(0, count if self._is_packed else 0) as place:
            self._put(place, ~self._get(place) & 2**32 - 1)

    def _sift_down(self, start: Index, entry: Val, size: Index) -> None:
        """Puts `entry` at `start`, and moves it below all that are worse."""
        k = self._k
        place = k.variable(start)
        with k.forever() as leave_if:
            left = place.value * 2 + 1
            leave_if(left >= size)
            right = k.minimum(left + 1, size - 1)
            worse = k.select(self._beats(self._get(left), self._get(right)), right, left)
            leave_if(self._beats(self._get(worse), entry))
            self._put(place.value, self._get(worse))
            place.value = worse
        self._put(place.value, entry)

    def _beats(self, a: Val, b: Val) -> Val:
        if self._is_packed:
            return a > b
        first, second = self._key_of(a), self._key_of(b)
        return (first > second) | (first.equals(second) & (a < b))

    def _entry(self, index: Index) -> Val:
        """The index is inverted, so that a tie goes to the lower one."""
        position = self._k.index(index)
        return self._key_at(index).to(I64) << 32 | ~position & 2**32 - 1 if self._is_packed else position

    def _key_of(self, entry: Val) -> Val:
        return (entry >> 32).to(I32) if self._is_packed else self._key_at(entry)

    def _key_at(self, index: Index, lanes: Lanes = SCALAR) -> Val:
        return _key(self._source.load([self._row, index], lanes), self._op.largest)

    def _get(self, place: Index) -> Val:
        return self._result.load([self._row, place])

    def _put(self, place: Index, entry: Val) -> None:
        self._result.store([self._row, place], entry)
