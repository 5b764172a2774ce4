import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support.command_line import save_dense_model

pytestmark = pytest.mark.slow
BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def script(name, folder, *arguments):
    pytest.importorskip("onnxruntime")
    save_dense_model(folder / "a&b.onnx")
    command = [sys.executable, BENCHMARKS / name, "a&b.onnx", "--threads", "1", "--json", "r.json", *arguments]
    child = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    return child.stdout, json.loads((folder / "r.json").read_text())


def test_speed(tmp_path):
    text, document = script("speed.py", tmp_path, "--vs", "onnxruntime", "--rounds", "1", "--svg", "r.svg")
    ours, peer = document["models"][0]["engines"]
    mean = next(line for line in text.splitlines() if "geometric mean" in line)
    assert f"{peer['seconds'] / ours['seconds']:.2f}" in mean
    assert "a&b.onnx" in ElementTree.parse(tmp_path / "r.svg").getroot().itertext()


def test_scaling(tmp_path):
    _, document = script("scaling.py", tmp_path, "--threads", "6", "--runs", "1")
    bounds = document["a&b.onnx"]["bounds"]
    assert list(bounds) == ["2", "4", "6"] and all(1 <= bound <= int(count) for count, bound in bounds.items())


def test_startup(tmp_path):
    _, document = script("startup.py", tmp_path, "--repeats", "1")
    for result in document["a&b.onnx"].values():
        assert 0 < result["load_seconds"] <= result["first_result_seconds"]
        assert 1e7 < result["peak_bytes"] < 1e9
