import numpy as np
import pytest
from support.onnx_models import assert_same
from support.single_nodes import compute, noise

from tensorglass.errors import RunError


def test_an_ignored_label_hides_an_infinite_loss():
    x = np.float32([[-np.inf, -1], [-2, -3]])
    assert_same(compute("NegativeLogLikelihoodLoss", x, np.int32([-100, 1]), ignore_index=-100), [np.float32(3)])


def test_a_label_out_of_range():
    with pytest.raises(RunError, match="out of range"):
        compute("SoftmaxCrossEntropyLoss", noise(2, 3), np.int64([3, 0]))
