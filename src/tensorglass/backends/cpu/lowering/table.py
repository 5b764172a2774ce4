"""The CPU's table from op to lowering. The modules beside it enter those that are the CPU's own."""

from tensorglass.backends import lowering
from tensorglass.backends.cpu.isa import CpuTarget
from tensorglass.backends.cpu.kernels import elementwise, masks, reductions, selection
from tensorglass.ir import ops
from tensorglass.schedule import sites

Site = sites.Site[CpuTarget]
lowers: sites.Lowerings[CpuTarget] = sites.Lowerings()
lowers[ops.Pointwise] = lowering.pointwise(elementwise.pointwise)
lowers[ops.Softmax] = lowering.reduction(reductions.softmax)
lowers[ops.Norm] = lowering.reduction(reductions.norm)
lowers[ops.Pool] = lowering.reduction(reductions.pool)
lowers[ops.Cumulative] = lowering.direct(reductions.cumulative, keeps_order=True)
lowers[ops.TopIndices] = lowering.direct(selection.top_indices)
lowers[ops.TruePositions] = lowering.direct(masks.true_positions)
lowers[ops.Iota] = lowering.direct(elementwise.iota)
lowers[ops.Sizes] = lowering.direct(elementwise.sizes)
lowers[ops.Tick] = lowering.direct(elementwise.tick)
