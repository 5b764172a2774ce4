"""Kernels that do nothing but push one limit of the machine, for the roofline."""

from __future__ import annotations

from tensorglass.backends.cpu.isa import CpuTarget
from tensorglass.backends.cpu.kernel import Kernel
from tensorglass.backends.cpu.kernels.dots import Dot
from tensorglass.ir import dims
from tensorglass.ir.dtypes import DType
from tensorglass.schedule.tensors import Tensor

_STEPS = 1_000
"""For each thread, so that a run takes as long on a large machine."""
_STREAMS = 4


def multiply_add(target: CpuTarget, out: Tensor, dot: Dot | None) -> tuple[Kernel, int]:
    """Independent multiply-adds in registers, and how many operations that is. Each tile stores one element."""
    k = Kernel("multiply-add probe", target)
    lanes, result = target.lanes(DType.F32), k.pointer(out)
    chains, (tiles,) = target.isa.registers * 3 // 4, dims.static(out.shape)
    steps = _STEPS * target.threads
    with k.tiles(tiles) as (tile,):
        seed = k.index(tile).to(DType.F32).splat(lanes) * 1e-6
        sums = [k.variable(seed + float(chain)) for chain in range(chains)]
        with k.loop(0, steps):
            for total in sums:
                if dot is None:
                    total.value = total.value.fma(seed, 1.0)
                else:  # the sum is a factor too, or LLVM would take the product out of the loop
                    words = total.value.bits_as(dot.sums)
                    total.value = dot.multiply_add(words, seed.bits_as(dot.sums), words).bits_as(DType.F32)
        (result + tile).store(sum((total.value for total in sums), seed).fold_lanes(lambda a, b: a + b))
    k.work = tiles * steps * chains
    return k, 2 * lanes * k.work * (dot.group if dot else 1)


def stream(target: CpuTarget, x: Tensor, out: Tensor) -> Kernel:
    """Reads each row of `x` as a few streams at once, and stores its sum."""
    k = Kernel("memory probe", target)
    lanes, source, result = 2 * target.lanes(DType.F32), k.pointer(x), k.pointer(out)
    rows, length = dims.static(x.shape)
    with k.tiles(rows) as (row,):
        sums = [k.variable(k.constant(0, DType.F32, lanes)) for _ in range(_STREAMS)]
        with k.loop(0, length // _STREAMS, lanes) as position:
            for part, total in enumerate(sums):
                total.value += (source + (row * length + part * length // _STREAMS + position)).load(lanes)
        (result + row).store(sum((total.value for total in sums[1:]), sums[0].value).fold_lanes(lambda a, b: a + b))
    k.work = x.size
    return k
