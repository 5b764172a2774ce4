"""The commands that take a model, on TFLite files."""

import json
import re

import numpy as np
import pytest
from support.command_line import save_dense_model, tensorglass
from support.tflite_cases.case import normal
from support.tflite_cases.programs import image_network
from support.tflite_cases.quantized import INTEGER_NETWORKS
from support.tflite_models import LiteRt, build, fed

import tensorglass as tg

pytestmark = pytest.mark.slow
X = normal(2, 6, 7, 3)


@pytest.fixture
def floats(tmp_path):
    (path := tmp_path / "floats.tflite").write_bytes(build(image_network(fed(X, shape=(-1, 6, 7, 3), name="x"))))
    return path


@pytest.fixture
def integers(tmp_path):
    (path := tmp_path / "integers.tflite").write_bytes(build(INTEGER_NETWORKS["int8"]))
    return path


def test_bench_races_litert(floats):
    result = tensorglass("bench", floats, "--vs", "litert", "--rounds", 1, "--shape", "x=2,6,7,3", "--json")
    _, peer = json.loads(result.stdout)["models"][0]["engines"]
    assert peer["engine"] == "litert" and peer["relative_l2"] < 1e-5


def test_verify_checks_litert(floats):
    assert tg.verify(floats.read_bytes(), {"x": X}, engine="litert").passed
    failed = tg.verify(floats, {"x": X}, engine="litert", rtol=0, atol=0)
    assert failed.symptom == "mismatch" and failed.culprit.cause == "rounding"


def test_litert_is_given_no_other_format(tmp_path):
    model = save_dense_model(tmp_path / "dense.onnx")
    assert "only .tflite files" in tensorglass("verify", model, "--engine", "litert", status=2).stderr
    assert "only .tflite files" in tg.bench.bench(model, ["litert"], rounds=1).models[0].engines[1].error


@pytest.mark.parametrize(("command", "name"), [("convert", "m.onnx"), ("compile", "m.tglass")])
def test_a_written_model_gives_litert_s_results(floats, command, name):
    tensorglass(command, floats, "-o", path := floats.with_name(name))
    (got,) = tg.compile(path).run({"x": X}).values()
    np.testing.assert_allclose(got, *LiteRt(floats.read_bytes()).run(X), 1e-4, 1e-4)


def test_a_converted_integer_model_keeps_its_results_and_its_layers_names(integers):
    tg.convert(integers, path := integers.with_suffix(".onnx"))
    result = tg.verify(path, against=integers)
    assert result.passed and {"wide", "mixed", "narrow"} <= {layer.counterpart for layer in result.layers}


def test_a_report_does_not_take_a_fused_relu_for_an_error(integers):
    result = tensorglass("report", integers, "-o", integers.with_suffix(".html"))
    added = re.findall(r"^(?:wide|mixed|narrow) +\w+ +([\d.e-]+)$", result.stdout, re.MULTILINE)
    assert added and max(map(float, added)) < 0.05
