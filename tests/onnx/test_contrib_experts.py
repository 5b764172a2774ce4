import numpy as np
import pytest
from support.contrib_models import case, check, reals
from support.onnx_models import assert_matches_onnxruntime, assert_same, run
from support.single_nodes import noise

import tensorglass as tg

EXPERTS, HIDDEN, INNER = 4, 32, 64
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "activation_alpha": 1.702, "activation_beta": 1.0}
FED = {0: ("tokens", HIDDEN), 1: ("tokens", EXPERTS)}


def float_layers(gated=False):
    width = INNER * (1 + gated)
    first, second = reals(EXPERTS, width, HIDDEN) / 4, reals(EXPERTS, HIDDEN, INNER) / 4
    return first, reals(EXPERTS, width), second, reals(EXPERTS, HIDDEN)


@pytest.mark.parametrize(
    ("tokens", "options"),
    [
        (1, {"k": 2}),
        (7, {"activation_type": "gelu"}),
        (7, {"activation_type": "silu", "k": 2, "normalize_routing_weights": 1}),
        (7, {"activation_type": "identity", "k": 4}),
        (7, {**SWIGLU, "k": 2, "swiglu_limit": 1.5}),
    ],
)
def test_float_experts(tokens, options):
    layers = float_layers("swiglu_fusion" in options)
    check("MoE", reals(tokens, HIDDEN), reals(tokens, EXPERTS), *layers, fed=FED, **options)


def test_a_batch_with_tied_scores():
    check("MoE", reals(2, 3, HIDDEN), np.zeros((6, EXPERTS), np.float32), *float_layers(), k=2)


def test_older_files_state_the_sizes_of_weights_the_other_way_round():
    first, second = reals(EXPERTS, HIDDEN, INNER), reals(EXPERTS, INNER, HIDDEN)
    check("MoE", reals(5, HIDDEN), reals(5, EXPERTS), first, None, second, k=2)


def test_gates_may_come_before_the_linear_half():
    first, bias, *second = float_layers(gated=True)
    routed, order = (reals(5, HIDDEN), reals(5, EXPERTS)), np.r_[0 : 2 * INNER : 2, 1 : 2 * INNER : 2]
    halves = case("MoE", *routed, first[:, order], bias[:, order], *second, **{**SWIGLU, "swiglu_fusion": 2})
    assert_same(run(*halves), run(*case("MoE", *routed, first, bias, *second, **SWIGLU)))


def test_an_expert_that_is_not_chosen_does_not_touch_the_result():
    first, *rest = float_layers()
    first[0], scores = np.nan, reals(5, EXPERTS) - np.float32([99, 0, 0, 0])
    check("MoE", reals(5, HIDDEN), scores, first, *rest, k=2)


@pytest.mark.parametrize(
    ("bits", "block", "has_zeros", "has_shares", "normalize"),
    [
        (4, 0, False, False, 0),
        (8, 0, False, True, 0),
        (4, 16, True, True, 1),
        (4, 0, True, False, 1),
        (2, 16, False, False, 1),
    ],
)
def test_quantized_experts(bits, block, has_zeros, has_shares, normalize):
    def layer(rows, depth):
        scales = reals(EXPERTS, rows, *([depth // block] if block else [])) / 2 ** (bits + 1)
        zeros = noise(*scales.shape[:-1], -(-scales.shape[-1] * bits // 8), dtype=np.uint8)
        return noise(EXPERTS, rows, depth * bits // 8, dtype=np.uint8), scales, reals(EXPERTS, rows), zeros

    first, second = layer(2 * INNER, HIDDEN), layer(HIDDEN, INNER)
    zeros = (first[3], second[3]) if has_zeros else (None, None)
    shares = np.abs(reals(5, EXPERTS, seed=1)) if has_shares else None
    inputs = (reals(5, HIDDEN), reals(5, EXPERTS), *first[:3], *second[:3], None, None, None, *zeros, None, shares)
    options = {"expert_weight_bits": bits, "normalize_routing_weights": normalize, "block_size": block or None}
    assert_matches_onnxruntime(*case("QMoE", *inputs, fed=FED, k=2, **SWIGLU, **options))


def test_refusals():
    inputs = (reals(5, HIDDEN), reals(5, EXPERTS), *float_layers())
    with pytest.raises(tg.Error, match="use_sparse_mixer"):
        run(*case("MoE", *inputs, use_sparse_mixer=1))
    with pytest.raises(tg.Error, match="can't pick 5"):
        run(*case("MoE", *inputs, k=5))
