"""The fused calls that nn.MultiheadAttention and nn.TransformerEncoderLayer make for inference."""

from __future__ import annotations

from tensorglass.formats.composite.attention import attend, join_heads, split_heads
from tensorglass.formats.torch.operators.matmul import linear
from tensorglass.formats.torch.operators.norms import layer_norm
from tensorglass.formats.torch.registry import aten
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value

_PADDING_MASK = 1
"""The `mask_type` of a mask with the shape [batch, keys]. The others broadcast against the scores as they are."""


@aten("_native_multi_head_attention")
def multi_head_attention(
    query: Value,
    key: Value,
    value: Value,
    width: int,
    heads: int,
    in_weight: Value,
    in_bias: Value,
    out_weight: Value,
    out_bias: Value,
    mask: Value | None,
    need_weights: bool,
    average_weights: bool,
    mask_type: int | None,
) -> tuple[Value, Value | None]:
    """Even a mask of floats is not added to the scores: each element other than zero hides a key."""
    projections = zip((query, key, value), *(tb.split(x, 0, [width] * 3) for x in (in_weight, in_bias)), strict=True)
    q, k, v = (split_heads(linear(*operands), heads) for operands in projections)
    if mask and mask_type == _PADDING_MASK and mask.rank == 2:
        mask = tb.unsqueeze(mask, 1, 2)
    attended = attend(q, k, v, allowed=mask and ~tb.cast(mask, DType.BOOL), zero_masked_rows=False)
    weights = tb.reduce("mean", attended.weights, [1], keep=False) if average_weights else attended.weights
    joined = tb.cast(join_heads(attended.output), query.dtype)
    return linear(joined, out_weight, out_bias), weights if need_weights else None


@aten("_transformer_encoder_layer_fwd")
def encoder_layer(
    x: Value,
    width: int,
    heads: int,
    in_weight: Value,
    in_bias: Value,
    out_weight: Value,
    out_bias: Value,
    use_gelu: bool,
    norm_first: bool,
    epsilon: float,
    first_scale: Value,
    first_shift: Value,
    second_scale: Value,
    second_shift: Value,
    up_weight: Value,
    up_bias: Value,
    down_weight: Value,
    down_bias: Value,
    mask: Value | None,
    mask_type: int | None,
) -> Value:
    def attention(x: Value) -> Value:
        weights = in_weight, in_bias, out_weight, out_bias
        return multi_head_attention(x, x, x, width, heads, *weights, mask, False, False, mask_type)[0]

    def feed_forward(x: Value) -> Value:
        hidden = linear(x, up_weight, up_bias)
        return linear(tb.apply("gelu", hidden) if use_gelu else tb.maximum(hidden, 0), down_weight, down_bias)

    def normalized(x: Value, scale: Value, shift: Value) -> Value:
        return tb.cast(layer_norm(x, [width], scale, shift, epsilon), x.dtype)

    for block, *affine in ((attention, first_scale, first_shift), (feed_forward, second_scale, second_shift)):
        x = x + block(normalized(x, *affine)) if norm_first else normalized(x + block(x), *affine)
    return x
