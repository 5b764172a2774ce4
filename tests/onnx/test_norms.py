import numpy as np
import pytest
from support.onnx_models import assert_same
from support.single_nodes import check_node, compute, noise

from tensorglass.errors import Error


def statistics(*shape):
    return *(noise(*shape, seed=seed) for seed in range(3)), np.abs(noise(*shape, seed=3))


@pytest.mark.parametrize("shape", [(2, 3), (2, 3, 4), (2, 3, 2, 2, 2)])
def test_batch_normalization_of_any_rank(shape):
    check_node("BatchNormalization", noise(*shape), *statistics(3), opset=9)


def test_batch_normalization_of_each_position():
    check_node("BatchNormalization", noise(2, 3, 4), *statistics(3, 4), opset=7, spatial=0)


def test_batch_normalization_of_a_vector():
    parameters = np.float32([[2], [1], [3], [4]])
    assert_same(compute("BatchNormalization", np.float32([3, 5]), *parameters, epsilon=0.0), [np.float32([1, 3])])


def test_batch_normalization_keeps_a_tiny_epsilon_in_float16():
    parameters = np.float16([[2**-10], [0], [0], [0]])
    assert_same(compute("BatchNormalization", np.float16([[1]]), *parameters, epsilon=2.0**-40), [np.float16([[1024]])])


@pytest.mark.parametrize(("opset", "count"), [(18, 2), (21, 6)])
def test_group_normalization_scales_groups_or_channels(opset, count):
    x, scale, bias = noise(2, 6, 5), noise(count), noise(count, seed=1)
    groups = x.reshape(2, 2, 15)
    y = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    want = y.reshape(2, count, -1) * scale[:, None] + bias[:, None]
    assert_same(compute("GroupNormalization", x, scale, bias, num_groups=2, opset=opset), [want.reshape(x.shape)])


@pytest.mark.parametrize("groups", [-2, 0, 4])
def test_groups_must_divide_the_channels(groups):
    with pytest.raises(Error, match="equal parts"):
        compute("GroupNormalization", noise(2, 6, 5), noise(6), noise(6), num_groups=groups)


@pytest.mark.parametrize("size", [1, 4, 9])
def test_local_response_with_an_even_or_long_window(size):
    x = noise(2, 5, 3)
    sums = np.stack([(x[:, max(0, c - (size - 1) // 2) : c + size // 2 + 1] ** 2).sum(1) for c in range(5)], 1)
    assert_same(compute("LRN", x, size=size, alpha=0.5), [x / (1 + 0.5 / size * sums) ** 0.75])


def test_layer_normalization_of_no_rows():
    shapes = [y.shape for y in compute("LayerNormalization", noise(0, 4), noise(4), outputs=3)]
    assert shapes == [(0, 4), (0, 1), (0, 1)]
