"""Finds the best elements along an axis."""

from __future__ import annotations

from tensorglass.backends.cpu.isa import CpuTarget
from tensorglass.backends.cpu.kernel import Kernel, Operand
from tensorglass.backends.cpu.llvm.values import Index, Val
from tensorglass.ir import ops
from tensorglass.schedule.tensors import Tensor, extent


def top_indices(target: CpuTarget, op: ops.TopIndices, x: Tensor, out: Tensor) -> Kernel:
    """The result is a heap with its worst member on top while the axis is scanned, and is then sorted in place."""
    k = Kernel("top indices", target)
    groups = [[axis for axis in range(x.rank) if axis != op.axis], [op.axis]]
    source, result = Operand(k, x, groups), Operand(k, out, groups)
    length, count = k.size(x.shape[op.axis]), k.size(op.count)
    k.work = x.size * 4 + out.size * 100
    with k.tiles(extent(x, groups[0])) as (row,), k.when(count > 0):

        def beats(i: Index, j: Index) -> Val:
            a, b = source.load([row, i]), source.load([row, j])
            better, tied = a > b if op.largest else a < b, a.equals(b)
            if a.dtype.is_float:
                better, tied = better | (a.is_nan() & ~b.is_nan()), tied | (a.is_nan() & b.is_nan())
            return better | (tied & (k.index(i) < j))

        def get(place: Index) -> Val:
            return result.load([row, place])

        def sift_down(start: Index, item: Val, size: Index) -> None:
            """Put `item` at `start`, and move it below all that are worse."""
            place = k.variable(start)
            with k.forever() as leave_if:
                left = place.value * 2 + 1
                leave_if(left >= size)
                right = k.minimum(left + 1, size - 1)
                worse = k.select(beats(get(left), get(right)), right, left)
                leave_if(beats(get(worse), item))
                result.store([row, place.value], get(worse))
                place.value = worse
            result.store([row, place.value], item)

        with k.loop(0, count) as done:
            sift_down(count - 1 - done, k.index(done), count)
        with k.loop(count, length) as candidate, k.when(beats(candidate, get(0))):
            sift_down(0, k.index(candidate), count)
        with k.loop(1, count) as done:
            last = get(count - done)
            result.store([row, count - done], get(0))
            sift_down(0, last, count - done)
    return k
