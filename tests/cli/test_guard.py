"""No command writes over what it reads."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from support.command_line import X, Y, save_dense_model
from support.float_models import with_weights

import tensorglass as tg
from tensorglass.cli import main


def save_with_weights_in(location, name):
    model = onnx.load("m.onnx")
    onnx.save(model, name, save_as_external_data=True, location=location, size_threshold=0)


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_dense_model("m.onnx")
    save_dense_model("other.onnx")
    save_with_weights_in("weights.onnx", "split.onnx")
    tg.convert("m.onnx", "text.mil")
    os.mkdir("data")
    for name in ("in.npz", "data/0.npz"):
        np.savez(name, x=X)
    np.save("x.npy", X)
    Path("script.py").write_text("print('ran')")
    Path("settings.json").write_text("{}")
    os.link("m.onnx", "hard.onnx")
    os.symlink("m.onnx", "soft.onnx")
    os.symlink(".", "here")
    for suffix in ("npz", "html", "tglass", "o", "mil"):
        os.symlink("m.onnx", f"link.{suffix}")
    os.symlink("data/0.npz", "sample.onnx")
    os.symlink("script.py", "script.html")


def contents():
    return {os.path.join(folder, n): Path(folder, n).read_bytes() for folder, _, names in os.walk(".") for n in names}


def invoke(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


def assert_refused(line, victim):
    before, result = contents(), invoke(line)
    assert result.exit_code == 2
    assert f"would destroy the input {victim};" in result.stderr
    assert contents() == before


@pytest.mark.parametrize(
    ("line", "victim"),
    [
        ("run m.onnx -o m.onnx", "m.onnx"),
        ("run m.onnx -o here/m.onnx", "m.onnx"),
        ("run m.onnx -o hard.onnx", "m.onnx"),
        ("run m.onnx -o link.npz", "m.onnx"),
        ("run soft.onnx -o m.onnx", "soft.onnx"),
        ("run m.onnx --inputs in.npz -o in.npz", "in.npz"),
        ("run m.onnx -i x=x.npy -o x.npy", "x.npy"),
        ("run m.onnx --value x=x.npy -o x.npy", "x.npy"),
        ("run split.onnx -o weights.onnx", "weights.onnx"),
        ("convert split.onnx -o weights.onnx", "weights.onnx"),
        ("convert m.onnx -o link.mil", "m.onnx"),
        ("compile m.onnx -o link.tglass", "m.onnx"),
        ("compile m.onnx -o link.o", "m.onnx"),
        ("quantize split.onnx --scheme float16 -o weights.onnx", "weights.onnx"),
        ("quantize m.onnx --data data -o sample.onnx", "data/0.npz"),
        ("verify m.onnx --against other.onnx -o other.onnx", "other.onnx"),
        ("verify m.onnx --inputs in.npz -o in.onnx", "in.npz"),
        ("report m.onnx -o link.html", "m.onnx"),
        ("report settings.json --archive settings.json", "settings.json"),
        ("place m.onnx --target qnn --context-binary m.onnx", "m.onnx"),
        ("place m.onnx --target coreml --log other.onnx --fix -o other.onnx", "other.onnx"),
        ("observe -o script.html script.py", "script.py"),
        ("observe --archive settings.json script.py settings.json", "settings.json"),
    ],
)
def test_an_output_that_is_an_input_is_refused(line, victim):
    assert_refused(line, victim)


def test_a_file_that_is_written_beside_the_output_is_refused_too():
    save_with_weights_in("weights/new.mil.bin", "split.onnx")
    assert_refused("convert split.onnx -o new.mil", "weights/new.mil.bin")


def test_the_weights_of_a_renamed_core_ml_program_are_kept():
    tg.convert(with_weights("m (float[1, 64] x) => (float[1, 64] y) { y = MatMul(x, w) }", w=np.eye(64)), "old.mil")
    os.rename("old.mil", "new.mil")
    assert_refused("convert new.mil -o old.mil", "weights/old.mil.bin")


def test_a_folder_is_not_replaced_with_an_input_inside():
    os.mkdir("p.mlpackage")
    Path("p.mlpackage/Manifest.json").write_text("{}")
    save_dense_model("p.mlpackage/m.onnx")
    assert_refused("convert p.mlpackage/m.onnx -o p.mlpackage", "p.mlpackage/m.onnx")
    assert_refused("run p.mlpackage -o p.mlpackage/Manifest.json", "p.mlpackage/Manifest.json")


@pytest.mark.parametrize("model", ["m.onnx", "split.onnx", "text.mil"])
def test_convert_works_in_place(model):
    assert invoke(f"convert {model} -o here/{model}").exit_code == 0
    np.testing.assert_allclose(tg.compile(model).run({"x": X})["y"], Y, atol=1e-5)


def test_an_earlier_output_is_replaced_even_among_the_samples():
    Path("data/q.onnx").write_bytes(b"old")
    assert invoke("quantize m.onnx --data data -o data/q.onnx").exit_code == 0
    assert onnx.load("data/q.onnx").graph.node


def test_a_function_keeps_the_weights_of_its_source_too():
    with pytest.raises(tg.InputError, match="would destroy the input"):
        tg.quantize_model("split.onnx", "weights.onnx", scheme="float16")
