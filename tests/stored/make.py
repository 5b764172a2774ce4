"""Writes the files of each format's current version that this folder lacks. Run it from tests: python -m stored.make

A file that is here is never written again: it stands for those that users have kept.
"""

import contextlib
import tempfile
from pathlib import Path

import numpy as np
import onnx
from support.artefacts import COUNTER
from support.command_line import tensorglass
from support.onnx_graphs import parse

import tensorglass as tg
from tensorglass.bench import gate
from tensorglass.reporting import archive
from tensorglass.runtime import container

FOLDER = Path(__file__).parent.absolute()
AFFINE = """g (float[batch, 2] x, float[2] scale, float[2] bias) => (float[batch, 2] y) <float[2] bias = {10, 20}> {
    product = MatMul(x, w)
    scaled = Mul(product, scale)
    y = Add(scaled, bias)
}"""


def affine(path):
    """It has external data, a symbolic size, a pinned value and a stored default."""
    model = parse(AFFINE)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([[1, 2], [3, 4]]), "w"))
    onnx.save(model, "affine.onnx", save_as_external_data=True, location="affine.data", size_threshold=0)
    tg.compile_artefact("affine.onnx", path, cpu="x86-64-v3", values={"scale": [1, -1]})


def counter(path):
    """It has state, and its source is not ONNX."""
    Path("counter.mil").write_text(COUNTER)
    tg.compile_artefact("counter.mil", path, cpu="cortex-a76")


def negation():
    onnx.save(parse("g (float[2] x) => (float[2] y) { y = Neg(x) }"), "negate.onnx")
    return "negate.onnx"


def report(path):
    tensorglass("report", negation(), "-o", path, "--threads", 1)


def baseline(path):
    path.write_text(tensorglass("bench", negation(), "--threads", 1, "--rounds", 1, "--json").stdout)


MAKERS = {
    f"affine-v{container.VERSION}.tglass": affine,
    f"counter-v{container.VERSION}.tglass": counter,
    f"report-v{archive.VERSION}.json": report,
    f"baseline-v{gate.VERSION}.json": baseline,
}

if __name__ == "__main__":
    for name, make in MAKERS.items():
        if not (FOLDER / name).exists():
            with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
                make(FOLDER / name)
