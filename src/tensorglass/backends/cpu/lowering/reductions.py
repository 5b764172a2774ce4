"""Reductions: in one kernel, or in two if there are too few results to share among threads."""

from __future__ import annotations

from tensorglass.backends.cpu.kernels import reductions
from tensorglass.backends.cpu.lowering.table import Site, lowers
from tensorglass.ir import dims, ops
from tensorglass.ir.types import common_shape


@lowers(ops.Reduce)
def reduce(site: Site, op: ops.Reduce) -> None:
    shape = common_shape(*(value.shape for value in site.operands))
    order = site.order(shape)
    source, sink = site.source(shape, order), site.sink(order)
    parts = reductions.count_parts(site.target, op, source, sink)

    def launch_whole() -> None:
        site.launch(reductions.reduce(site.target, op, source, sink))

    def launch_in_parts() -> None:
        k, partial = reductions.reduce_parts(site.target, op, source, sink, parts)
        site.scheduler.launch(k, partial, site.node.op.flops([x.type for x in site.node.inputs], site.node.output.type))
        site.scheduler.launch(reductions.merge_parts(site.target, op, source, partial, sink), sink.tensor)

    site.scheduler.either(dims.at_most(parts, reductions.FEWEST_PARTS - 1), launch_whole, launch_in_parts)
