"""Finds the best elements along an axis."""

from __future__ import annotations

from tensorglass.backends.gpu import scalars
from tensorglass.backends.gpu.kernel import Index, Kernel, Span, block_for
from tensorglass.backends.gpu.kernels.reductions import ReductionLoops
from tensorglass.backends.gpu.target import GpuTarget
from tensorglass.ir import dims, ops
from tensorglass.ir.dtypes import DType
from tensorglass.schedule.tensors import Tensor

_MOST_SELECTED = 64
_RANKED_BLOCK = 64


def top_indices(target: GpuTarget, op: ops.TopIndices, x: Tensor, out: Tensor) -> Kernel:
    return (_select if dims.provably_at_most(op.count, _MOST_SELECTED) else _rank)(target, op, x, out)


def _key(k: Kernel, op: ops.TopIndices, x: Tensor, at: list[Index]) -> str:
    return k.let(f"lib.sort_key({scalars.read(k, x, at)}, {op.largest})", "key")


def _select(target: GpuTarget, op: ops.TopIndices, x: Tensor, out: Tensor) -> Kernel:
    """A selection sort: each pass over the axis finds the best element that ranks below the last one found."""
    loops = ReductionLoops("top indices", target, x, [op.axis], [x, out])
    k, wide, column_shape = loops.k, x.dtype.wide, (loops.shape[0], 1)
    key_type = DType.named(f"int{wide.bits}") if wide.is_float else wide
    worst, best = key_type.finite_range
    nowhere = k.index_type.finite_range[1]
    previous_key = k.variable(scalars.filled(column_shape, best, key_type), "previous_key")
    previous = k.variable(scalars.filled(column_shape, -1, k.index_type), "previous")
    with k.loop(Span("place", [op.axis], op.count)) as place:
        keys = k.variable(scalars.filled(loops.shape, worst, key_type), "keys")
        positions = k.variable(scalars.filled(loops.shape, nowhere, k.index_type), "positions")
        with k.loop(loops.columns) as column:
            candidate = f"{_key(k, op, x, [loops.row, column])}, {column.name}"
            tests = (
                f"lib.precedes({previous_key}, {previous}, {candidate})",
                f"lib.precedes({candidate}, {keys}, {positions})",
            )
            is_better = k.let(" & ".join([*tests, *column.inside]), "is_better")
            k.do(f"{keys} = tl.where({is_better}, {_key(k, op, x, [loops.row, column])}, {keys})")
            k.do(f"{positions} = tl.where({is_better}, {column.name}, {positions})")
        k.do(f"{previous_key} = tl.reduce({keys}, 1, lib.max, keep_dims=True)")
        tied = k.let(f"tl.where({keys} == {previous_key}, {positions}, {nowhere})", "tied")
        k.do(f"{previous} = tl.reduce({tied}, 1, lib.min, keep_dims=True)")
        k.store(out, [loops.row, place], scalars.convert(k, previous, k.index_type, DType.I64))
    return k


def _rank(target: GpuTarget, op: ops.TopIndices, x: Tensor, out: Tensor) -> Kernel:
    """An element's place is the number of those that precede it. The work is quadratic, but all of it is parallel."""
    k = Kernel("top indices by rank", target, [x, out])
    block, others = block_for(x.shape[op.axis], _RANKED_BLOCK), [axis for axis in range(x.rank) if axis != op.axis]
    row, own = k.grid(Span.of("row", x, others), Span.of("own", x, [op.axis], block, 0))
    k.tile_count *= dims.minimum(op.count, 1)
    counts = k.variable(scalars.filled((block, block), 0, k.index_type), "counts")
    with k.loop(Span.of("other", x, [op.axis], block, 1)) as other:
        ahead = f"lib.precedes({_key(k, op, x, [row, other])}, {other.name}, {_key(k, op, x, [row, own])}, {own.name})"
        k.do(f"{counts} += ({' & '.join([ahead, *other.inside])}).to({scalars.type_name(k.index_type)})")
    place = k.let(f"tl.sum({counts}, 1, keep_dims=True)", "place")
    wanted = Index(place, [op.axis], (k.let(f"{place} < {k.size(op.count)}", "is_wanted"), *own.inside))
    k.store(out, [row, wanted, own.on()], scalars.convert(k, own.name, k.index_type, DType.I64))
    return k
