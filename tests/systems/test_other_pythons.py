"""The installed wheel, in a Python for Windows under Wine and in one for AArch64 under qemu."""

import json
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import float_models
from support.c_programs import other_pythons
from support.command_line import X, Y, save_dense_model, tensorglass

import tensorglass as tg
from tensorglass.sources.locating import locate

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
MINILM = "hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
SENTENCE = np.array([[101, 7592, 1010, 2088, 999, 102]])
TOKENS = {"input_ids": SENTENCE, "attention_mask": np.ones_like(SENTENCE), "token_type_ids": np.zeros_like(SENTENCE)}


def python(kind, *arguments, status=0, **options):
    """Wine shows Linux's root as the drive Z."""
    words = [f"Z:{word}" if isinstance(word, Path) and kind == "windows" else str(word) for word in arguments]
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "PYTEST"))}
    command = [other_pythons() / f"{kind}-python", *words]
    done = subprocess.run(command, input=b"", capture_output=True, env=environment, timeout=1200, **options)
    assert done.returncode == status, (done.stdout[-5000:] + done.stderr).decode(errors="replace")
    return done.stdout


def on_windows(*arguments, **options):
    return python("windows", "-m", "tensorglass", *arguments, **options)


@pytest.fixture
def cnn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "samples").mkdir()
    for number, feeds in enumerate(float_models.pictures(4)):
        np.savez(tmp_path / f"samples/{number}.npz", **feeds)
    onnx.save(float_models.cnn(), path := tmp_path / "a modèl 模型.onnx")
    return path


def test_windows_runs_minilm_to_the_same_bits(tmp_path):
    np.savez(inputs := tmp_path / "in.npz", **TOKENS)
    on_windows("run", Path(locate(MINILM)), "--inputs", inputs, "-o", tmp_path / "out.npz")
    (expected,) = tg.compile(MINILM).run(TOKENS).values()
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["last_hidden_state"], expected)


def test_windows_reports_the_same(cnn):
    arguments = ("report", cnn.name, "--data", "samples", "--json")
    there, here = json.loads(on_windows(*arguments, "-o", "windows.html")), json.loads(tensorglass(*arguments).stdout)
    assert here["errors"] and all(here[key] == there[key] for key in ("status", "errors", "stages"))
    assert json.loads(tensorglass("report", "windows.html", "--json").stdout)["errors"] == here["errors"]


def test_windows_quantizes_the_same(cnn):
    on_windows("quantize", cnn, "--data", "samples", "-o", "windows.onnx")
    tensorglass("quantize", cnn, "--data", "samples", "-o", "linux.onnx")
    assert onnx.load("windows.onnx").graph == onnx.load("linux.onnx").graph


@pytest.mark.parametrize("names", [["m.tglass"], ["m.o", "m.weights", "m.h"]], ids=lambda names: names[0])
def test_windows_compiles_the_same(cnn, names):
    options = ["--system", "windows"] * (names[0] == "m.o")
    arguments = ("compile", cnn, "--cpu", "haswell", "--threads", "2", *options, "-o", names[0])
    tensorglass(*arguments)
    from_linux = [Path(name).read_bytes() for name in names]
    on_windows(*arguments)
    assert [Path(name).read_bytes() for name in names] == from_linux


def test_windows_runs_an_artefact_from_linux_without_compiling(tmp_path):
    tg.compile(save_dense_model(tmp_path / "m.onnx"), threads=2).save(artefact := tmp_path / "m.tglass")
    np.save(x := tmp_path / "x.npy", X)
    on_windows("run", artefact, "-i", f"x=Z:{x}", "--on-recompile", "error", "-o", tmp_path / "out.npz")
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["y"], Y, atol=1e-5)


def test_windows_generates_the_same(tmp_path):
    pytest.importorskip("tokenizers")
    from support.text_models import save_folder

    arguments = ("generate", save_folder(tmp_path / "model"), "--prompt", "*é $PATH", "--max-tokens", "12", "--json")
    here, there = json.loads(tensorglass(*arguments).stdout), json.loads(on_windows(*arguments, cwd=tmp_path))
    assert here["text"] and all(here[key] == there[key] for key in ("text", "tokens", "prompt_length"))


def test_windows_prints_names_that_its_encoding_lacks(tmp_path):
    assert "é\\u6a21".encode("cp1252") in on_windows("run", save_dense_model(tmp_path / "m.onnx", output="é模"))


@pytest.mark.parametrize(("stop", "status"), [("interrupt", 130), ("close", 141)])
def test_windows_ends_quietly_on_ctrl_c_or_a_closed_pipe(tmp_path, stop, status):
    """Wine turns SIGINT into Ctrl-C."""
    script = "import time\nprint(flush=True)\nfor _ in range(600): time.sleep(0.1)"
    (tmp_path / "waits.py").write_text(script)
    arguments = ["exec", "waits.py"] if stop == "interrupt" else ["inspect", save_dense_model(tmp_path / "m.onnx").name]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [other_pythons() / "windows-python", "-m", "tensorglass", *arguments]
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as process:
        if stop == "interrupt":
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
        else:
            process.stdout.close()
        assert process.wait(300) == status, process.stderr.read()


def test_windows_passes_the_tests_of_the_kernels_the_runtime_and_the_cache():
    def pytest_there(*arguments):
        python("windows", "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments, cwd=ROOT / "tests")

    pytest_there("cpu/test_kernels.py", "cpu/test_scalars.py", "runtime", "systems/test_mapped_files.py")
    pytest_there(
        "-m", "slow", "-k", "ctrl_c or share_one_cache", "runtime/test_pool.py", "systems/test_mapped_files.py"
    )


def test_arm_runs_and_profiles_minilm(tmp_path):
    np.savez(inputs := tmp_path / "in.npz", **TOKENS)
    model = [locate(MINILM), "--inputs", inputs, "--threads", "2"]
    python("arm", "-m", "tensorglass", "run", *model, "-o", tmp_path / "out.npz")
    (expected,) = tg.compile(MINILM).run(TOKENS).values()
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["last_hidden_state"], expected, atol=1e-4)
    timed = json.loads(python("arm", "-m", "tensorglass", "bench", *model, "--profile", "--rounds", "1", "--json"))
    layers = timed["models"][0]["profile"]["layers"]
    assert len(layers) > 30 and all(layer["seconds"] > 0 for layer in layers)
