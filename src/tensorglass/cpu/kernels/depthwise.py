"""Convolution in which each output channel reads one input channel. Vectors run along the channels."""

from __future__ import annotations

import functools

from tensorglass.cpu.isa import Target
from tensorglass.cpu.kernel import Kernel, Lanes, Operand, extent, fitted_width
from tensorglass.cpu.kernels import microkernel
from tensorglass.cpu.kernels.product import drain, windows
from tensorglass.cpu.kernels.regions import Sink
from tensorglass.cpu.llvm.values import Index, Val
from tensorglass.cpu.tensors import Tensor
from tensorglass.ir import dims, ops

_MOST_UNROLLED_TAPS = 7


def supports(target: Target, x: Tensor, w: Tensor, groups: int) -> bool:
    multiplier = dims.static(w.shape)[0] // groups
    return w.shape[1] == 1 and groups > 1 and multiplier > 0 and target.lanes(x.dtype) % multiplier == 0


def depthwise(target: Target, op: ops.Conv, x: Tensor, w: Tensor, sink: Sink) -> Kernel:
    """A tile is a run of neighbouring outputs, which share most of the inputs that they load."""
    k = Kernel("depthwise conv", target)
    out, rank = sink.tensor, x.rank
    channels, _, *kernel = dims.static(w.shape)
    multiplier, length = channels // op.groups, out.shape[-1]
    stride, dilation = op.window.strides[-1], op.window.dilations[-1]
    unrolled = kernel[-1] if kernel[-1] <= _MOST_UNROLLED_TAPS else 1
    looped = [*kernel[:-1], kernel[-1] // unrolled]
    outer = [0, *range(2, rank - 1)]

    viewed = windows(x, out.shape[2:], looped, op.window.strides, op.window.dilations)
    source = Operand(k, viewed, [outer, [rank - 1], [1], *([axis] for axis in range(rank, viewed.rank))])
    weights = Operand(k, w, [[0], *([axis] for axis in range(2, rank))])
    result = sink.bind(k, [outer, [rank - 1], [1]])
    width = fitted_width(channels, target.lanes(x.dtype))
    run = _run_length(length, min(target.isa.registers - unrolled - 1, 8 if unrolled > 3 else 10))
    k.work = out.size * (dims.product(kernel) + sink.epilogue.region.cost + 4) // width

    def compute(row: Index, first: Index, count: int, channel: Index, lanes: Lanes) -> None:
        sums = [k.variable(k.constant(0, x.dtype.wide, width)) for _ in range(count)]
        present = lanes.present // multiplier if isinstance(lanes.present, int) else None

        def load(taps: list[Index], position: int) -> Val:
            at = [row, first, channel // multiplier, *taps]
            value = source.load(at, Lanes(2, width // multiplier, present), position * k.size(x.strides[-1]))
            return (
                value if multiplier == 1 or value.lanes == 1 else value.shuffle([i // multiplier for i in range(width)])
            )

        def accumulate(*taps: Index) -> None:
            if len(taps) < len(looped):
                with k.loop(0, looped[len(taps)]) as tap:
                    accumulate(*taps, tap)
                return
            factors = [
                weights.load([channel, *taps[:-1], taps[-1] + tap], lanes._replace(axis=0)) for tap in range(unrolled)
            ]
            uses = sorted((i * stride + tap * dilation, i, tap) for i in range(count) for tap in range(unrolled))
            loaded = functools.cache(lambda position: load(list(taps), position))
            for position, i, tap in uses:
                sums[i].value = loaded(position).fma(factors[tap], sums[i].value)

        accumulate()
        drain(k, result, [[total.value] for total in sums], [row, first, channel], lanes.present)

    with k.tiles(extent(out, outer)) as (row,):

        def sweep_channels(first: Index, count: int) -> None:
            k.vectors(0, channels, channels, Lanes(2, width), functools.partial(compute, row, first, count))

        microkernel.row_tiles(k, 0, k.size(length), length, run, sweep_channels)
    return k


def _run_length(length: dims.Dim, most: int) -> int:
    """Runs of equal length if they can be had, since a short last one wastes the multiply-add units."""
    return -(-length // -(-length // most)) if isinstance(length, int) and length else min(most, 8)
