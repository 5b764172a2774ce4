from pathlib import Path

import numpy as np
import pytest

import tensorglass as tg
from tensorglass.formats.coreml.model import CoreMlModel

SHARED = Path(__file__).parents[3] / "shared/coreml"
CLIP, PITCH = SHARED / "clip_text_encoder", SHARED / "basic_pitch"
pytestmark = pytest.mark.skipif(not SHARED.is_dir(), reason="needs ../shared")


@pytest.mark.parametrize("name", ["model.mil", "pasted_without_types.mil"])
def test_clip_is_counted(name):
    assert sum(CoreMlModel(CLIP / name).op_counts().values()) == 2265


@pytest.mark.slow
def test_basic_pitch_matches_its_onnx_twin():
    (audio,), expected = np.load(PITCH / "inputs.npz").values(), np.load(PITCH / "expected.npz")
    outputs = tg.compile(PITCH / "nmp.mlpackage").run({"input_2": audio})
    for position, name in enumerate(["Identity", "Identity_1", "Identity_2"]):
        np.testing.assert_allclose(outputs[name], expected[f"StatefulPartitionedCall:{position}"], rtol=0, atol=1e-3)
