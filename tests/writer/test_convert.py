"""The convert function and command, and the files that they leave."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.command_line import X, Y, save_dense_model, tensorglass
from support.onnx_models import assert_same, run_onnxruntime
from support.single_nodes import noise

import tensorglass as tg
from tensorglass.formats.onnx.writer import saving

ZOO = Path.home() / ".cache" / "tensorglass-zoo"


def layered_model():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 13], model_version: 7, doc_string: "About">
        net (float[batch,4,?,?] image) => (float[batch,16,rows,columns] out, float[batch,4,?,?] image) {
            [stem] raw = Conv(image, weights)
            [norm] normal = BatchNormalization(raw, gain, shift, shift, gain)
            [act] out = Relu(normal)
        }""")
    stored = {"weights": noise(16, 4, 3, 3), "gain": noise(16) ** 2 + 1, "shift": noise(16)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in stored.items())
    onnx.helper.set_model_props(model, {"labels": "cat,dog"})
    return model


def sizes(value):
    return [size.dim_param or size.dim_value or None for size in value.type.tensor_type.shape.dim]


def test_names_sizes_and_metadata_are_kept(tmp_path):
    tg.convert(layered_model(), tmp_path / "simple.onnx")
    model = onnx.load(tmp_path / "simple.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert [(n.name, n.op_type, *n.output) for n in model.graph.node] == [
        ("stem", "Conv", "normal"),
        ("act", "Relu", "out"),
    ]
    assert [(value.name, sizes(value)) for value in (*model.graph.input, *model.graph.output)] == [
        ("image", ["batch", 4, None, None]),
        ("out", ["batch", 16, "rows", "columns"]),
        ("image", ["batch", 4, None, None]),
    ]
    assert (model.graph.name, model.doc_string, model.model_version) == ("net", "About", 7)
    assert [(entry.key, entry.value) for entry in model.metadata_props] == [("labels", "cat,dog")]


def test_large_weights_go_to_a_file_of_their_own(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "INLINE_LIMIT", 100)
    path, feeds = tmp_path / "simple.onnx", {"image": noise(2, 4, 5, 6)}
    assert tg.convert(layered_model(), path).files == (str(path), f"{path}.data")
    assert Path(f"{path}.data").stat().st_size == 16 * 4 * 3 * 3 * 4
    onnx.checker.check_model(path, full_check=True)
    assert_same(run_onnxruntime(onnx.load(path), feeds), run_onnxruntime(layered_model(), feeds))


@pytest.mark.parametrize("limit", [100, saving.INLINE_LIMIT])
def test_an_interrupted_run_leaves_the_old_file(tmp_path, monkeypatch, limit):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    path = tmp_path / "simple.onnx"
    path.write_bytes(b"old")
    monkeypatch.setattr(saving, "INLINE_LIMIT", limit)
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        tg.convert(layered_model(), path)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"simple.onnx": b"old"}


@pytest.mark.parametrize(
    ("name", "message"),
    [("m.tflite", r"a \.tflite file"), ("m", "no extension"), ("absent/m.onnx", "can't be written")],
)
def test_a_bad_output_is_refused(tmp_path, name, message):
    with pytest.raises(tg.InputError, match=message):
        tg.convert(layered_model(), tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_the_command_pins_and_reports(tmp_path):
    source, path = save_dense_model(tmp_path / "dense.onnx"), tmp_path / "simple.onnx"
    report = json.loads(tensorglass("convert", source, "-o", path, "--dim", "batch=3", "--json").stdout)
    assert (report["files"], report["file_bytes"]) == ([str(path)], path.stat().st_size)
    assert report["ops"] == report["source_ops"] == {"MatMul": 1, "Relu": 1}
    assert sizes(onnx.load(path).graph.output[0]) == [3, 5]
    assert_same(run_onnxruntime(onnx.load(path), {"x": X}), [Y])
    assert f"wrote {source}" in tensorglass("convert", source, "-o", source).stdout


@pytest.mark.slow
def test_tract_runs_the_sam_decoder(tmp_path):
    tract, source, path = pytest.importorskip("tract"), ZOO / "sam_decoder.onnx", tmp_path / "simple.onnx"
    if not source.exists():
        pytest.skip(f"{source} is absent")
    feeds = dict(np.load(source.with_suffix(".npz")))
    want = run_onnxruntime(onnx.load(source), feeds)
    values = {"orig_im_size": feeds.pop("orig_im_size")}
    tg.convert(source, path, dims={"num_points": feeds["point_labels"].shape[1]}, values=values)
    model = tract.onnx().load(path)
    inputs = [feeds[model.input_name(index)] for index in range(model.input_count())]
    assert_same([y.to_numpy() for y in model.into_model().into_runnable().run(inputs)], want, 1e-4)
