"""Attention for a query or two, as in a decode step. Vectors run along the head, so no lane is wasted.

Its time is that of reading the keys and values. So a tile takes one span of them for all the heads that share them,
and a second kernel merges the spans' softmaxes. Spans have a fixed length, so no result depends on the threads.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from tensorglass.backends.cpu import storage, vector_math
from tensorglass.backends.cpu.isa import CpuTarget
from tensorglass.backends.cpu.kernel import Kernel, Lanes, Operand
from tensorglass.backends.cpu.kernels import microkernel
from tensorglass.backends.cpu.kernels.attention import softmax_shift, weigh_by_zero
from tensorglass.backends.cpu.kernels.microkernel import CACHE_LINE, SumAxis
from tensorglass.backends.cpu.kernels.regions import BoundFormula, BoundSink
from tensorglass.backends.cpu.llvm.values import Index, Pointer, Val
from tensorglass.ir import dims
from tensorglass.ir.dtypes import DType
from tensorglass.schedule.formulas import Formula, Sink
from tensorglass.schedule.repeats import written_once
from tensorglass.schedule.tensors import Axes, Tensor, extent

F32 = DType.F32
MOST_QUERIES = 3
_SPAN = 128
_MOST_HEADS = 8
_MOST_VECTORS = 8

_LARGEST, _TOTAL = 0, 1
"""A span's record has its largest score and the total of its weights in one vector, and then its weighted values."""


def span_records(target: CpuTarget, q: Tensor, v: Tensor) -> Tensor:
    """Room for a record of each head, query and span. A long prompt, which takes another kernel, needs no more."""
    lanes, queries = target.lanes(F32), dims.minimum(q.shape[-2], MOST_QUERIES)
    spans, vectors = dims.ceildiv(v.shape[-2], _SPAN), 1 + dims.ceildiv(v.shape[-1], lanes)
    return Tensor.temporary(F32, (extent(q, range(q.rank - 2)), queries, spans, vectors * lanes))


@written_once
def attend_to_spans(target: CpuTarget, q: Tensor, keys: Tensor, v: Tensor, score: Formula, records: Tensor) -> Kernel:
    """Queries and keys must be contiguous along the head."""
    return _SpanAttention(target, q, keys, v, score, records).k


@written_once
def merge_spans(target: CpuTarget, records: Tensor, v: Tensor, zero_nan_rows: bool, sink: Sink) -> Kernel:
    k, lanes = Kernel("attention merge", target), target.lanes(F32)
    source, result = Operand(k, records, [[0], [1], [2]], read_only=True), BoundSink.of(k, sink, _groups(v))
    (items, queries, spans, _), count = records.shape, v.shape[-2]
    value_size, record_size = dims.static([v.shape[-1], records.shape[-1]])
    outputs = k.scratch(F32, record_size)
    k.work = records.size

    with k.tiles(items, queries) as (item, query):
        largest, total = k.variable(k.constant(-math.inf, F32)), k.variable(k.constant(0, F32))
        with k.loop(0, k.size(spans)) as span:
            largest.value = k.maximum(largest.value, source.load([item, query, span], offset=_LARGEST))
        shift = softmax_shift(largest.value)
        with k.loop(0, value_size, lanes) as column:
            (outputs + column).store(k.constant(0, F32, lanes))
        with k.loop(0, k.size(spans)) as span:
            record = source.at([item, query, span])
            factor = vector_math.exp_flushed((record + _LARGEST).load() - shift)
            total.value = factor.fma((record + _TOTAL).load(), total.value)
            with k.loop(0, value_size, lanes) as column:
                place = outputs + column
                place.store(factor.fma((record + (lanes + column)).load(lanes), place.load(lanes)))

        divisor = total.value
        inverse = k.select(~(divisor > 0) if zero_nan_rows else k.index(k.size(count)).equals(0), 1, 1.0 / divisor)
        if zero_nan_rows:
            traffic = k.bytes  # which the values are no part of, as they are so seldom read
            with k.when(divisor.is_nan()):
                weigh_by_zero(k, Operand(k, v, _groups(v)), item, count, value_size, outputs)
            k.bytes = traffic

        def store(column: Index, part: Lanes) -> None:
            result.store([item, query, column], (outputs + column).load(lanes) * inverse, part)

        k.vectors(0, value_size, value_size, Lanes(2, lanes), store)
    return k


def _groups(x: Tensor) -> list[Axes]:
    return [range(x.rank - 2), [x.rank - 2], [x.rank - 1]]


def _heads_in_a_tile(keys: Tensor, v: Tensor) -> int:
    """How many neighbouring heads have the same keys and values, or as large a factor of that as registers allow."""
    sharing = 1
    for axis in reversed(range(keys.rank - 2)):
        size = keys.shape[axis]
        if not isinstance(size, int) or (size != 1 and (keys.strides[axis], v.strides[axis]) != (0, 0)):
            break
        sharing *= size
    return next(heads for heads in range(_MOST_HEADS, 0, -1) if sharing % heads == 0)


def _lane_sums(vectors: Sequence[Val]) -> Val:
    """Lane i is the sum of vector i. It is a transposition that adds as it goes, and so has half the shuffles."""
    size, step = len(vectors), 1
    while step < size:
        low = [size + lane - step if lane & step else lane for lane in range(size)]
        high = [position + step for position in low]
        vectors = [a.shuffle(low, b) + a.shuffle(high, b) for a, b in zip(vectors[::2], vectors[1::2], strict=True)]
        step *= 2
    return vectors[0]


def _prefetch(start: Pointer, elements: int) -> None:
    for offset in range(0, elements, CACHE_LINE // start.dtype.itemsize):
        (start + offset).prefetch(2)


class _SpanAttention:
    """So that memory is never idle, scoring prefetches the span's values, and adding those the next span's keys."""

    def __init__(self, target: CpuTarget, q: Tensor, keys: Tensor, v: Tensor, score: Formula, records: Tensor) -> None:
        self.k = k = Kernel("decode attention", target)
        self.q, self.keys, self.v = (Operand(k, tensor, _groups(q), read_only=True) for tensor in (q, keys, v))
        self.score, self.records = BoundFormula.of(k, score, _groups(q)), Operand(k, records, [[0], [1], [2]])
        self.depth, self.value_size = dims.static([q.shape[-1], v.shape[-1]])
        self.lanes, self.heads = target.lanes(F32), _heads_in_a_tile(keys, v)
        self.count = keys.shape[-1]
        self.weights = k.scratch(F32, self.heads * _SPAN)
        self.items, queries, spans, _ = records.shape
        k.work = self.items * queries * self.count * (self.depth + self.value_size + 32) // self.lanes

        with k.tiles(self.items // self.heads, queries, spans) as (group, self.query, self.span):
            self.item, self.start = group * self.heads, self.span * _SPAN
            self.stop = k.minimum(self.start + _SPAN, k.size(self.count))
            k.vectors(self.start, self.stop, self.count, Lanes(2, self.lanes), self._score_keys)
            with k.loop(0, self.heads) as head:
                self._weigh(head)
            vectors = min((target.isa.registers - 2) // (self.heads + 1), _MOST_VECTORS)
            self.width = self.lanes << vectors.bit_length() - 1
            k.vectors(0, self.value_size, self.value_size, Lanes(2, self.width), self._add_values)

    def _record(self, head: Index) -> Pointer:
        return self.records.at([self.item + head, self.query, self.span])

    def _score_keys(self, first: Index, along: Lanes) -> None:
        k, lanes = self.k, self.lanes
        present = lanes if along.present is None else along.present
        offsets = [k.minimum(i, present - 1) * k.size(self.keys.stride(2)) for i in range(lanes)]
        values = self.v.at([self.item, first, 0])
        with k.loop(0, self.heads) as head:
            with k.loop(head, present, self.heads) as i:
                _prefetch(values + i * k.size(self.v.stride(1)), self.value_size)
            dots = [k.variable(k.constant(0, F32, lanes)) for _ in range(lanes)]

            def add(d: Index, part: Lanes) -> None:
                factor = self.q.load([self.item + head, self.query, d], part._replace(axis=2))
                keys = self.keys.at([self.item, d, first])
                for offset, dot in zip(offsets, dots, strict=True):
                    raw = (keys + offset).load(lanes, part.present)
                    dot.value = factor.fma(storage.decode(raw, self.keys.dtype, k.target.isa), dot.value)

            k.vectors(0, self.depth, self.depth, Lanes(1, lanes), add)
            sums = _lane_sums([dot.value for dot in dots])
            scores = self.score.evaluate([self.item + head, self.query, first], along, sums).splat(lanes)
            if along.present is not None:
                scores = k.select(k.lane_mask(lanes, along.present), scores, -math.inf)
            (self.weights + (head * _SPAN + first - self.start)).store(scores)

    def _weigh(self, head: Index) -> None:
        k, lanes, weights = self.k, self.lanes, self.weights + head * _SPAN
        largest, total = k.variable(k.constant(-math.inf, F32, lanes)), k.variable(k.constant(0, F32, lanes))
        with k.loop(0, self.stop - self.start, lanes) as key:
            largest.value = k.maximum(largest.value, (weights + key).load(lanes))
        (self._record(head) + _LARGEST).store(top := largest.value.fold_lanes(k.maximum))
        shift = softmax_shift(top)
        with k.loop(0, self.stop - self.start, lanes) as key:
            (weights + key).store(weight := vector_math.exp_flushed((weights + key).load(lanes) - shift))
            total.value += weight
        (self._record(head) + _TOTAL).store(total.value.fold_lanes(operator.add))

    def _add_values(self, column: Index, part: Lanes) -> None:
        k, lanes, count = self.k, self.lanes, self.k.size(self.count)
        existing = part.present if isinstance(part.present, int) else self.width
        parts = [(at, Lanes(2, lanes, min(existing - at, lanes))) for at in range(0, existing, lanes)]

        is_last = k.index(self.stop).equals(count)
        next_item = k.select(is_last, k.minimum(self.item + self.heads, k.size(self.items - 1)), self.item)
        next_start = k.select(is_last, 0, self.stop)
        # Each pass over the values prefetches its share of every key.
        share = -(-self.depth // -(-self.value_size // self.width))
        next_keys = self.keys.at([next_item, column // self.width * share, 0])

        def values(base: Index, extra: int) -> list[Val]:
            _prefetch(next_keys + k.minimum(next_start + base + extra, count) * k.size(self.keys.stride(2)), share)
            return [self.v.load([self.item, self.start + base + extra, column + at], some) for at, some in parts]

        rows = [self.weights + head * _SPAN for head in range(self.heads)]
        zeros = [[k.constant(0, F32, lanes)] * len(parts)] * self.heads
        sums = microkernel.multiply(k, F32, rows, [SumAxis(self.stop - self.start, 1)], values, zeros)
        for head, row in enumerate(sums):
            microkernel.spill(self._record(head) + (lanes + column), [row])
