"""Matmuls, attention and embeddings."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tensorglass.errors import UnsupportedError
from tensorglass.formats.composite.attention import attend
from tensorglass.formats.composite.einsum import einsum
from tensorglass.formats.composite.operands import fitting
from tensorglass.formats.torch.registry import Scalar, aten
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import with_rank

IN_TRAINING = "it was exported in training mode; call eval() on the module first"


aten("mm.default", "bmm.default", "matmul", "mv", "dot")(tb.matmul)


@aten("linear")
def linear(x: Value, weight: Value, bias: Value | None) -> Value:
    y = tb.matmul(x, tb.swap_last_axes(weight) if weight.rank > 1 else weight)
    return y + bias if bias else y


@aten("addmm.default", "baddbmm.default", "addmv")
def add_matmul(x: Value, a: Value, b: Value, beta: Scalar, alpha: Scalar) -> Value:
    """With a `beta` of 0, a NaN in `x` does not show."""
    y = tb.matmul(a, b)
    y = y if alpha == 1 else tb.cast(y, y.dtype.wide) * alpha
    if beta == 0:
        return y
    x = fitting(x, y.shape)
    x = x if beta == 1 else tb.cast(x, x.dtype.wide) * beta
    return y + x if x.dtype is y.dtype else tb.cast(y, y.dtype.wide) + tb.cast(x, x.dtype.wide)


@aten("_grouped_mm", note="Only a matrix whose rows are in groups, by one matrix for each group.")
@aten("grouped_mm_fallback", namespace="transformers")
def grouped_matmul(x: Value, weights: Value, ends: Value | None, bias: Value | None = None, *_: object) -> Value:
    """A mixture of experts. Each has a matmul of its own, so its weights are packed ahead and read only if chosen."""
    if ends is None or bias is not None or (x.rank, weights.rank) != (2, 3):
        raise UnsupportedError("only the rows of a matrix can be in groups, and there can be no bias")
    bounds = [0, *tb.sizes_of(ends)]
    parts = [
        tb.matmul(tb.narrow(x, 0, start, end - start), tb.index_axis(weights, 0, group))
        for group, (start, end) in enumerate(itertools.pairwise(bounds))
    ]
    unused = tb.full(tb.require_sizes((x.shape[0] - bounds[-1], weights.shape[2])), 0, x.dtype)
    return tb.concat([*parts, unused], 0)


@aten("einsum")
def einstein_sum(equation: str, operands: Sequence[Value], _path: object, *, result: DType) -> Value:
    return einsum(equation, [tb.cast(x, result) for x in operands])


@aten("embedding")
def embedding(table: Value, indices: Value, *_training_options: object) -> Value:
    """A gather counts a negative index from the end. This refuses it, as PyTorch does."""
    indices = tb.cast(indices, DType.I64)
    return tb.gather(table, tb.where(indices < 0, indices - table.shape[0], indices), 0)


@aten("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout", note="Not in training mode.")
def dropout(x: Value, probability: float, training: bool | None) -> Value:
    if training is not False and probability > 0:
        raise UnsupportedError(IN_TRAINING)
    return x


@aten("native_dropout", note="Not in training mode.")
def dropout_with_mask(x: Value, probability: float, training: bool | None) -> tuple[Value, Value]:
    return dropout(x, probability, training), tb.full(x.shape, True, DType.BOOL)


@aten("scaled_dot_product_attention")
def attention(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    dropout_probability: float,
    is_causal: bool,
    scale: float | None,
    _grouped: bool = False,
) -> Value:
    if dropout_probability > 0:
        raise UnsupportedError(IN_TRAINING)
    rank = max(q.rank, k.rank, v.rank)
    q, k, v = (tb.reshape(x, with_rank(x.shape, max(rank, 4))) for x in (q, k, v))
    batch = tb.broadcast_shape(q.shape[:-3], tb.broadcast_shape(k.shape[:-3], v.shape[:-3]))
    shared = dims.broadcast(k.shape[-3], v.shape[-3])
    heads = shared if q.shape[-3] == 1 else q.shape[-3]

    def in_one_batch(x: Value, count: Dim) -> Value:
        x = tb.broadcast_to(x, (*batch, count, *x.shape[-2:]))
        return tb.reshape(x, (dims.product(batch), *x.shape[-3:]))

    q, k, v = in_one_batch(q, heads), in_one_batch(k, shared), in_one_batch(v, shared)
    if mask and mask.rank > 3 and len(batch) > 1:
        mask = in_one_batch(mask, mask.shape[-3])
    allowed, bias = (mask, None) if mask and mask.dtype is DType.BOOL else (None, mask)
    if is_causal:
        earlier = tb.iota(k.shape[2]) <= tb.iota(q.shape[2], 0, 2)
        allowed = allowed & earlier if allowed else earlier
    y = attend(q, k, v, scale, bias=bias, allowed=allowed, zero_masked_rows=mask is not None).output
    return tb.reshape(y, (*batch, *y.shape[1:])[-rank:])


@aten("_scaled_dot_product_flash_attention_for_cpu", note="Not the second result, which only training needs.")
def flash_attention(
    q: Value, k: Value, v: Value, dropout_probability: float, is_causal: bool, mask: Value | None, scale: float | None
) -> list[Value]:
    return [attention(q, k, v, mask, dropout_probability, is_causal, scale)]
