"""Which candidate is fastest depends on the machine, so the searches here go by size, or by estimates."""

import itertools
import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.command_line import tensorglass
from support.float_models import cnn, encoder, pictures, texts, with_weights
from support.onnx_graphs import floats
from support.onnx_models import interpret

import tensorglass as tg
from tensorglass.compare.pinned_model import PinnedModel
from tensorglass.engine.devices import open_device
from tensorglass.formats.onnx.writer import write_model
from tensorglass.optimization import search
from tensorglass.optimization.recipes import Recipe
from tensorglass.optimization.workshop import Workshop
from tensorglass.progress import silent
from tensorglass.quantize.preparation import simplified

RECIPE = Path(__file__).parents[1] / "stored/recipe-v1.json"
slow = pytest.mark.slow


@pytest.fixture
def equally_fast(monkeypatch):
    monkeypatch.setattr(search, "quick_race", lambda *calls: [1.0] * len(calls))


def error_of(run, model, samples):
    got, expected = (
        np.concatenate([x.ravel() for x in side])
        for side in (map(run, samples), (interpret(model, x)[0] for x in samples))
    )
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


def on_our_kernels(path):
    model = tg.compile(path, threads=1)
    return lambda feeds: model.run(feeds)["y"]


def in_onnxruntime(path):
    session = pytest.importorskip("onnxruntime").InferenceSession(str(path))
    return lambda feeds: session.run(None, feeds)[0]


def lopsided():
    """Of two equal layers, one adds a hundredth as much to the result, and so can be rounded far more coarsely."""
    text = """m (float[batch, 64] x) => (float[batch, 64] y) {
        [loud] a = MatMul(x, w)
        t = Tanh(x)
        [quiet] b = MatMul(t, v)
        y = Add(a, b)
    }"""
    return with_weights(text, w=floats(64, 64), v=floats(64, 64, seed=1) / 100)


def vectors(count, seed=0):
    return [{"x": floats(4, 64, seed=1000 * seed + i)} for i in range(count)]


def recipe_of(refined=True, **layers):
    return {"version": 1, "target": "cpu", "refined": refined, "layers": layers}


def test_the_path_holds_the_best_mixtures():
    random, units, forms = np.random.default_rng(0), [("a",), ("b",), ("c",), ("d",)], ["x", "y", "float32"]
    costs = {unit: dict(zip(forms, np.sort(random.random(3)), strict=True)) for unit in units}
    squares = {form: {unit: random.random() * (form != "float32") for unit in units} for form in forms}
    path = search._path(units, lambda unit, form: costs[unit][form], squares)
    assert (set(path[0][0].values()), set(path[-1][0].values())) == ({"x"}, {"float32"})
    for mixture, squared in path:
        for other in (dict(zip(units, choice, strict=True)) for choice in itertools.product(forms, repeat=4)):
            is_cheaper = sum(costs[u][other[u]] - costs[u][mixture[u]] for u in units) < -1e-9
            assert not (is_cheaper and sum(squares[other[u]][u] for u in units) <= squared)


def test_each_layer_gets_the_cheapest_form_that_fits(tmp_path, equally_fast):
    result = tg.optimize(
        lopsided(),
        tmp_path / "o.onnx",
        vectors(32),
        max_error=0.015,
        goal="size",
        threads=1,
        report=tmp_path / "r.html",
    )
    assert {layer.name: layer.form for layer in result.layers} == {"loud": "per-token", "quiet": "int4"}
    assert (result.budget_met, result.samples) == (True, {"calibration": 16, "search": 8, "check": 8})
    assert result.score.drop == pytest.approx(
        error_of(on_our_kernels(result.files[0]), lopsided(), vectors(32)[3::4]), rel=0.01
    )
    assert error_of(in_onnxruntime(result.files[0]), lopsided(), vectors(40, seed=1)) <= 0.015
    assert (tmp_path / "r.html").read_text().count("<circle") == len(result.steps)
    tg.optimize(lopsided(), tmp_path / "again.onnx", vectors(32), recipe=result.files[1], threads=1)
    assert (tmp_path / "again.onnx").read_bytes() == (tmp_path / "o.onnx").read_bytes()


@slow
def test_nothing_slower_is_returned(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "quick_race", lambda *calls: [1.0, 1.1])
    result = tg.optimize(lopsided(), tmp_path / "o.tglass", vectors(8), max_error=0.5, threads=1)
    assert ({layer.form for layer in result.layers}, result.after.seconds) == ({"float32"}, result.before.seconds)
    assert "not quantized" in result.warnings[-1]
    assert error_of(on_our_kernels(result.files[0]), lopsided(), vectors(2)) < 1e-5


@slow
def test_a_choice_that_fails_its_check_gives_way(tmp_path, equally_fast):
    samples = vectors(32)
    for feeds in samples[3::4]:  # the check's
        feeds["x"] *= 1e-3
        feeds["x"][:, 0] = 1
    model = lopsided()
    model.graph.initializer[0].CopyFrom(
        onnx.numpy_helper.from_array(floats(64, 64) * np.float32(np.arange(64) > 0)[:, None], "w")
    )
    result = tg.optimize(model, tmp_path / "o.onnx", samples, max_error=0.015, goal="size", threads=1)
    assert any("failed the check" in warning for warning in result.warnings)
    assert error_of(on_our_kernels(result.files[0]), model, samples[3::4]) <= 0.015


@slow
@pytest.mark.parametrize("stop", ["interrupt", "time limit"])
def test_stopping_writes_the_best_so_far(tmp_path, equally_fast, stop):
    def progress(phase, *_):
        if phase == "weighing inputs":
            raise KeyboardInterrupt

    settings = {"progress": progress} if stop == "interrupt" else {"time_limit": 1e-9}
    result = tg.optimize(lopsided(), tmp_path / "o.onnx", vectors(8), max_error=0.2, goal="size", threads=1, **settings)
    assert (result.stopped_by, {layer.form for layer in result.layers}) == (
        stop,
        {"int4" if stop == "interrupt" else "float32"},
    )
    assert error_of(on_our_kernels(result.files[0]), lopsided(), vectors(2)) <= 0.2


def graph_after_promising(forms, model, samples, **layers):
    """As ONNX, for a refined recipe, where a search would have tried `forms`."""
    pinned = PinnedModel(model)
    workshop = Workshop(simplified(pinned), "cpu", pinned.samples(samples, {}, None, False), open_device(), silent)
    workshop.forms = forms
    return write_model(workshop.graph(Recipe("cpu", True, layers))).graph


def test_int16_has_16_bit_activations_though_a_search_would_try_int8():
    graph = graph_after_promising(["per-token", "int8"], lopsided(), vectors(4), loud="int16", quiet="int16")
    types = {tensor.name: tensor.data_type for tensor in graph.initializer}
    assert {types[node.input[2]] for node in graph.node if node.op_type == "QuantizeLinear"} == {
        onnx.TensorProto.UINT16
    }


def test_a_recipe_is_refined_though_a_search_would_try_only_float16():
    ours, alone = (graph_after_promising(forms, lopsided(), vectors(4), loud="weights4") for forms in (["float16"], []))
    assert ours == alone


def test_a_recipe_that_quantizes_nothing_is_not_taken_for_a_failed_search(tmp_path, equally_fast):
    (tmp_path / "r.json").write_text(json.dumps(recipe_of(refined=False)))
    result = tg.optimize(lopsided(), tmp_path / "o.onnx", vectors(4), recipe=tmp_path / "r.json", threads=1)
    assert ({layer.form for layer in result.layers}, result.warnings) == ({"float32"}, ())


@slow
def test_the_command_applies_a_stored_recipe_with_a_users_metric(tmp_path):
    onnx.save(encoder(), tmp_path / "m.onnx")
    (tmp_path / "data").mkdir()
    for number, feeds in enumerate(texts(8)):
        np.savez(tmp_path / f"data/{number}.npz", **feeds)
    (tmp_path / "mine.py").write_text(
        "def close(ours, theirs, feeds):\n    return -abs(ours['y'] - theirs['y']).mean()"
    )
    arguments = (
        "optimize",
        tmp_path / "m.onnx",
        "--data",
        tmp_path / "data",
        "--recipe",
        RECIPE,
        "--metric",
        f"{tmp_path}/mine.py:close",
    )
    document = json.loads(tensorglass(*arguments, "-o", tmp_path / "o.onnx", "--max-drop", 0.1, "--json").stdout)
    assert {layer["name"]: layer["form"] for layer in document["layers"]} == json.loads(RECIPE.read_text())["layers"]
    assert (document["budget_met"], document["score"]["metric"], document["score"]["samples"]) == (True, "close", 2)
    assert document["after"]["file_bytes"] == (tmp_path / "o.onnx").stat().st_size < document["before"]["file_bytes"]
    failed = tensorglass(*arguments, "-o", tmp_path / "no.onnx", "--max-drop", 1e-9, status=1)
    assert "on 2 held-out samples" in failed.stdout
    assert not list(tmp_path.glob("no.*"))


@slow
def test_a_gpu_that_is_absent_is_estimated(tmp_path, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr("tensorglass.optimization.targets.architecture_here", lambda _: None)
    result = tg.optimize(lopsided(), tmp_path / "o.tglass", vectors(8), max_error=0.002, target="cuda", arch="sm_90")
    assert (result.is_estimate, result.layers[0].form) == (True, "float16-math")
    model = tg.load(result.files[0], device="emulated-gpu")
    assert error_of(lambda feeds: model.run(feeds)["y"], lopsided(), vectors(2, seed=1)) <= 0.002


@slow
def test_a_context_binary(tmp_path):
    pytest.importorskip("onnxruntime_qnn")
    result = tg.optimize(cnn(), tmp_path / "o.bin", pictures(16), max_error=0.05, target="qnn")
    assert (result.budget_met, {layer.form for layer in result.layers}) == (True, {"int8"})
    assert result.notes[:2] == ("pinned batch=1", "errors are from Qualcomm's simulator")
    assert result.notes[-1].endswith("partitions: 1")
    assert result.after.file_bytes == (tmp_path / "o.bin").stat().st_size


@slow
@pytest.mark.parametrize("goal", ["speed", "size"])
def test_core_ml_keeps_what_overflows_in_float32(tmp_path, goal):
    pytest.importorskip("coremltools")
    text = """m (float[batch, 16] x) => (float[batch, 64] y) {
        [large] a = MatMul(x, w)
        [square] s = Mul(a, a)
        [norm] n = LayerNormalization(s, ones)
        [small] y = MatMul(n, v)
    }"""
    model = with_weights(text, w=floats(16, 64) * 100, ones=np.ones(64), v=floats(64, 64))
    samples = [{"x": floats(32, 16, seed=seed)} for seed in range(12)]
    result = tg.optimize(model, tmp_path / "o.mlpackage", samples[:8], max_error=0.02, target="coreml", goal=goal)
    assert {layer.form for layer in result.layers} <= ({"float16"} if goal == "speed" else {"weights4", "weights8"})
    assert any("overflow float16" in note for note in result.notes)
    text = tg.inspect(result.files[0], stage="imported").stage_text
    assert "float32[32, 64] = mul" in text and "float16[32, 64] = mat_mul" in text
    assert error_of(on_our_kernels(result.files[0]), model, samples[8:]) <= 0.02


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_error": None}, "give a budget"),
        ({"data": None}, "--data"),
        ({"data": vectors(3)}, "at least 4"),
        ({"metric": "cosine"}, "give only --max-drop"),
        ({"max_error": None, "max_drop": 0.1}, "needs a --metric"),
        ({"metric": "bleu"}, "no metric"),
        ({"target": "tpu"}, "no target"),
        ({"target": "coreml"}, "must end in .mlpackage"),
        ({"goal": "fun"}, "speed or size"),
        ({"time_limit": 0}, "above 0"),
        ({"soc": "SM8650"}, "--soc"),
        ({"recipe": "absent.json"}, "can't be read"),
        ({"recipe": RECIPE, "target": "qnn"}, "another target"),
        ({"recipe": RECIPE}, "layers that the model lacks"),
        ({"recipe": {"version": 2}}, "version 2"),
        ({"recipe": {"version": 1, "layers": []}}, "must have a version"),
        ({"recipe": recipe_of(loud="int3")}, "no form 'int3'"),
        ({"recipe": recipe_of(loud=None)}, "no form 'null'"),
        ({"recipe": recipe_of(loud="int8", quiet="int16")}, "both int8 and int16"),
        ({"recipe": Path(__file__)}, "is not JSON: .* line 1"),
    ],
)
def test_refusals(tmp_path, settings, message):
    if isinstance(recipe := settings.get("recipe"), dict):
        (tmp_path / "r.json").write_text(json.dumps(recipe))
        settings = {"recipe": tmp_path / "r.json"}
    with pytest.raises(tg.InputError, match=message):
        tg.optimize(lopsided(), tmp_path / "o.onnx", **{"data": vectors(4), "max_error": 0.1} | settings)
    assert not list(tmp_path.glob("o.*"))
