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


@pytest.mark.parametrize(("dtype", "good"), [(np.float32, 1e-3), (np.float16, 1e-2)])
def test_a_repair_and_a_report_agree_on_a_float_model(dtype, good):
    assert tolerances.rewrite_bounds(negation(dtype)).good == tolerances.report_bounds(negation(dtype)).good == good


def test_a_rewrite_of_a_quantized_model_must_be_closer_than_another_engine_or_the_float_model():
    assert tolerances.rewrite_bounds(quantization()).good == 0.02
    assert tolerances.report_bounds(quantization()) == (0.1, 0.3)
    assert tolerances.report_bounds(negation(np.float32), quantization()) == (0.1, 0.3)
