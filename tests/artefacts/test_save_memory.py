"""Saving takes little memory beside the weights."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from support.artefacts import later_release
from support.onnx_graphs import floats
from support.onnx_models import make_model

import tensorglass as tg

WIDTH, LAYERS = 1024, 24
SCRIPT = """
import re, sys, tensorglass as tg

def status(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10

small, large = map(tg.compile, sys.argv[1:])
small.save("small.tglass")  # imports all that saving needs
with open("/proc/self/clear_refs", "w") as file:
    file.write("5")  # forgets the peak so far
before = status("VmRSS")
large.save("large.tglass")
print(status("VmHWM") - before)
"""


def save_onnx(path, weights):
    nodes = [onnx.helper.make_node("MatMul", [f"h{i}", f"w{i}"], [f"h{i + 1}"]) for i in range(len(weights))]
    constants = {f"w{i}": w for i, w in enumerate(weights)}
    onnx.save(make_model(nodes, {"h0": weights[0][:2]}, [f"h{len(weights)}"], constants), path)


def save_pt2(path, weights):
    torch = pytest.importorskip("torch")
    layers = [torch.nn.Linear(*w.shape, bias=False) for w in weights]
    for layer, w in zip(layers, weights, strict=True):
        layer.weight.data = torch.from_numpy(w.T.copy())
    torch.export.save(torch.export.export(torch.nn.Sequential(*layers), (torch.ones(2, len(weights[0])),)), path)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's counts of memory")
@pytest.mark.parametrize(("suffix", "save"), [("onnx", save_onnx), ("pt2", save_pt2)])
def test_the_peak_is_within_one_and_a_half_times_the_weights(tmp_path, monkeypatch, suffix, save):
    monkeypatch.setenv("TENSORGLASS_CACHE", str(tmp_path / "cache"))
    weights = [floats(WIDTH, WIDTH, seed=seed) for seed in range(LAYERS)]
    save(small := tmp_path / f"small.{suffix}", [floats(8, 8)])
    save(large := tmp_path / f"large.{suffix}", weights)
    tg.compile(large)  # or the child would have freed memory at hand
    growth = int(subprocess.check_output([sys.executable, "-c", SCRIPT, small, large], cwd=tmp_path))
    assert growth <= 1.5 * sum(w.nbytes for w in weights)


def test_weights_that_are_stored_apart_are_read_by_a_later_release(tmp_path, monkeypatch):
    weights, x = [floats(200, 200, seed=seed) / 16 for seed in range(2)], floats(2, 200)
    save_pt2(tmp_path / "m.pt2", weights)
    tg.compile(tmp_path / "m.pt2").save(tmp_path / "m.tglass")
    later_release(monkeypatch)
    loaded = tg.load(tmp_path / "m.tglass")
    assert len(loaded._source.artefact.portable.files) == 2
    (y,) = loaded.run({loaded.inputs[0].name: x}).values()
    np.testing.assert_allclose(y, x @ weights[0] @ weights[1], atol=1e-4)
