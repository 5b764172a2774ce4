"""Small TensorFlow and Keras models, against TensorFlow."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.command_line import tensorglass

import tensorglass as tg

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not importlib.util.find_spec("tf2onnx"), reason="needs tf2onnx")]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """TensorFlow stays out of this process, as it does out of a user's."""
    folder = tmp_path_factory.mktemp("tensorflow")
    subprocess.run([sys.executable, Path(__file__).parents[1] / "support/tensorflow_models.py"], cwd=folder, check=True)
    return folder


@pytest.mark.parametrize(
    ("source", "layer"),
    [
        ("frozen.pb", "dense/MatMul"),
        ("saved#difference", "subtract"),
        ("keras3.keras", "conv"),
        ("keras2.h5", "conv"),
    ],
)
def test_results_and_names(source, layer, models):
    stem = source.partition("#")[0]
    feeds, expected = (dict(np.load(models / f"{stem}.{side}.npz")) for side in ("inputs", "outputs"))
    actual = tg.compile(f"{models}/{source}").run(feeds)
    assert list(actual) == list(expected)
    for name, array in expected.items():
        np.testing.assert_allclose(actual[name], array, rtol=0, atol=1e-4)
    assert layer in tensorglass("inspect", f"{models}/{source}", "--stage", "imported").stdout

    script = f"import sys, tensorglass; tensorglass.compile({f'{models}/{source}'!r}); print(*sys.modules)"
    warm = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert not {"tensorflow", "tf2onnx", "onnx"} & set(warm.stdout.split()) and not warm.stderr


@pytest.mark.parametrize(
    ("source", "message"),
    [("saved", "choose one of 'count', 'difference'"), ("saved#count", "changes a variable"), ("lambda.h5", "Lambda")],
)
def test_refusals(source, message, models):
    with pytest.raises(tg.ModelError, match=message):
        tg.compile(f"{models}/{source}")
