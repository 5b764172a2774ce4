"""Kernels that visit each element of their result once: scalar regions, copies, and lookups by index."""

from __future__ import annotations

from collections.abc import Sequence

from tensorglass.backends.gpu import scalars
from tensorglass.backends.gpu.kernel import Index, Kernel, Span, block_for
from tensorglass.backends.gpu.target import GpuTarget
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.layout import Layout
from tensorglass.runtime.abi import Register
from tensorglass.schedule.formulas import Formula, Sink
from tensorglass.schedule.tensors import Tensor, extent, joint_runs

TILE_ELEMENTS = 1024
_TRANSPOSING_SIDE = 32


def walk(k: Kernel, tensors: Sequence[Tensor]) -> list[Index]:
    """A grid over tensors of one shape. Columns follow the first one's memory, and rows that of any which differs."""
    first, target = tensors[0], k.target
    per_thread = 8 if target.decodes else target.elements_per_thread(dims.estimate(first.size))
    elements = per_thread * k.warps * target.architecture.warp
    *outer, inner = joint_runs(first.layout.order, tensors) or [[]]
    crossing = [t for t in tensors if inner and t.strides[inner[-1]] not in (0, 1)]
    across = next((run for run in outer for t in crossing if t.strides[run[-1]] == 1), None)
    rest = [axis for run in outer if run is not across for axis in run]
    batch, rows = (rest, across) if across else ([], rest)
    if not rows:
        return k.grid(Span.of("column", first, inner, _block(extent(first, inner), elements), 1))
    reserved = block_for(extent(first, rows), _TRANSPOSING_SIDE) if across else 1
    # A decoder's graph lasts only while its grids stay the same, so a row that grows gets long blocks.
    width = (_block if target.decodes else block_for)(extent(first, inner), elements // reserved)
    height = _block(extent(first, rows), elements // width)
    spans = Span.of("row", first, rows, height, 0), Span.of("column", first, inner, width, 1)
    return k.grid(Span.of("batch", first, batch), *spans)


def _block(size: Dim, most: int) -> int:
    return block_for(size, most) if isinstance(size, int) else most


def pointwise(target: GpuTarget, formula: Formula, out: Tensor, name: str = "pointwise") -> Kernel:
    k = Kernel(name, target, tensors := [out, *formula.operands])
    at = walk(k, tensors)
    scalars.write(k, out, at, scalars.evaluate(k, formula, at))
    return k


def copy(target: GpuTarget, x: Tensor, out: Tensor, name: str = "copy") -> Kernel:
    x, out = as_raw(x, out)
    return pointwise(target, Formula.copying(x, out), out, name)


def add_parts(target: GpuTarget, parts: Tensor, sink: Sink) -> Kernel:
    """Finishes a split sum. The last axis of `parts` counts them."""
    k, last = Kernel("add parts", target, [parts, *sink.tensors]), parts.rank - 1
    at = walk(k, [*sink.tensors, parts.only_axes(range(last))])
    terms = (scalars.read(k, parts, [*at, Index(str(part), [last])]) for part in range(*dims.static(parts.shape[-1:])))
    scalars.finish(k, sink, at, k.let(" + ".join(terms), "total"))
    return k


def pad_channels(target: GpuTarget, x: Tensor, out: Tensor) -> Kernel:
    """Copies images that have a few channels, and fills the further channels of `out` with zeros."""
    k, (width,) = Kernel("layout copy", target, [x, out]), dims.static(out.shape[1:2])
    rows = Span.of("row", out, [0, *range(2, out.rank)], TILE_ELEMENTS // width, 0)
    row, channel = k.grid(rows, Span.of("channel", out, [1], width, 1))
    given = k.index(Span.of("channel", x, [1], width, 1), "0")
    k.store(out, [row, channel], scalars.read_operand(k, x, [row, given], out.dtype, "x"))
    return k


def as_raw(x: Tensor, out: Tensor) -> tuple[Tensor, Tensor]:
    """Elements that are only moved need no decoding."""
    raw = DType.named(f"uint{8 * x.dtype.itemsize}")
    return (x._replace(dtype=raw), out._replace(dtype=raw)) if x.dtype is out.dtype else (x, out)


def iota(target: GpuTarget, op: ops.Iota, out: Tensor) -> Kernel:
    k = Kernel("iota", target, [out])
    (position,) = walk(k, [out])
    k.store(out, [position], scalars.convert(k, position.name, k.index_type, DType.I64))
    return k


def sizes(target: GpuTarget, op: ops.Sizes, out: Tensor) -> Kernel:
    k = Kernel("sizes", target, [out])
    for position, dim in enumerate(op.values):
        value = scalars.constant(k, dim, DType.I64) if isinstance(dim, int) else k.argument(dim, DType.I64, "size")
        k.store(out, [Index(str(position), range(out.rank))], value)
    return k


def tick(target: GpuTarget, op: ops.Tick, out: Tensor) -> Kernel:
    k = Kernel("tick", target, [out])
    counters = k.argument(Register.TICKS, DType.U64, "counters", is_pointer=True)
    k.store(out, [], f"tl.atomic_add({counters} + {int(op.repeatable)}, 1) + 1")
    return k


def checked_index(k: Kernel, indices: Tensor, at: Sequence[Index], size: Dim, axis: int) -> Index:
    """An index that is out of range is reported, and does not exist."""
    given = scalars.convert(k, k.load(indices, at, "index"), indices.dtype, DType.I64)
    limit = k.let(f"tl.cast({k.size(size)}, tl.int64)", "limit")
    is_valid = k.let(f"({given} >= -{limit}) & ({given} < {limit})", "is_valid")
    exists = [mask for index in at for mask in index.inside]
    record = k.argument(Register.SCRATCH, DType.I64, "fault", is_pointer=True)
    site = k.argument(Register.PC, DType.I64, "site")
    is_bad = k.all_of([k.let(f"~{is_valid}"), *exists])
    k.do(f"lib.report_bad_index({record}, {site}, {given}, {limit}, {is_bad})")
    index = k.let(f"tl.where({given} < 0, {given} + {limit}, {given})", "index")
    return Index(scalars.convert(k, index, DType.I64, k.index_type), [axis], (is_valid, *exists))


def _with_last_axis(tensor: Tensor, source: Tensor, axis: int) -> Tensor:
    """With one more axis, along which it moves as `source` does along `axis`."""
    shape, strides, offset = tensor.layout
    return tensor.with_layout(Layout((*shape, source.shape[axis]), (*strides, source.strides[axis]), offset))


def gather(target: GpuTarget, x: Tensor, indices: Tensor, axis: int, out: Tensor) -> Kernel:
    k = Kernel("gather", target, [out, x, indices])
    k.bytes = 2 * out.distinct_bytes + indices.distinct_bytes
    x, out = as_raw(x, out)
    first, positions = x.first_along(axis, out.shape), indices.spread(axis, out.shape)
    at = walk(k, [out, first, positions])
    index = checked_index(k, positions, at, x.shape[axis], out.rank)
    scalars.write(k, out, at, scalars.read(k, _with_last_axis(first, x, axis), [*at, index]))
    return k


def resample(target: GpuTarget, op: ops.Resample, x: Tensor, indices: Tensor, weights: Tensor, out: Tensor) -> Kernel:
    axis = op.axis
    k = Kernel("resample", target, [out, x, indices, weights])
    first = x.first_along(axis, out.shape)
    positions, factors = (table.only_axes([0]).spread(axis, out.shape) for table in (indices, weights))
    at = walk(k, [out, first, positions, factors])
    total = k.variable(scalars.filled(k.tile_shape, 0, out.dtype.wide), "total")
    with k.loop(Span("tap", [out.rank], indices.shape[1]), unroll=4) as tap:
        given = k.load(_with_last_axis(positions, indices, 1), [*at, tap], "index")
        clamped = f"tl.minimum(tl.maximum({given}, 0), {k.size(dims.minimum(x.shape[axis], 2**31) - 1)})"
        exists = tuple(mask for index in at for mask in index.inside)
        index = Index(scalars.convert(k, k.let(clamped, "index"), DType.I32, k.index_type), [out.rank], exists)
        value = scalars.read(k, _with_last_axis(first, x, axis), [*at, index])
        k.do(f"{total} += {value} * {scalars.read(k, _with_last_axis(factors, weights, 1), [*at, tap], 'weight')}")
    scalars.write(k, out, at, total)
    return k
