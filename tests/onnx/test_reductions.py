import numpy as np
import pytest
from support.onnx_models import assert_same
from support.single_nodes import check_node, compute, noise

from tensorglass.errors import RunError

KINDS = ["Sum", "Mean", "Prod", "Max", "Min", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("attributes", [{}, {"axes": [-1, 0], "keepdims": 0}])
def test_axes_as_an_attribute(kind, attributes):
    check_node(f"Reduce{kind}", np.abs(noise(2, 3, 4)), opset=11, **attributes)


@pytest.mark.parametrize("kind", ["Sum", "Mean", "L1", "L2", "SumSquare"])
def test_integers(kind):
    check_node(f"Reduce{kind}", np.int32([[3, -4, 0], [7, 1, -2]]), opset=11, axes=[1])


def test_log_sum_exp_of_extremes():
    x = np.float32([[1000, 1000], [-np.inf, -np.inf], [np.inf, 0], [np.nan, 0], [-np.inf, 3]])
    want = np.float32([1000 + np.log(2), -np.inf, np.inf, np.nan, 3])
    assert_same(compute("ReduceLogSumExp", x, np.int64([1]), keepdims=0), [want], 1e-7)


def test_a_float16_norm_does_not_overflow_on_the_way():
    assert_same(compute("ReduceL2", np.float16([3000, 4000])), [np.float16([5000])], 0)


def test_top_k_as_an_attribute():
    check_node("TopK", noise(3, 5), opset=9, outputs=2, k=2, axis=0)


@pytest.mark.parametrize("k", [0, 2, 5])
def test_top_k_of_a_run_time_count(k):
    x = noise(3, 5)
    assert_same(compute("TopK", x, np.int64([k]), outputs=2, largest=0), [np.sort(x)[:, :k], np.argsort(x)[:, :k]])


@pytest.mark.parametrize("k", [-1, 6])
def test_top_k_of_an_impossible_count(k):
    with pytest.raises(RunError):
        compute("TopK", noise(3, 5), np.int64([k]), outputs=2)


def test_arg_max_of_an_empty_axis():
    with pytest.raises(RunError):
        compute("ArgMax", noise(0, 3), select_last_index=1)


@pytest.mark.parametrize("length", [0, 1, 4])
def test_exclusive_reverse_sum(length):
    x = noise(2, length)
    want = np.float32([[row[i + 1 :].sum() for i in range(length)] for row in x])
    assert_same(compute("CumSum", x, np.int64(-1), exclusive=1, reverse=1), [want])
