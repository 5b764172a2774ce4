import numpy as np
import pytest
from support.contrib_models import case, check, reals
from support.onnx_models import assert_same, run, run_onnxruntime

import tensorglass as tg

Q, K, V = (reals(2, 3, 8, seed=seed) for seed in range(3))
PARTLY = {"rotary_embedding_dim": 4, "num_heads": 2}


def mask_of(kind, keys):
    bits = (reals(2, 3, keys) > 0).astype(np.int32)
    bits[..., 0] = 1
    return {
        "none": None,
        "ends": np.int32([2, keys]),
        "both": np.int32([2, keys, 0, 1]),
        "packed": np.int32([2, keys, 0, 3, 6, 0, keys, 2 * keys]),
        "keys": bits[:, 0],
        "pairs": bits,
    }[kind]


@pytest.mark.parametrize("mask", ["none", "ends", "packed", "keys", "pairs"])
@pytest.mark.parametrize(("held", "causal"), [(0, 0), (0, 1), (2, 0), (2, 1)])
def test_multi_head(mask, held, causal):
    pasts = reals(2, 2, 2, held, 4) if held else ()
    inputs = (Q, K, V, reals(24), mask_of(mask, held + 3), reals(1, 2, 3, held + 3), *pasts)
    check("MultiHeadAttention", *inputs, num_heads=2, unidirectional=causal, outputs=("y", "keys", "values"))


def test_cross_attention():
    check("MultiHeadAttention", Q, reals(2, 5, 8), reals(2, 5, 12), reals(28), num_heads=2, scale=0.2)
    check("MultiHeadAttention", Q, *reals(2, 2, 2, 5, 4), reals(24), num_heads=2)
    check("MultiHeadAttention", Q, K, V, None, mask_of("keys", 3), num_heads=2, mask_filter_value=-1.0)


@pytest.mark.parametrize(("queries", "keys", "held"), [(3, 5, 0), (1, 4, 0), (4, 2, 0), (2, 4, 2)])
def test_unidirectional_cross_attention(queries, keys, held):
    inputs = (reals(2, queries, 8), *reals(2, 2, keys, 8), None, None, None, *(reals(2, 2, 2, held, 4) if held else ()))
    sizes = {0: (2, "queries", 8), 1: (2, "keys", 8), 2: (2, "keys", 8)}
    check("MultiHeadAttention", *inputs, fed=sizes, num_heads=2, unidirectional=1, outputs=("y", "keys", "values"))


def test_packed_operands():
    want = run_onnxruntime(*case("MultiHeadAttention", Q, K, V, num_heads=2))
    stacked = np.stack([x.reshape(2, 3, 2, 4) for x in (Q, K, V)], 3)
    assert_same(run(*case("MultiHeadAttention", stacked, num_heads=2)), want)
    assert_same(run(*case("MultiHeadAttention", Q, stacked[:, :, :, 1:], num_heads=2)), want)


@pytest.mark.parametrize("mask", ["none", "ends", "both", "packed", "keys", "pairs"])
@pytest.mark.parametrize(("held", "causal"), [(0, 0), (2, 0), (2, 1)])
def test_attention(mask, held, causal):
    past, bias = (reals(2, 2, 2, held, 4), None) if held else (None, reals(2, 1, 3, 3))
    inputs = (Q, reals(8, 24) / 3, reals(24), mask_of(mask, held + 3), past, bias)
    check("Attention", *inputs, num_heads=2, unidirectional=causal, outputs=("y", "present")[: 1 + bool(held)])


def test_attention_with_wider_values():
    check("Attention", Q, reals(8, 28) / 3, reals(28), num_heads=2, qkv_hidden_sizes=[8, 8, 12])


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [np.int64([2]), np.int64([[0, 4, 1], [5, 5, 2]])])
@pytest.mark.parametrize("shape", [(2, 3, 16), (2, 2, 3, 8)])
@pytest.mark.parametrize(("pairs", "options"), [(4, {}), (2, PARTLY), (4, PARTLY)])
def test_rotary_embedding(interleaved, positions, shape, pairs, options):
    check("RotaryEmbedding", reals(*shape), positions, *reals(2, 6, pairs), interleaved=interleaved, **options)


def test_a_wide_rotary_table_may_be_an_input():
    sizes = {0: (2, 3, 16), 2: ("rows", "width"), 3: ("rows", "width")}
    check("RotaryEmbedding", reals(2, 3, 16), np.int64([2]), *reals(2, 6, 4), fed=sizes, **PARTLY)


@pytest.mark.parametrize("layout", [0, 1])
@pytest.mark.parametrize(
    ("shape", "sections", "options"),
    [
        ((2, 3, 32), [4, 2, 2], {"num_heads": 2}),
        ((2, 2, 3, 16), [1, 4, 3], {"interleaved": 1, "scale": 1.5}),
        ((2, 3, 32), [3, 2, 1], {"num_heads": 2, "rotary_embedding_dim": 12}),
    ],
)
def test_multimodal_rotary_embedding(layout, shape, sections, options):
    inputs = (reals(*shape), np.arange(18).reshape(3, 2, 3) % 7, *reals(2, 7, sum(sections)))
    check("MRotaryEmbedding", *inputs, mrope_section=sections, mrope_layout=layout, **options)


def test_refusals():
    with pytest.raises(tg.Error, match="do_rotary"):
        run(*case("Attention", Q, reals(8, 24), num_heads=2, do_rotary=1))
    with pytest.raises(tg.Error, match="past_sequence_length"):
        run(*case("MultiHeadAttention", Q, K, V, *[None] * 5, np.int32(0), num_heads=2))
