"""Lists the true elements of a mask."""

from __future__ import annotations

from tensorglass.backends.cpu.isa import CpuTarget
from tensorglass.backends.cpu.kernel import Kernel, Lanes, Operand
from tensorglass.backends.cpu.llvm.values import Index
from tensorglass.ir import ops
from tensorglass.ir.dtypes import DType
from tensorglass.schedule.tensors import Tensor

_WORD = DType.U32


def true_positions(target: CpuTarget, op: ops.TruePositions, x: Tensor, out: Tensor) -> Kernel:
    """The bools become the bits of a word, so that only the true ones cost a step.

    Another kernel has counted them. Even if the two disagreed, this one would stay inside its result.
    """
    k = Kernel("true positions", target)
    source, result, found = Operand(k, x, [[0]]), Operand(k, out, [[0]]), k.variable(0)

    def visit(start: Index, lanes: Lanes) -> None:
        truths = source.load([start], lanes).splat(lanes.width)
        bits = k.variable(
            (truths if lanes.present is None else truths & k.lane_mask(lanes.width, lanes.present)).bits_as(_WORD)
        )
        with k.forever() as leave_if:
            leave_if(bits.value.equals(0))
            leave_if(found.value >= k.size(op.count))
            lowest = k.call(f"llvm.cttz.i{_WORD.bits}", [bits.value, k.constant(True, DType.BOOL)], _WORD)
            result.store([found.value], lowest.to(DType.I64) + start)
            found.value += 1
            bits.value &= bits.value - 1

    k.vectors(0, k.size(x.size), x.size, Lanes(0, _WORD.bits), visit)
    return k
