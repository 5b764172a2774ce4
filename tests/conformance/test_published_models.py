"""Small published models, with nothing pinned, against ONNX Runtime's stored results."""

from pathlib import Path

import numpy as np
import pytest
from support.onnx_models import assert_same

import tensorglass as tg

MODELS = Path(__file__).parents[3] / "shared" / "models"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dtln_1", "gtcrn", "mnist", "silero_vad", "ultraface_rfb320", "yunet_n_dynamic"])
def test_published_model(name):
    folder = MODELS / name
    if not folder.exists():
        pytest.skip(f"{folder} is absent")
    outputs = tg.compile(folder / "model.onnx").run(dict(np.load(folder / "inputs.npz")))
    expected = dict(np.load(folder / "expected.npz"))
    assert outputs.keys() == expected.keys()
    assert_same([outputs[output] for output in expected], expected.values(), 1e-4)
