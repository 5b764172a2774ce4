import numpy as np
import pytest
from onnx import helper
from support.onnx_models import make_model, read

from tensorglass.compare import tolerances


def negation(dtype):
    feeds = {"x": np.ones(4, dtype)}
    return read(make_model([helper.make_node("Neg", ["x"], ["y"])], feeds), feeds)


def quantization():
    feeds, constants = {"x": np.ones(4, np.float32)}, {"scale": np.float32(0.1), "zero": np.uint8(0)}
    node = helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["y"])
    return read(make_model([node], feeds, constants=constants), feeds)


@pytest.mark.parametrize(
    ("make", "good"), [(lambda: negation("f4"), 1e-3), (lambda: negation("f2"), 1e-2), (quantization, 0.02)]
)
def test_a_repair_and_a_report_agree_on_two_computations_of_one_model(make, good):
    assert tolerances.rewrite_bounds(make()).good == tolerances.report_bounds(make()).good == good


def test_a_quantized_model_may_be_further_from_a_float_one():
    assert tolerances.report_bounds(quantization(), negation("f4")) == (0.1, 0.3)
