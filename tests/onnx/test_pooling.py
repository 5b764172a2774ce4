import pytest
from support.onnx_models import read
from support.single_nodes import check_node, compute, noise, single_node

import tensorglass as tg

WINDOWS = [
    {"kernel_shape": [3, 2], "strides": [2, 3], "ceil_mode": 1},
    {"kernel_shape": [4, 2], "strides": [4, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1},
    {"kernel_shape": [3, 3], "strides": [1, 2], "pads": [2, 0, 1, 2], "dilations": [2, 1]},
    {"kernel_shape": [2, 3], "strides": [2, 2], "auto_pad": "SAME_LOWER"},
]


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("option", [0, 1])
def test_pools(window, option):
    x = noise(2, 3, 8, 7)
    check_node("AveragePool", x, count_include_pad=option, **window)
    check_node("MaxPool", x.round(), storage_order=option, outputs=2, **window)
    check_node("LpPool", x, p=2 + option, **window)


def test_ceil_mode_adds_no_padding_where_windows_fit():
    graph = read(*single_node("AveragePool", noise(1, 2, 8), kernel_shape=[2], strides=[2], ceil_mode=1))
    assert [node.op.window.is_padded for node in graph.nodes] == [False]


@pytest.mark.parametrize("op_type", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"])
def test_global_pools(op_type):
    check_node(op_type, noise(2, 3, 4, 5))


@pytest.mark.parametrize(("symbolic", "error"), [(False, tg.UnsupportedError), (True, tg.RunError)])
def test_a_disputed_divisor_is_refused_only_where_a_window_overhangs(symbolic, error):
    window = {"kernel_shape": [5], "strides": [3], "dilations": [2], "ceil_mode": 1, "count_include_pad": 1}
    check_node("AveragePool", noise(1, 2, 33), **window)
    with pytest.raises(error, match="references disagree"):
        compute("AveragePool", noise(1, 2, 32), symbolic=symbolic, **window)
