import numpy as np
import pytest
from support.onnx_graphs import parse

from fuzz.judge import ILL_CONDITIONED, Difference, compare

SUM = parse("g (float[2] x) => (float[1] y) { y = ReduceSum(x) }")


def verdict(x, got):
    x = np.float32(x)
    return compare("an engine", [np.float32([got])], [x.sum(keepdims=True)], SUM, {"x": x})


def test_cancellation_excuses_a_difference_as_large_as_rounding():
    assert verdict([1001, -1000], 1.0002) == ILL_CONDITIONED


@pytest.mark.parametrize(
    ("x", "got"), [([2, -1], 1.0002), ([1001, -1000], 1.01), ([1001, -1000], np.nan), ([np.inf, 1], -np.inf)]
)
def test_nothing_else_is_excused(x, got):
    with pytest.raises(Difference):
        verdict(x, got)
