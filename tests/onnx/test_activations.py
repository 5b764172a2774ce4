import numpy as np
import pytest
from support.single_nodes import check_node, compute, noise

from tensorglass.errors import Error


@pytest.mark.parametrize(
    ("op_type", "formula"),
    [
        ("Softplus", lambda x: np.logaddexp(0, x)),
        ("Mish", lambda x: x * np.tanh(np.logaddexp(0, x))),
        ("Elu", lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0))),
        ("Celu", lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0))),
    ],
)
def test_accuracy_is_relative_over_the_whole_range(op_type, formula):
    x = np.float32([-1e30, -200, -60, -20, -1, -1e-6, 0, 1e-6, 1, 19, 21, 200, 1e30])
    np.testing.assert_allclose(compute(op_type, x)[0], formula(x.astype(np.float64)), rtol=1e-5, atol=1e-37)


@pytest.mark.parametrize("op_type", ["Relu", "LeakyRelu", "Elu", "Selu", "Celu", "Softplus", "Mish", "HardSigmoid"])
def test_nan_is_kept(op_type):
    assert np.isnan(compute(op_type, np.float32([np.nan]))[0]).all()


@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("axis", [{}, {"axis": 0}, {"axis": -2}])
def test_softmax_flattens_only_in_old_opsets(op_type, opset, axis):
    check_node(op_type, noise(2, 3, 4), opset=opset, **axis)


@pytest.mark.parametrize("op_type", ["Softmax", "Hardmax"])
@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_empty_softmax(op_type, shape):
    assert compute(op_type, noise(*shape))[0].shape == shape


def test_a_slope_does_not_stretch_the_input():
    with pytest.raises(Error, match="broadcast"):
        compute("PRelu", noise(1, 3), noise(2, 3))
