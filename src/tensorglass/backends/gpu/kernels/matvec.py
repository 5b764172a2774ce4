"""One row times constant weights, as in decoding. Memory sets its speed, so it uses no tensor cores.

A program takes a few whole columns of the weights, and asks for all of them at once.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensorglass.backends.gpu import scalars
from tensorglass.backends.gpu.kernel import Index, Kernel, Span, block_for
from tensorglass.backends.gpu.target import GpuTarget
from tensorglass.backends.gpu.weights import GROUP, PackedWeights
from tensorglass.ir import dims
from tensorglass.ir.dtypes import DType
from tensorglass.runtime.gpu.code import VECTOR_BYTES
from tensorglass.schedule.formulas import Sink
from tensorglass.schedule.tensors import Tensor

F32 = DType.F32
_MOST_WARPS = 8
_LOADS_PER_THREAD = 8


def _start(
    name: str, target: GpuTarget, weights: Tensor, others: Sequence[Tensor], sink: Sink
) -> tuple[Kernel, Index, Index, Span]:
    """The kernel, its row and columns of the result, and the span of a column of `weights`, which is its last axis."""
    architecture, (count, length), last = target.architecture, dims.static(weights.shape), sink.tensor.rank - 1
    lanes = architecture.warp * VECTOR_BYTES // weights.dtype.itemsize
    width = block_for(length, lanes * _MOST_WARPS * _LOADS_PER_THREAD, GROUP)
    warps = block_for(width // lanes, _MOST_WARPS)
    height = block_for(count // (2 * architecture.multiprocessors), max(lanes * warps * _LOADS_PER_THREAD // width, 1))
    k = Kernel(name, target, [weights, *others, *sink.tensors], warps)
    row, column = k.grid(Span.of("row", sink.tensor, range(last)), Span.of("column", sink.tensor, [last], height, 0))
    return k, row, column, Span.of("depth", weights, [1], width, 1)


def matvec(target: GpuTarget, x: Tensor, weights: Tensor, sink: Sink) -> Kernel:
    """`weights` has a row for each column of the result."""
    k, row, column, span = _start("matvec", target, weights, [x], sink)
    total = k.variable(scalars.filled((k.tile_shape[0], 1), 0, F32), "total")
    with k.loop(span) as depth:
        w = scalars.read_operand(k, weights, [column.on(0), depth], F32, "w")
        a = scalars.read_operand(k, x, [row, depth.on(x.rank - 1)], F32, "a")
        k.do(f"{total} += tl.reduce({w} * {a}, 1, lib.add, keep_dims=True)")
    scalars.finish(k, sink, [row, column], total)
    return k


def packed_matvec(target: GpuTarget, x: Tensor, weights: PackedWeights, sink: Sink) -> Kernel:
    words, scales, zeros, bits, block = weights
    k, row, column, span = _start(f"matvec of {bits}-bit weights", target, words, [x, scales], sink)
    last, words_per_block = x.rank - 1, block // weights.per_word
    x = x.split_axis(last, span.extent // GROUP, weights.per_word, GROUP)
    groups = Span("group", [1], span.extent // GROUP, span.block // GROUP, 1)
    total = k.variable(scalars.filled((k.tile_shape[0], 1), 0, F32), "total")
    with k.loop(span) as word:
        packed = k.load(words, [column.on(0), word], "words", zero_outside=True)
        group = k.index(groups, k.coarser(Index(word.first), GROUP).name)
        own_block = k.coarser(group, words_per_block // GROUP)
        scale = scalars.read_operand(k, scales, [column.on(0), own_block], F32, "scale")
        at = [column.on(0), k.coarser(word, words_per_block)] if any(zeros.strides) else []
        zero = scalars.read_operand(k, zeros, at, F32, "zero")
        sums = k.variable(scalars.filled((k.tile_shape[0], span.block), 0, F32), "sums")
        for code in range(weights.per_word):
            a = scalars.read_operand(k, x, [row, word.on(last, last + 2), Index(str(code), [last + 1])], F32, "a")
            k.do(f"{sums} = tl.fma(lib.centered_code({packed}, {zero}, {bits}, {bits * code}), {a}, {sums})")
        k.do(f"{total} += tl.reduce(lib.sum_fours({sums}) * {scale}, 1, lib.add, keep_dims=True)")
    scalars.finish(k, sink, [row, column], total)
    return k
