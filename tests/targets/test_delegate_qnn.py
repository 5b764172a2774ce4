"""Models split between Qualcomm's simulator and our kernels."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from support.command_line import tensorglass
from support.onnx_graphs import floats, function, parse

import tensorglass as tg
from tensorglass.targets.qnn import plugin

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not plugin.is_installed(), reason="needs onnxruntime-qnn")]

X = floats(1, 4, 6, 6)
HALF_STEP = 2**-11
"""The HTP rounds to float16."""


def convolutions():
    """The provider has no Trilu."""
    proto = parse("""g (float[n,4,6,6] x) => (float[n,4,6,6] y) {
        [first] a = Conv(x, w)  [relu] b = Relu(a)  [mask] c = Trilu(b)
        [second] d = Conv(c, w)  [sum] y = Add(d, b) }""")
    proto.graph.initializer.append(numpy_helper.from_array(floats(4, 4, 1, 1) / 2, "w"))
    return proto


def assert_right_in_float16(actual, proto, feeds):
    (expected,) = ReferenceEvaluator(proto).run(None, feeds)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=8 * HALF_STEP * np.abs(expected).max(), strict=True)
    assert np.abs(actual - expected).max() > 1e-5, "float32 accuracy means that the HTP did not compute it"


def test_a_split_model_gives_the_right_outputs():
    model = tg.compile(convolutions(), dims={"n": 1}, threads=1, delegate="qnn", delegate_options={"soc": "SM8650"})
    assert model.partitions == (("qnn", ("first", "relu")), ("cpu", ("mask",)), ("qnn", ("second", "sum")))
    assert_right_in_float16(model.run({"x": X})["y"], convolutions(), {"x": X})


def test_branches_stay_with_us_and_functions_are_judged_by_their_bodies():
    text = """g (float[2,8] x, bool c) => (float[2,8] y) {
        [square] s = local.square(x)  [mask] a = local.mask(s)
        [branch] b = If(c) <then_branch = t () => (float[2,8] p) { p = Relu(a) },
                            else_branch = e () => (float[2,8] q) { q = Neg(x) }>
        [sum] y = Add(a, b) }"""
    proto = parse(text + function("square (p) => (q) { q = Mul(p, p) }") + function("mask (p) => (q) { q = Trilu(p) }"))
    model = tg.compile(proto, threads=1, delegate="qnn")
    assert model.partitions == (("qnn", ("square",)), ("cpu", ("mask", "branch")), ("qnn", ("sum",)))
    for condition in (True, False):
        feeds = {"x": floats(2, 8), "c": np.array(condition)}
        assert_right_in_float16(model.run(feeds)["y"], proto, feeds)


def test_a_quantized_model_is_cut_at_its_integers():
    proto = parse("""g (float[4,4] x) => (float[4,4] y) <float s = {0.125}, uint8 z = {128}> {
        xq = QuantizeLinear(x, s, z)  xd = DequantizeLinear(xq, s, z)
        [double] w = Add(xd, xd)  q = QuantizeLinear(w, s, z)  d = DequantizeLinear(q, s, z)
        [mask] t = Trilu(d)  tq = QuantizeLinear(t, s, z)  td = DequantizeLinear(tq, s, z)
        [sum] a = Add(td, d)  aq = QuantizeLinear(a, s, z)  y = DequantizeLinear(aq, s, z) }""")
    x = np.arange(-8, 8, dtype=np.float32).reshape(4, 4) / 4
    model = tg.compile(proto, threads=1, delegate="qnn")
    assert [part.device for part in model.partitions] == ["qnn", "cpu", "qnn"]
    np.testing.assert_array_equal(model.run({"x": x})["y"], 2 * (x + np.triu(x)))


def test_symbolic_sizes_and_bad_options_are_errors():
    with pytest.raises(tg.UnsupportedError, match=r"takes none of 5 layers.*pin 'n'"):
        tg.compile(convolutions(), threads=1, delegate="qnn")
    with pytest.raises(tg.InputError, match=r"unknown SoC 'SM1'.*SM8650"):
        tg.compile(convolutions(), delegate="qnn", delegate_options={"soc": "SM1"})


def test_the_vendor_prints_nothing_among_the_json(tmp_path):
    onnx.save(convolutions(), tmp_path / "m.onnx")
    result = tensorglass("run", tmp_path / "m.onnx", "--delegate", "qnn", "--dim", "n=1", "--threads", 1, "--json")
    assert [part["device"] for part in json.loads(result.stdout)["partitions"]] == ["qnn", "cpu", "qnn"]
