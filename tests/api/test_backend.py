import unittest
import warnings

import numpy as np
import pytest
from onnx import helper
from support.onnx_models import assert_same
from support.single_nodes import noise, single_node

import tensorglass as tg


def test_inputs_by_position_or_name():
    a, b = noise(2, 3), noise(3)
    model, feeds = single_node("Sub", a, b)
    assert_same(tg.backend.run_model(model, [a, b]), [a - b])
    assert_same([tg.backend.prepare(model).run(feeds)["y0"]], [a - b])
    assert_same(tg.backend.run_model(single_node("Neg", a)[0], a), [-a])
    with pytest.raises(tg.InputError, match="takes 2 inputs"):
        tg.backend.run_model(model, [a])


def test_a_node_with_an_input_left_out_and_an_old_opset():
    x = noise(2, 3)
    got = tg.backend.run_node(helper.make_node("Clip", ["x", "", "most"], ["y"]), [x, np.float32(0)])
    assert_same(got, [np.minimum(x, 0)])
    got = tg.backend.run_node(helper.make_node("Clip", ["x"], ["y"], max=0.0), [x], opset_version=9)
    assert_same(got, [np.minimum(x, 0)])


def test_devices():
    assert tg.backend.supports_device("CPU")
    assert not tg.backend.supports_device("CUDA:0")
    with pytest.raises(tg.UnsupportedError, match="CUDA"):
        tg.backend.prepare(single_node("Neg", noise(2))[0], "CUDA")


@pytest.mark.slow
def test_onnxs_runner_drives_it():
    from onnx.backend.test import BackendTest

    with warnings.catch_warnings(action="ignore"):
        cases = BackendTest(tg.backend, __name__).test_cases["OnnxBackendNodeModelTest"]
    names = ["add_bcast", "gemm_all_attributes", "top_k", "reshape_negative_dim", "if"]
    result = unittest.TestSuite(cases(f"test_{name}_cpu") for name in names).run(unittest.TestResult())
    assert (result.testsRun, result.errors, result.failures, result.skipped) == (len(names), [], [], [])
