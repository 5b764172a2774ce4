"""Tiled attention. The scores never leave the registers, as a running maximum keeps the softmax exact."""

from __future__ import annotations

import math

from tensorglass.backends.gpu import scalars
from tensorglass.backends.gpu.kernel import Kernel, Span, block_for
from tensorglass.backends.gpu.target import GpuTarget, Precision
from tensorglass.backends.gpu.tiles import LEAST_SIDE
from tensorglass.ir import dims
from tensorglass.ir.dtypes import DType
from tensorglass.schedule.formulas import Formula, Sink
from tensorglass.schedule.tensors import Tensor, extent

F32 = DType.F32


def attention(
    target: GpuTarget,
    precision: Precision,
    q: Tensor,
    keys: Tensor,
    v: Tensor,
    score: Formula,
    zero_nan_rows: bool,
    sink: Sink,
) -> Kernel:
    """All the operands have the result's leading axes. Query heads that share their keys are rows of one tile."""
    out, last, operand = sink.tensor, q.rank - 1, precision.operand
    batch_axes = [axis for axis in range(last - 1) if (keys.strides[axis], v.strides[axis]) != (0, 0)]
    row_axes = [axis for axis in range(last) if axis not in batch_axes]
    # Registers run out with split float32 operands, with wide heads, and with a mask that fills a tile.
    has_full_mask = any(0 not in mask.strides[-2:] for mask in score.operands)
    widest = max(map(dims.estimate, (q.shape[-1], out.shape[-1])))
    most_keys = LEAST_SIDE if operand is F32 else 64 >> ((widest > 64) + has_full_mask)
    most_head = (32 if widest > 64 else 64) if operand is F32 else 128
    height, length = block_for(extent(q, row_axes), 64, LEAST_SIDE), block_for(keys.shape[-1], most_keys, LEAST_SIDE)
    heads = Span.of("head", q, [last], block_for(q.shape[-1], most_head, LEAST_SIDE), 1)
    along_keys = Span.of("key", keys, [last], length, 1)

    k = Kernel(f"{precision.name} attention", target, [q, keys, v, *score.operands, *sink.tensors], warps=4, stages=2)
    columns = Span.of("column", out, [last], block_for(out.shape[-1], most_head, LEAST_SIDE), 1)
    batch, column, row = k.grid(Span.of("batch", out, batch_axes), columns, Span.of("row", out, row_axes, height, 0))
    largest = k.variable(scalars.filled((height, 1), -math.inf, F32), "largest")
    total = k.variable(scalars.filled((height, 1), 0, F32), "total")
    mixed = k.variable(scalars.filled(k.tile_shape, 0, F32), "mixed")
    with k.loop(along_keys) as key:
        products = k.variable(scalars.filled((height, length), 0, F32), "products")
        with k.loop(heads) as head:
            down = k.index(heads._replace(dimension=0), head.first).on(last - 1)
            queries = scalars.read_operand(k, q, [batch, row, head], operand, "q")
            across = scalars.read_operand(k, keys, [batch, down, key], operand, "k")
            k.do(f"{products} = {precision.multiply_add(queries, across, products)}")
        scores = scalars.evaluate(k, score, [batch, row, key], products)
        if exists := k.all_of(key.inside):
            scores = k.let(f"tl.where({exists}, {scores}, float('-inf'))", "scores")
        raised = k.variable(f"tl.maximum({largest}, tl.max({scores}, 1, keep_dims=True))", "raised")
        shift = k.let(f"tl.where({raised} == float('-inf'), 0.0, {raised})", "shift")
        weights, decay = k.let(f"tl.exp({scores} - {shift})", "weights"), k.let(f"tl.exp({largest} - {shift})", "decay")
        down = k.index(along_keys._replace(dimension=0), key.first).on(last - 1)
        values = scalars.read_operand(k, v, [batch, down, column], operand, "v")
        share, kept = (k.let(f"tl.where({x} == {x}, {x}, 0.0)") if zero_nan_rows else x for x in (weights, decay))
        narrow = scalars.convert(k, share, F32, operand)
        k.do(f"{mixed} = {precision.multiply_add(narrow, values, f'{mixed} * {kept}')}")
        k.do(f"{total} = {total} * {decay} + tl.sum({weights}, 1, keep_dims=True)")
        k.do(f"{largest} = {raised}")
    # A sum over no keys is zero. One over keys that are all masked is NaN, like its softmax.
    # Weights of zero in place of such a softmax still give NaN for a value that is not finite.
    is_defined = f"{total} > 0" if zero_nan_rows else f"{k.size(along_keys.extent)} > 0"
    scalars.finish(
        k, sink, [batch, row, column], k.let(f"tl.where({is_defined}, {mixed} / {total}, {mixed} * 0.0)", "result")
    )
    return k
