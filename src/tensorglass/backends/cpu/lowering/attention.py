"""Attention: one way for many queries and one for few, chosen at run time if need be."""

from __future__ import annotations

from tensorglass.backends.cpu.kernels import attention, decode_attention
from tensorglass.backends.cpu.lowering.table import Site, lowers
from tensorglass.ir import dims, ops
from tensorglass.ir.types import with_rank
from tensorglass.schedule.formulas import Formula


@lowers(ops.Attention)
def attend(site: Site, op: ops.Attention) -> None:
    scheduler, sink = site.scheduler, site.sink()
    (*batch, queries, _), rank = sink.tensor.shape, sink.tensor.rank
    q, keys, v, *masks = site.tensors
    if v.strides[-1] not in (0, 1):
        v = scheduler.in_order(v, range(v.rank))
    q, keys, v = (tensor.broadcast((*batch, *tensor.shape[-2:])) for tensor in (q, keys, v))
    scores = (*batch, queries, keys.shape[-1])

    def launch_decode() -> None:
        score = Formula(op.score, tuple(mask.broadcast(scores) for mask in masks))
        records = decode_attention.span_records(site.target, q, v)
        flops = op.flops([value.type for value in site.operands], site.node.output.type)
        scheduler.launch(decode_attention.attend_to_spans(site.target, q, keys, v, score, records), records, flops)
        scheduler.launch(decode_attention.merge_spans(site.target, records, v, op.zero_nan_rows, sink), sink.tensor)

    def launch_tiled() -> None:
        site.launch(attention.attention(site.target, q, keys, v, by_query, op.zero_nan_rows, sink))

    # Without a cache there are as many keys as queries, so few queries mean little work.
    can_decode = q.strides[-1] == keys.strides[-2] == 1 and queries != keys.shape[-1]
    is_decode = dims.at_most(queries, decode_attention.MOST_QUERIES) if can_decode else 0
    if is_decode == 1:
        launch_decode()
        return
    # This kernel's vectors run along the queries. The copy is made out here, so that all layers share it.
    across_queries = (*range(rank - 2), rank - 1, rank - 2)
    ranked = [mask.broadcast(with_rank(mask.shape, rank)) for mask in masks]
    laid_out = [mask if mask.strides[-2] in (0, 1) else scheduler.in_order(mask, across_queries) for mask in ranked]
    by_query = Formula(op.score, tuple(mask.broadcast(scores) for mask in laid_out))
    scheduler.either(is_decode, launch_decode, launch_tiled)
