"""Convolution in which each output channel reads one input channel. Vectors run along the channels."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from tensorglass.backends.cpu.isa import CpuTarget
from tensorglass.backends.cpu.kernel import Kernel, Lanes, Operand, fitted_width
from tensorglass.backends.cpu.kernels import microkernel, sharing
from tensorglass.backends.cpu.kernels.matmul import drain
from tensorglass.backends.cpu.kernels.regions import BoundSink
from tensorglass.backends.cpu.llvm.values import Index, Val
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Shape
from tensorglass.ir.dtypes import DType
from tensorglass.schedule.bands import Reach
from tensorglass.schedule.formulas import Sink
from tensorglass.schedule.repeats import written_once
from tensorglass.schedule.tensors import Tensor

_MOST_UNROLLED_TAPS = 7


def supports(weights: Shape, groups: int) -> bool:
    """Up to four filters for each channel. With more, the matmul's tile is well enough filled."""
    return weights[1] == 1 and groups > 1 and weights[0] in (groups, 2 * groups, 4 * groups)


def skips_padding(x: Shape, weights: Shape, window: ops.Window) -> bool:
    """Whether the kernel can leave out the taps that fall on padding, so that no padded image is needed."""
    last = (x[-1], window.before[-1], window.after[-1])
    return dims.is_static(last) and max(dims.static((weights[-1], *last[1:]))) <= _MOST_UNROLLED_TAPS


@written_once
def depthwise(target: CpuTarget, op: ops.Conv, x: Tensor, w: Tensor, sink: Sink) -> Kernel:
    """A tile is a run of neighbouring outputs along the last axis, which share most of the inputs that they load."""
    k = Kernel("depthwise conv", target)
    out, rank, window = sink.tensor, x.rank, op.window
    channels, _, *kernel = dims.static(w.shape)
    multiplier, length = channels // op.groups, out.shape[-1]
    stride, dilation, (before,) = window.strides[-1], window.dilations[-1], dims.static(window.before[-1:])
    unrolled = kernel[-1] if kernel[-1] <= _MOST_UNROLLED_TAPS else 1
    spatial = [[axis] for axis in range(2, rank)]
    source, weights = Operand(k, x, [[1], [0], *spatial]), Operand(k, w, [[0], *spatial])
    result = BoundSink.of(k, sink, [[0], *spatial, [1]])
    width = max(fitted_width(channels, target.lanes(x.dtype)), multiplier)
    run = _run_length(length, min(target.isa.registers - unrolled - 1, 8 if unrolled > 3 else 10))
    # Float32 is exact on sums this small, and its multiply-add is one instruction.
    exact = DType.F32 if math.prod(kernel) * 255 * 255 < 2**24 else DType.I32
    dtype = exact if op.widens else x.dtype.wide
    k.work = out.size * (dims.product(kernel) + sink.epilogue.region.cost + 4) // width

    def compute(row: Sequence[Index], first: Index, count: int, channel: Index, lanes: Lanes) -> None:
        sums = [k.variable(k.constant(0, dtype, width)) for _ in range(count)]
        present = lanes.present // multiplier if isinstance(lanes.present, int) else None
        start = first * stride - before

        def load(at: Sequence[Index]) -> Val:
            value = source.load([channel // multiplier, *at], Lanes(0, width // multiplier, present)).to(dtype)
            return value.shuffle([i // multiplier for i in range(width)]) if min(multiplier, value.lanes) > 1 else value

        def accumulate(at: Sequence[Index], taps: Sequence[Index]) -> None:
            axis = len(taps)
            if axis < rank - 3:
                with k.loop(0, kernel[axis]) as tap:
                    position = k.index(row[1 + axis] * window.strides[axis] + tap * window.dilations[axis])
                    position -= k.size(window.before[axis])
                    with k.when(not window.is_padded or (position >= 0) & (position < k.size(x.shape[2 + axis]))):
                        accumulate([*at, position], [*taps, tap])
                return
            with k.loop(0, kernel[-1] // unrolled) as looped:
                factor = functools.cache(
                    lambda tap: weights.load([channel, *taps, looped + tap], lanes._replace(axis=0))
                )
                loaded = functools.cache(lambda offset: load([*at, start + looped * dilation + offset]))
                uses = sorted((i * stride + tap * dilation, i, tap) for i in range(count) for tap in range(unrolled))
                for offset, i, tap in uses:
                    if not (window.is_padded and isinstance(start, int)) or start + offset in range(*inside):
                        sums[i].value = loaded(offset).fma(factor(tap).to(dtype), sums[i].value)

        accumulate(row[:1], [])
        drain(
            k,
            result,
            [[total.value.to(DType.I32 if op.widens else dtype)] for total in sums],
            [*row, first, channel],
            lanes.present,
        )

    rows = out.shape[0], *out.shape[2:-1]
    typical_rows = rows[0] * dims.estimate(dims.product(rows[1:]))
    block = dims.estimate(sharing.block_for_threads(target, channels, channels, width, typical_rows))
    with k.tiles(*rows, -(-channels // block)) as (*row, part):
        own = part * block, k.minimum(part * block + block, channels)

        def over_channels(first: Index, count: int) -> None:
            lanes = Lanes(rank - 1, width)
            k.vectors(*own, channels, lanes, functools.partial(compute, row, first, count))

        if window.is_padded:
            # Runs that touch the padding are written out one by one, so that their taps are chosen now.
            inside, (total,) = dims.static(x.shape[-1:]), dims.static([length])
            reach = (run - 1) * stride + (kernel[-1] - 1) * dilation
            inner = [at for at in range(0, total - run + 1, run) if 0 <= at * stride - before < inside[0] - reach]
            for first in range(0, total, run):
                if first not in inner:
                    over_channels(first, min(run, total - first))
                elif first == inner[0]:
                    with k.loop(first, inner[-1] + 1, run) as position:
                        over_channels(position, run)
        else:
            microkernel.row_tiles(k, 0, k.size(length), length, run, over_channels)
    if rank == 4:
        k.declare_bands(
            dims.product(rows), {x: _rows_read(x, out, window, kernel[0]), out: Reach.of_rows(out, [0, 2], 1)}
        )
    return k


def _rows_read(x: Tensor, out: Tensor, window: ops.Window, taps: int) -> Reach | None:
    """What each row of the result reads of the image."""
    row, sizes = Reach.of_rows(x, [0, 2], 1), (x.shape[2], out.shape[2], window.before[0], window.after[0])
    if row is None or not dims.is_static(sizes):
        return None
    (height, rows, above, below), span = dims.static(sizes), (taps - 1) * window.dilations[0] + 1
    if max(above, below) >= span:
        return None
    return Reach(window.strides[0] * row.span, span * row.span, above * row.span, (rows, height * row.span))


def _run_length(length: dims.Dim, most: int) -> int:
    """Runs of equal length if they can be had, since a short last one wastes the multiply-add units."""
    return -(-length // -(-length // most)) if isinstance(length, int) and length else min(most, 8)
