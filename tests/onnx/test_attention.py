import numpy as np
import pytest
from support.onnx_models import assert_same
from support.single_nodes import check_node, compute, noise

from tensorglass.errors import Error


def plain_attention(q, k, v, bias):
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
    weights = np.exp(q @ k.swapaxes(2, 3) / q.shape[3] ** 0.5 + bias)
    return weights / weights.sum(3, keepdims=True) @ v


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("kv_heads", [1, 2, 4])
@pytest.mark.parametrize("mask_shape", [(5,), (3, 5), (4, 1, 5), (2, 1, 3, 5), (2, 4, 3, 5)])
def test_masks_broadcast_over_grouped_heads(mask_shape, kv_heads, symbolic):
    inputs = noise(2, 4, 3, 8), noise(2, kv_heads, 5, 8), noise(2, kv_heads, 5, 6), noise(*mask_shape)
    assert_same(compute("Attention", *inputs, opset=24, symbolic=symbolic), [plain_attention(*inputs)])


def test_a_masked_row_is_zero_but_nan_from_the_inputs_shows():
    q, kv = noise(1, 1, 3, 4), noise(1, 1, 2, 4)
    q[0, 0, 1] = np.nan
    mask = np.array([[False, False], [True, True], [True, False]])
    want = np.float32([[[[0] * 4, [np.nan] * 4, kv[0, 0, 0]]]])
    assert_same(compute("Attention", q, kv, kv, mask, opset=23), [want])


def test_an_empty_cache():
    q, kv, past = noise(1, 2, 3, 4), noise(1, 1, 3, 4), noise(1, 1, 0, 4)
    want = plain_attention(q, kv, kv, np.triu(np.full((3, 3), -np.inf, np.float32), 1))
    assert_same(compute("Attention", q, kv, kv, None, past, past, is_causal=1, opset=23, outputs=3), [want, kv, kv])


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(("kv_shape", "mask_shape"), [((1, 3, 5, 8), (3, 5)), ((1, 2, 5, 8), (1, 2, 3, 5))])
def test_heads_that_do_not_fit(kv_shape, mask_shape, symbolic):
    kv = noise(*kv_shape)
    with pytest.raises(Error):
        compute("Attention", noise(1, 4, 3, 8), kv, kv, noise(*mask_shape), opset=23, symbolic=symbolic)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_partial_rotation_of_packed_heads(interleaved):
    inputs = noise(2, 3, 16), noise(7, 2), noise(7, 2, seed=1), np.int64([[0, 1, 2], [6, 5, 4]])
    options = {"num_heads": 2, "rotary_embedding_dim": 4, "interleaved": interleaved}
    check_node("RotaryEmbedding", *inputs, opset=23, **options)
