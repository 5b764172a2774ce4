"""Sliding windows: where a tap lands, and the kernels that treat each channel alone."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from tensorglass.backends.gpu import scalars
from tensorglass.backends.gpu.kernel import Index, Kernel, Span, block_for
from tensorglass.backends.gpu.target import GpuTarget
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Shape
from tensorglass.ir.dtypes import DType
from tensorglass.schedule.formulas import Formula, Sink
from tensorglass.schedule.tensors import Axes, Tensor, extent

_MOST_CHANNELS = 64
_MOST_UNROLLED = 7
_MOST_LOADS_AT_ONCE = 100
"""In elements, for each thread."""


def window_position(
    k: Kernel,
    window: ops.Window,
    x: Tensor,
    row: Index,
    positions: Shape,
    tap: Sequence[str],
    has_tap: Sequence[str] = (),
) -> list[Index]:
    """The image and the spatial position in `x`, for a `row` that counts the result's images and `positions`.

    A position in the padding does not exist. The spatial axes are the last.
    """
    image, *outputs = k.unflatten(row.name, [x.shape[0], *positions])
    at = [row._replace(name=image, axes=[0]), row.on()]
    for axis, output, offset, stride, dilation, before, after in zip(
        range(x.rank - len(tap), x.rank), outputs, tap, *window, strict=True
    ):
        corner = k.linear((output, stride), ("1", -before), hint="corner")
        position = k.linear((corner, 1), (offset, dilation), hint="position")
        tests = [f"({position} >= 0)"] * (before != 0) + [f"({position} < {k.size(x.shape[axis])})"] * (after != 0)
        in_image = [k.let(" & ".join(tests), "in_image")] if tests else []
        at.append(Index(position, [axis], (*row.inside, *has_tap, *in_image)))
    return at


def _grid(k: Kernel, out: Tensor, channels: Axes) -> list[Index]:
    positions = [axis for axis in range(out.rank) if axis not in channels]
    is_planar = all(out.strides[axis] != 1 for axis in channels)
    count, width = extent(out, channels), 1 if is_planar else block_for(extent(out, channels), _MOST_CHANNELS)
    while width > 16 and isinstance(count, int) and -count % width > count / 8:
        width //= 2
    threads = k.warps * k.target.architecture.warp
    height = block_for(extent(out, positions), threads * k.target.elements_per_thread(dims.estimate(out.size)) // width)
    return k.grid(Span.of("row", out, positions, height, 0), Span.of("channel", out, channels, width, 1))


def _taps(k: Kernel, kernel: Sequence[int]) -> Iterator[Index]:
    """Where registers allow there is no loop, so that the loads of all the taps are in flight together."""
    count, threads = math.prod(kernel), k.warps * k.target.architecture.warp
    if count * max(math.prod(k.tile_shape) // threads, 2) <= _MOST_LOADS_AT_ONCE:
        yield from (Index(str(tap)) for tap in range(count))
    else:
        with k.loop(Span("tap", (), count), unroll=min(kernel[-1], _MOST_UNROLLED)) as tap:
            yield tap


def depthwise(target: GpuTarget, op: ops.Conv, x: Tensor, w: Tensor, sink: Sink) -> Kernel:
    """Each channel may have several filters."""
    filters, _, *kernel = dims.static(w.shape)
    k = Kernel(f"depthwise conv {'x'.join(map(str, kernel))}", target, [x, w, *sink.tensors])
    each, dtype = filters // op.groups, DType.I32 if op.widens else x.dtype.wide
    sink = sink.map(lambda tensor: tensor.split_axis(1, op.groups, each))
    x = x.split_axis(1, op.groups, 1).broadcast((x.shape[0], op.groups, each, *x.shape[2:]))
    row, channel = _grid(k, sink.tensor, [1, 2])
    total = k.variable(scalars.filled(k.tile_shape, 0, dtype), "total")
    for tap in _taps(k, kernel):
        at = window_position(k, op.window, x, row, sink.tensor.shape[3:], k.unflatten(tap.name, kernel))
        value = scalars.read_operand(k, x, [*at, channel], dtype, "x")
        weight = scalars.read_operand(k, w, [channel.on(0), tap.on(*range(2, w.rank))], dtype, "w")
        k.do(f"{total} = tl.fma({value}, {weight}, {total})" if dtype.is_float else f"{total} += {value} * {weight}")
    scalars.finish(k, sink, [row, channel], total)
    return k


def pool(target: GpuTarget, op: ops.Pool, source: Formula, sink: Sink) -> Kernel:
    k = Kernel(f"{op.kind} pool", target, [*source.operands, *sink.tensors])
    dtype = source.region.dtype.wide
    row, channel = _grid(k, sink.tensor, [1])
    total = k.variable(scalars.filled(k.tile_shape, op.fill(dtype), dtype), "total")
    for tap in _taps(k, op.kernel):
        offsets = k.unflatten(tap.name, op.kernel)
        at = window_position(k, op.window, source.operands[0], row, sink.tensor.shape[2:], offsets)
        value = scalars.evaluate(k, source, [*at, channel])
        if op.window.is_padded:
            in_image = k.all_of(mask for index in at for mask in index.inside)
            value = k.let(f"tl.where({in_image}, {value}, {scalars.constant(k, op.fill(dtype), dtype)})")
        k.do(f"{total} = {scalars.apply(k, 'max' if op.kind == 'max' else 'add', dtype, total, value)}")
    if op.kind == "mean":
        total = scalars.apply(k, "div", dtype, total, scalars.constant(k, math.prod(op.kernel), dtype))
    scalars.finish(k, sink, [row, channel], total)
    return k
