"""Contributed and retired operators that say what a standard one says, or nearly."""

import numpy as np
import pytest
from support.contrib_models import case, check, reals
from support.onnx_models import assert_same, run
from support.single_nodes import check_node, ints, noise

import tensorglass as tg

IMAGE = reals(2, 3, 6, 5)


@pytest.mark.parametrize(
    ("op", "inputs", "options"),
    [
        (
            "ConvTransposeWithDynamicPads",
            (IMAGE, reals(3, 2, 3, 3), ints(1, 0, 2, 1), reals(2)),
            {"strides": [2, 1], "fed": {0: ("n", 3, 6, 5), 2: (4,)}},
        ),
        ("ExpandDims", (IMAGE, np.int32(-2)), {}),
        ("GatherND", (IMAGE, np.int32([[1, 2], [0, 0]])), {}),
        ("GridSample", (IMAGE, reals(2, 4, 4, 2)), {"mode": "bicubic", "padding_mode": "border"}),
        ("GridSample", (IMAGE, reals(2, 4, 4, 2)), {}),
        ("MatMulInteger16", (noise(3, 4, dtype=np.int16), noise(4, 2, dtype=np.int16) // 4), {}),
        ("Pad", (IMAGE, ints(0, 0, 1, 2, 0, 1, 0, -1), np.float32([3])), {}),
        ("Range", (np.array(2, np.int32), np.int32(7)), {"fed": {0: ()}}),
        ("Range", (np.array(2, np.float32), np.float32(0), np.float32(-0.75)), {"fed": {0: ()}}),
        ("TransposeMatMul", (IMAGE, reals(6, 4)), {"transA": 1, "alpha": 0.5}),
        ("Trilu", (IMAGE, np.int64(1)), {"upper": 0}),
        ("Unique", (np.float32([2, 1, 1, 3, 4, 3]),), {"outputs": ("y", "inverse", "counts")}),
        ("Inverse", (reals(2, 3, 4, 4) + 3 * np.eye(4, dtype=np.float32),), {}),
        (
            "CausalConvWithState",
            (reals(2, 3, 5), reals(3, 1, 4), reals(3), reals(2, 3, 3)),
            {"activation": "silu", "outputs": ("y", "state")},
        ),
        (
            "LinearAttention",
            (*reals(3, 2, 3, 8) / 2, reals(2, 2, 4, 4), -np.abs(reals(2, 3, 2)), np.abs(reals(2, 3, 2)) / 3),
            {"q_num_heads": 2, "kv_num_heads": 2, "outputs": ("y", "state")},
        ),
    ],
    ids=lambda argument: argument if isinstance(argument, str) else "",
)
def test_contributed(op, inputs, options):
    check(op, *inputs, **options)


def test_a_singular_matrix_spoils_only_its_own_inverse():
    x = np.float32([[[1, 2], [2, 4]], [[2, 0], [0, 4]]])
    assert_same(run(*case("Inverse", x)), [np.float32([np.full((2, 2), np.nan), [[0.5, 0], [0, 0.25]]])])


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("Affine", {"alpha": 150.0, "beta": 2.0}),
        ("Crop", {"border": [1, 2, 2, 1]}),
        ("Crop", {"border": [1, 2, 0, 0], "scale": [3, 2]}),
        ("ImageScaler", {"scale": 0.5, "bias": [1.0, -2.0, 3.0]}),
        ("MeanVarianceNormalization", {"across_channels": 1}),
        ("MeanVarianceNormalization", {"normalize_variance": 0}),
        ("ParametricSoftplus", {"alpha": 2.0, "beta": 0.5}),
        ("Scale", {"scale": 3.0}),
        ("ScaledTanh", {"alpha": 2.0, "beta": 0.5}),
    ],
)
def test_retired(op, attributes):
    check_node(op, IMAGE, opset=8, **attributes)


def test_dynamic_slice():
    check_node("DynamicSlice", IMAGE, ints(1, -3), ints(4, 99), ints(2, 3), opset=9)


def test_a_crop_past_the_image_is_refused():
    with pytest.raises(tg.Error, match="can't take"):
        run(*case("Crop", IMAGE, domain="", border=[3, 0, 3, 0]))
