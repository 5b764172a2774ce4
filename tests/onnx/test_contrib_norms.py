import numpy as np
import pytest
from support.contrib_models import case, check, reals
from support.onnx_models import assert_same, run


@pytest.mark.parametrize("axis", [-1, 1])
def test_simplified_layer_normalization(axis):
    x = reals(2, 3, 8)
    check("SimplifiedLayerNormalization", x, reals(*x.shape[axis:]), domain="", axis=axis, epsilon=0.1)


def test_inverse_deviation():
    check("SimplifiedLayerNormalization", reals(2, 3, 8), reals(8), domain="", outputs=("y", "inverse"))


@pytest.mark.parametrize("skip", [(2, 3, 8), (1, 3, 8), (3, 8)])
@pytest.mark.parametrize("outputs", [("y", "", "", "sum"), ("y", "mean", "inverse")])
@pytest.mark.parametrize(
    ("op", "vectors"),
    [
        ("SkipLayerNormalization", 1),
        ("SkipLayerNormalization", 3),
        ("SkipSimplifiedLayerNormalization", 1),
        ("SkipSimplifiedLayerNormalization", 2),
    ],
)
def test_skip_norms(op, vectors, outputs, skip):
    check(op, reals(2, 3, 8), reals(*skip, seed=1), *reals(vectors, 8), outputs=outputs, epsilon=0.01)


@pytest.mark.parametrize("segmented", [False, True])
@pytest.mark.parametrize("mask", [None, np.int32([[1, 1, 0], [1, 1, 1]])])
@pytest.mark.parametrize("positions", [None, np.int32([[4, 0, 2]])])
def test_embedding(segmented, mask, positions):
    segments, table = (np.int32([[0, 1, 1], [0, 0, 1]]), reals(2, 8)) if segmented else (None, None)
    inputs = (np.int32([[3, 1, 6], [0, 2, 2]]), segments, reals(7, 8), reals(5, 8), table, *reals(2, 8, seed=1))
    check("EmbedLayerNormalization", *inputs, mask, positions, outputs=("y", "lengths", "sum"))


@pytest.mark.parametrize(("channels_last", "activation"), [(1, 0), (1, 1), (0, 1)])
def test_group_norm(channels_last, activation):
    """ONNX Runtime has it only on a GPU."""
    x, (scale, bias), order = reals(2, 6, 3, 4), reals(2, 6), (0, 2, 3, 1) if channels_last else (0, 1, 2, 3)
    groups = x.reshape(2, 3, -1)
    y = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + np.float32(1e-5))
    y = y.reshape(x.shape) * scale[:, None, None] + bias[:, None, None]
    y = y / (1 + np.exp(-y)) if activation else y
    options = {"groups": 3, "activation": activation, "channels_last": channels_last}
    assert_same(run(*case("GroupNorm", x.transpose(order), scale, bias, **options)), [y.transpose(order)])
