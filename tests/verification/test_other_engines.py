import importlib.util
import json
import os
import sys

import numpy as np
import onnx
import pytest
from onnx import helper
from support.command_line import save_dense_model, tensorglass
from support.onnx_models import make_model

import tensorglass as tg

X = np.random.default_rng(0).uniform(1, 2, (2, 3)).astype(np.float32)

FRAGILE_ENGINE = """
import os, pathlib, time, types

__version__ = "0"
SessionOptions = types.SimpleNamespace
GraphOptimizationLevel = types.SimpleNamespace(ORT_ENABLE_ALL=1, ORT_DISABLE_ALL=0)

def InferenceSession(path, *_, **__):
    if b"Sin" in pathlib.Path(path).read_bytes():
        {}
    return types.SimpleNamespace(run=lambda _, feeds: [-x for x in feeds.values()])
"""


def needs(package):
    return pytest.mark.skipif(importlib.util.find_spec(package) is None, reason=f"{package} is not installed")


# It gets Cast, Div and Mul wrong together if two of its rules are on, whatever the installed version does.
MISOPTIMISING_ENGINE = """
import sys, types
import onnx.reference

__version__ = "0"
GraphOptimizationLevel = types.SimpleNamespace(ORT_ENABLE_ALL=1, ORT_DISABLE_ALL=0)

class SessionOptions:
    def add_session_config_entry(self, key, value): ...

def InferenceSession(path, options, providers, disabled_optimizers):
    rules = {"CastElimination", "ConstantFolding", "DivMulFusion"} - disabled_optimizers
    rules = rules if options.graph_optimization_level else set()
    print(*(f"GraphTransformer {rule} modified" for rule in sorted(rules)), file=sys.stderr, flush=True)
    model = onnx.load(path)
    ops = {node.op_type for node in model.graph.node}
    is_wrong = {"CastElimination", "DivMulFusion"} <= rules and {"Cast", "Div", "Mul"} <= ops
    evaluator = onnx.reference.ReferenceEvaluator(model)
    return types.SimpleNamespace(run=lambda _, feeds: [y * (1 + is_wrong) for y in evaluator.run(None, feeds)])
"""


def save_cast_div_mul(path):
    nodes = [
        helper.make_node("Cast", ["x"], ["same"], "cast", to=onnx.TensorProto.FLOAT),
        helper.make_node("Div", ["one", "d"], ["inverse"], "div"),
        helper.make_node("Mul", ["inverse", "same"], ["m"], "mul"),
        helper.make_node("Exp", ["m"], ["y"], "exp"),
    ]
    onnx.save(make_model(nodes, {"x": X, "d": X}, constants={"one": np.float32(1)}, opset=17), path)
    return path


@needs("onnxruntime")
@pytest.mark.slow
def test_verify_finds_a_fault_of_onnxruntime_exactly_if_this_version_has_it(tmp_path):
    import onnxruntime

    path, feeds = save_cast_div_mul(tmp_path / "m.onnx"), {"x": X, "d": X[::-1].copy()}
    try:
        (y,) = onnxruntime.InferenceSession(path).run(None, feeds)
        has_fault = not np.allclose(y, np.exp(feeds["x"] / feeds["d"]), rtol=1e-3, atol=1e-3)
    except Exception:  # its errors have no base class of their own
        has_fault = True
    result = tg.verify(path, feeds, engine="onnxruntime", threads=1)
    assert result.passed != has_fault
    if has_fault:
        assert result.culprit.rewrite == "CastElimination + DivMulFusion"
        assert result.culprit.nodes == ("cast", "div", "mul")


@pytest.mark.slow
def test_the_optimisers_of_onnxruntime_are_named(tmp_path, monkeypatch):
    (tmp_path / "onnxruntime.py").write_text(MISOPTIMISING_ENGINE)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), *sys.path]))
    save_cast_div_mul(tmp_path / "m.onnx")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.minimal.npz").write_text("the user's")
    run = tensorglass("verify", "m.onnx", "--engine", "onnxruntime", "--threads", 1, "--json", status=1)
    document = json.loads(run.stdout)
    assert "seeded" in run.stderr and document["passed"] is False
    assert document["culprit"]["rewrite"] == "CastElimination + DivMulFusion"
    assert document["culprit"]["nodes"] == ["cast", "div", "mul"]
    assert document["minimal"]["model"] == "m.minimal-2.onnx"
    assert (tmp_path / "m.minimal.npz").read_text() == "the user's"


@needs("onnxruntime")
def test_a_saturating_product_is_named():
    import onnxruntime

    feeds, weights = {"a": np.full((4, 32), 250, np.uint8)}, np.full((32, 16), 120, np.int8)
    nodes = [helper.make_node("MatMulInteger", ["a", "w"], ["p"], "product"), helper.make_node("Neg", ["p"], ["y"])]
    model = make_model(nodes, feeds, constants={"w": weights})
    saturates = (onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)[0] != -250 * 120 * 32).any()
    result = tg.verify(model, feeds, engine="onnxruntime", threads=1)
    assert result.passed != saturates
    if saturates:
        assert (result.culprit.rewrite, result.culprit.nodes) == (None, ("product",))


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "symptom"), [("os._exit(3)", "crash"), ("time.sleep(99)", "hang")])
def test_an_engine_that_dies_or_hangs_is_a_finding(fault, symptom, tmp_path, monkeypatch):
    (tmp_path / "onnxruntime.py").write_text(FRAGILE_ENGINE.format(fault))
    monkeypatch.syspath_prepend(tmp_path)
    nodes = [helper.make_node("Sin", ["x"], ["s"], "sine"), helper.make_node("Neg", ["s"], ["y"])]
    timeout = 3 if symptom == "hang" else 120
    result = tg.verify(make_model(nodes, {"x": X}), engine="onnxruntime", timeout=timeout, threads=1)
    assert (result.symptom, result.culprit.nodes) == (symptom, ("sine",))


@pytest.mark.slow
@pytest.mark.parametrize("engine", [pytest.param(name, marks=needs(name)) for name in ("openvino", "tract")])
def test_other_engines_pass_a_plain_model(engine, tmp_path):
    run = tensorglass("verify", save_dense_model(tmp_path / "m.onnx"), "--engine", engine, "--threads", 1)
    assert f"passed: {engine}" in run.stdout


PICKY_ENGINE = """
import types
import onnx.reference

__version__ = "0"
SessionOptions = types.SimpleNamespace
GraphOptimizationLevel = types.SimpleNamespace(ORT_ENABLE_ALL=1, ORT_DISABLE_ALL=0)

def InferenceSession(path, *_, **__):
    graph = onnx.load(path).graph
    for number, node in enumerate(graph.node):
        if node.op_type == "Sin":
            raise ValueError(f"{path}: there is no kernel for node {number} ({node.name})")
    if any(y.type.tensor_type.elem_type == onnx.TensorProto.INT64 for y in graph.output):
        raise ValueError(f"{path}: an output can't be int64")
    evaluator = onnx.reference.ReferenceEvaluator(str(path))
    return types.SimpleNamespace(run=lambda _, feeds: evaluator.run(None, feeds))
"""


@pytest.mark.slow
def test_a_part_that_is_refused_for_another_reason_is_not_blamed(tmp_path, monkeypatch):
    (tmp_path / "onnxruntime.py").write_text(PICKY_ENGINE)
    monkeypatch.syspath_prepend(tmp_path)
    model = onnx.parser.parse_model(
        """<ir_version: 9, opset_import: ["": 17]> g (float[2,3] x) => (float[2,3] y) {
            [whole] i = Cast<to=7>(x)  [real] f = Cast<to=1>(i)  [sine] y = Sin(f) }"""
    )
    result = tg.verify(model, {"x": X}, engine="onnxruntime", threads=1)
    assert (result.symptom, result.culprit.nodes) == ("refusal", ("sine",))


@needs("tract")
@pytest.mark.slow
def test_the_minimal_model_fails_in_tract_as_the_whole_one_does(tmp_path):
    """tract can't return a Cast to int64, nor unify a stated symbol with the size that it is given."""
    model = onnx.parser.parse_model(
        """<ir_version: 9, opset_import: ["": 17]> g (float[n,3] x) => (float[1,n,3] y)
        <int64[1] axes = {0}, float[1,n,3] wide> {
            [whole] i = Cast<to=7>(x)  [real] f = Cast<to=1>(i)
            [widen] wide = Unsqueeze(f, axes)  [last] y = Relu(wide) }"""
    )
    result = tg.verify(model, {"x": X}, engine="tract", minimal=tmp_path / "small.onnx", threads=1)
    assert (result.culprit.layer, result.culprit.nodes) == ("widen", ("widen", "last"))
    assert "value_info" in result.culprit.explanation and "backtrace" not in result.error
    again = tg.verify(result.minimal.model, dict(np.load(result.minimal.inputs)), engine="tract", threads=1)
    assert again.error.partition('"widen"')[2] == result.error.partition('"widen"')[2] != ""


def test_a_missing_engine_names_its_extra(monkeypatch, tmp_path):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(tg.InputError, match=r"tensorglass\[tract\]"):
        tg.verify(save_dense_model(tmp_path / "m.onnx"), engine="tract")


@pytest.mark.slow
@pytest.mark.parametrize(
    "engine", [pytest.param(name, marks=needs(name)) for name in ("onnxruntime", "openvino", "tract")]
)
def test_a_model_and_its_weights_may_be_links_as_in_the_cache_of_a_hub(tmp_path, engine):
    model, snapshot = onnx.load(save_dense_model(tmp_path / "m.onnx")), tmp_path / "snapshot"
    snapshot.mkdir()
    onnx.save(model, snapshot / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    for number, name in enumerate(("m.onnx", "m.data")):
        (snapshot / name).symlink_to((snapshot / name).rename(tmp_path / f"blob{number}"))
    assert tg.verify(snapshot / "m.onnx", engine=engine).passed
