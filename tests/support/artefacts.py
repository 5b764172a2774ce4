import functools
import tempfile
from pathlib import Path

import numpy as np

import tensorglass as tg
from support.command_line import X, Y, save_dense_model
from tensorglass.formats.artefact import index as artefact

COUNTER = """program(1.3) { func main<ios18>(tensor<fp32, [2]> x, state<tensor<fp32, [2]>> total) {
    tensor<fp32, [2]> old = read_state(input = total)[name = string("old")];
    tensor<fp32, [2]> y = add(x = old, y = x)[name = string("y")];
    write_state(data = y, input = total)[name = string("keep")];
} -> (y); }"""


@functools.cache
def dense_artefact():
    """The bytes of an artefact of `save_dense_model`."""
    with tempfile.TemporaryDirectory() as folder:
        tg.compile_artefact(save_dense_model(Path(folder, "m.onnx")), Path(folder, "m.tglass"))
        return Path(folder, "m.tglass").read_bytes()


def assert_dense(model):
    np.testing.assert_allclose(model.run({"x": X})["y"], Y, atol=1e-5)


def later_release(monkeypatch):
    monkeypatch.setattr(artefact, "release_identity", lambda: "later")
