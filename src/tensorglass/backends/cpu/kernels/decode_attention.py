"""Attention for a query or two, as in a decode step. Vectors run along the head, so no lane is wasted."""

from __future__ import annotations

import functools
import math
import operator

from tensorglass.backends.cpu import vector_math
from tensorglass.backends.cpu.isa import CpuTarget
from tensorglass.backends.cpu.kernel import Kernel, Lanes, Operand
from tensorglass.backends.cpu.kernels import microkernel
from tensorglass.backends.cpu.kernels.attention import weigh_by_zero
from tensorglass.backends.cpu.kernels.microkernel import SumAxis
from tensorglass.backends.cpu.kernels.regions import BoundFormula, BoundSink
from tensorglass.backends.cpu.llvm.values import Index, Val, transposed
from tensorglass.ir import dims
from tensorglass.ir.dtypes import DType
from tensorglass.schedule.formulas import Formula, Sink
from tensorglass.schedule.tensors import Tensor, extent

F32 = DType.F32
MOST_QUERIES = 3
_KEY_BLOCK = 512
_VALUE_VECTORS = 8


def decode_attention(
    target: CpuTarget, q: Tensor, keys: Tensor, v: Tensor, score: Formula, zero_nan_rows: bool, sink: Sink
) -> Kernel:
    """Queries and keys must be contiguous along the head."""
    k = Kernel("decode attention", target)
    groups = [range(q.rank - 2), [q.rank - 2], [q.rank - 1]]
    query_source, key_source, value_source = (Operand(k, tensor, groups, read_only=True) for tensor in (q, keys, v))
    scoring, result = BoundFormula.of(k, score, groups), BoundSink.of(k, sink, groups)
    (depth, value_size), count, lanes = dims.static([q.shape[-1], v.shape[-1]]), keys.shape[-1], target.lanes(F32)
    pitch = -(-value_size // lanes) * lanes
    weights, outputs = k.scratch(F32, _KEY_BLOCK), k.scratch(F32, pitch)
    k.work = extent(q, range(q.rank - 1)) * count * (depth + value_size + 32) // lanes

    def score_keys(first: Index, along: Lanes) -> None:
        dots = [k.variable(k.constant(0, F32, lanes)) for _ in range(lanes)]
        indices = [
            k.minimum(first + i, k.size(count - 1)) if along.present is not None else first + i for i in range(lanes)
        ]

        def add(d: Index, part: Lanes) -> None:
            factor = query_source.load([item, query, d], part._replace(axis=2))
            for key, dot in zip(indices, dots, strict=True):
                dot.value = factor.fma(key_source.load([item, d, key], part), dot.value)

        k.vectors(0, depth, depth, Lanes(1, lanes), add)
        sums = functools.reduce(operator.add, transposed([dot.value for dot in dots]))
        scores = scoring.evaluate([item, query, first], along, sums).splat(lanes)
        if along.present is not None:
            scores = k.select(k.lane_mask(lanes, along.present), scores, -math.inf)
        (weights + (first - start)).store(scores)
        block_largest.value = k.maximum(block_largest.value, scores)

    def add_values(decay: Val) -> None:
        for first in range(0, value_size, _VALUE_VECTORS * lanes):
            columns = range(first, min(first + _VALUE_VECTORS * lanes, value_size), lanes)

            def values(base: Index, extra: int, columns: range = columns) -> list[Val]:
                return [
                    value_source.load([item, start + base + extra, c], Lanes(2, lanes, min(value_size - c, lanes)))
                    for c in columns
                ]

            initial = [[(outputs + column).load(lanes) * decay for column in columns]]
            microkernel.spill(
                outputs + first, microkernel.multiply(k, F32, [weights], [SumAxis(stop - start, 1)], values, initial)
            )

    with k.tiles(extent(q, groups[0]), q.shape[-2]) as (item, query):
        microkernel.spill(outputs, [[k.constant(0, F32, lanes)] * (pitch // lanes)])
        largest, total = k.variable(k.constant(-math.inf, F32)), k.variable(k.constant(0, F32, lanes))
        with k.loop(0, k.size(count), _KEY_BLOCK) as start:
            stop, before = k.minimum(start + _KEY_BLOCK, k.size(count)), largest.value
            block_largest = k.variable(before.splat(lanes))
            k.vectors(start, stop, count, Lanes(2, lanes), score_keys)
            largest.value = block_largest.value.fold_lanes(k.maximum)
            shift = k.select(largest.value.equals(-math.inf), 0, largest.value)
            total.value *= (decay := vector_math.exp_flushed(before - shift))
            with k.loop(0, stop - start, lanes) as key:
                (weights + key).store(weight := vector_math.exp_flushed((weights + key).load(lanes) - shift))
                total.value += weight
            add_values(decay)

        divisor = total.value.fold_lanes(operator.add)
        inverse = k.select(~(divisor > 0) if zero_nan_rows else k.index(k.size(count)).equals(0), 1, 1.0 / divisor)
        if zero_nan_rows:
            with k.when(divisor.is_nan()):
                weigh_by_zero(k, value_source, item, count, value_size, outputs)

        def store(column: Index, part: Lanes) -> None:
            result.store([item, query, column], (outputs + column).load(lanes) * inverse, part)

        k.vectors(0, value_size, value_size, Lanes(2, lanes), store)
    return k
