import numpy as np
import pytest
from onnx import TensorProto, helper
from support.onnx_models import assert_same, make_model, run_native
from support.single_nodes import compute, noise, single_node

COUNT = 40_000
"""A mean of this many draws has a standard error of 1/200 of theirs. The bounds below are five of those."""


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_uniform(dtype):
    (y,) = compute("RandomUniformLike", np.zeros((200, 200), dtype), low=2.0, high=6.0, seed=1.0)
    assert y.dtype == dtype and y.min() >= 2 and y.max() <= 6
    np.testing.assert_allclose(np.histogram(y, 4, (2, 6))[0] / COUNT, 0.25, atol=0.011)
    assert abs(np.corrcoef(y.flat[1:], y.flat[:-1])[0, 1]) < 0.025


def test_normal():
    (y,) = compute("RandomNormal", shape=[COUNT], mean=3.0, scale=2.0, seed=1.0)
    np.testing.assert_allclose([(y < bound).mean() for bound in (1, 3, 7)], [0.1587, 0.5, 0.9772], atol=0.0125)


def test_a_seed_repeats_and_none_does_not():
    def draw(**seed):
        return run_native(*single_node("RandomUniform", shape=[8], **seed))[0].tolist()

    assert draw(seed=1.0) == draw(seed=1.0) != draw(seed=1.5)
    assert draw() != draw()


def test_two_nodes_draw_different_numbers():
    nodes = [helper.make_node("RandomNormal", [], [name], shape=[8]) for name in "ab"]
    a, b = run_native(make_model(nodes, {}, "ab"), {})
    assert (a != b).any()


def test_bernoulli():
    (y,) = compute("Bernoulli", np.tile(np.float32([0, 0.2, 1]), (COUNT, 1)), dtype=TensorProto.BOOL, seed=1.0)
    assert not y[:, 0].any() and y[:, 2].all() and abs(y[:, 1].mean() - 0.2) < 0.01


def test_multinomial():
    logits = np.float32([[-np.inf, 0, np.log(3), -np.inf], [500, 500, 500, 500]])
    (y,) = compute("Multinomial", logits, sample_size=COUNT, seed=1.0)
    assert y.dtype == np.int32 and set(y[0]) == {1, 2}
    shares = [np.bincount(row, minlength=4) / COUNT for row in y]
    np.testing.assert_allclose(shares, [[0, 0.25, 0.75, 0], [0.25] * 4], atol=0.011)


@pytest.mark.parametrize(("training", "share"), [(True, 0.25), (False, 1)])
def test_dropout(training, share):
    x = noise(200, 200)
    y, mask = compute("Dropout", x, np.float32(0.75), np.bool_(training), outputs=2, seed=1)
    assert mask.mean() == pytest.approx(share, abs=0.011 * training)
    assert_same([y], [x * mask / share])
