"""The error budget, the report and the refusals, as a user meets them."""

import json

import numpy as np
import onnx
import pytest
from support.command_line import tensorglass
from support.float_models import cnn, fragile, pictures, rows
from support.onnx_graphs import parse

import tensorglass as tg
from tensorglass.quantize import quantizer


@pytest.fixture
def arguments(tmp_path):
    onnx.save(fragile(), tmp_path / "m.onnx")
    (tmp_path / "data").mkdir()
    for number, feeds in enumerate(rows(24)):
        np.savez(tmp_path / "data" / f"{number:02}.npz", **feeds)
    files = tmp_path / "m.onnx", "--data", tmp_path / "data", "-o", tmp_path / "q.onnx"
    return "quantize", *files, "--threads", 1, "--no-equalize"  # which would cure the fragile layer


def test_a_budget_keeps_just_the_fragile_layer_in_float_and_holds_on_other_samples(arguments, tmp_path):
    report = json.loads(tensorglass(*arguments, "--max-error", 0.06, "--json").stdout)
    assert report["budget_met"] and report["error"] <= 0.06 < report["layers"][0]["error"]
    assert [layer["name"] for layer in report["layers"] if not layer["quantized"]] == ["middle"]
    assert (report["calibration_samples"], report["held_out_samples"]) == (18, 6)

    w1, w2, w3 = map(onnx.numpy_helper.to_array, fragile().graph.initializer)
    x = np.concatenate([feeds["x"] for feeds in rows(20, seed=1)])
    expected, got = np.tanh(x @ w1 @ w2) @ w3, tg.compile(tmp_path / "q.onnx").run({"x": x})["y"]
    assert np.linalg.norm(got - expected) <= 0.06 * np.linalg.norm(expected)


def test_a_budget_that_cannot_be_met_fails_and_leaves_the_old_file(arguments, tmp_path):
    (tmp_path / "q.onnx").write_text("old")
    result = tensorglass(*arguments, "--max-error", 1e-5, status=1)
    assert "can't be met" in result.stderr
    assert result.stdout.splitlines()[1].startswith("middle")
    assert (tmp_path / "q.onnx").read_text() == "old"


def test_a_bad_sample_is_named(arguments, tmp_path):
    np.savez(tmp_path / "data" / "03.npz", x=np.full((1, 16), np.nan, np.float32))
    assert "03.npz" in tensorglass(*arguments, status=2).stderr
    assert not (tmp_path / "q.onnx").exists()


def test_top1_is_measured_on_labelled_images(tmp_path):
    image = pytest.importorskip("PIL.Image")
    pixels = np.full((12, 12, 3), 200, np.uint8)
    best = tg.compile(cnn()).run({"x": np.float32(pixels / 255).transpose(2, 0, 1)[None]})["y"].argmax()
    for label in (best, (best + 1) % 10):
        (folder := tmp_path / "data" / str(label)).mkdir(parents=True)
        for number in range(4):
            image.fromarray(pixels).save(folder / f"{number}.png")
    result = tg.quantize_model(cnn(), tmp_path / "q.onnx", tmp_path / "data", labels=True)
    assert result.before.top1 == result.after.top1 == 0.5


def test_a_slower_result_and_a_lack_of_data_are_warned_of(tmp_path, monkeypatch):
    monkeypatch.setattr(quantizer, "quick_race", lambda *_: [1.0, 2.0])
    no_data, slower = tg.quantize_model(cnn(), tmp_path / "q.onnx", scheme="weights8").warnings
    assert "seeded" in no_data and "2.00 times as long" in slower


def test_an_interrupted_run_writes_nothing(tmp_path):
    def interrupt(phase, done, total):
        if phase == "measuring":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tg.quantize_model(fragile(), tmp_path / "q.onnx", rows(4), progress=interrupt)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data": None}, "--data"),
        ({"scheme": "int3"}, "no scheme 'int3'"),
        ({"scheme": "dynamic", "target": "qnn"}, "int8 or int16"),
        ({"max_error": float("nan")}, "from 0 up"),
        ({"max_error": 0.1, "data": pictures(1)}, "two samples"),
        ({"output": "q.mlpackage"}, "ends in .onnx"),
        ({"output": None}, "named by a path"),
        ({"output": "no such folder/q.onnx"}, "no folder"),
        ({"source": parse("m (float[1, 3, 12, 12] x) => (float[1, 3, 12, 12] y) { y = Relu(x) }")}, "nothing to"),
    ],
)
def test_refusals(tmp_path, settings, message):
    with pytest.raises(tg.Error, match=message):
        tg.quantize_model(**{"source": cnn(), "output": tmp_path / "q.onnx", "data": pictures(2), **settings})


def test_the_float_model_is_never_overwritten(tmp_path):
    (model := tmp_path / "m.onnx").write_bytes(content := cnn().SerializeToString())
    (link := tmp_path / "link.onnx").symlink_to(model)
    for output in (model, link):
        with pytest.raises(tg.InputError, match="the model itself"):
            tg.quantize_model(model, output, pictures(2))
    assert model.read_bytes() == content
