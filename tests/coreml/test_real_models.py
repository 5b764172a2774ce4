"""Published Core ML models lie outside the repository, so each also has a stand-in that always runs."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from support.onnx_models import assert_same
from support.stand_ins.mil_models import basic_pitch, clip_text_encoder
from support.written_coreml import check_types

import tensorglass as tg
from tensorglass.formats.coreml.model import CoreMlModel

SHARED = Path(__file__).parents[3] / "shared/coreml"
CLIP, PITCH = SHARED / "clip_text_encoder", SHARED / "basic_pitch"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs ../shared")


@needs_shared
@pytest.mark.parametrize("name", ["model.mil", "pasted_without_types.mil"])
def test_clip_is_counted(name):
    assert sum(CoreMlModel(CLIP / name).op_counts().values()) == 2265


@needs_shared
@pytest.mark.slow
def test_basic_pitch_matches_its_onnx_twin():
    (audio,), expected = np.load(PITCH / "inputs.npz").values(), np.load(PITCH / "expected.npz")
    outputs = tg.compile(PITCH / "nmp.mlpackage").run({"input_2": audio})
    for position, name in enumerate(["Identity", "Identity_1", "Identity_2"]):
        np.testing.assert_allclose(outputs[name], expected[f"StatefulPartitionedCall:{position}"], rtol=0, atol=1e-3)


@pytest.mark.parametrize("pasted", [False, True])
def test_clip_stand_in_is_counted(pasted, tmp_path):
    program, outputs = clip_text_encoder()
    path = program.save_compiled(tmp_path / "m.mlmodelc", outputs) / "model.mil"
    if pasted:  # a web page takes the types for tags, and joins the lines
        path.write_text(" ".join(re.sub(r"<[^>]*>", "", path.read_text()).split()))
    assert CoreMlModel(path).op_counts() == Counter(program.op_types())


def test_clip_stand_in_matches_numpy(tmp_path):
    program, outputs = clip_text_encoder()
    results = tg.compile(program.save_compiled(tmp_path / "m.mlmodelc", outputs)).run(
        {"input_ids": program.input.value}
    )
    assert_same([results[y.name] for y in outputs], [y.value.astype(np.float16) for y in outputs], 2**-10)


def test_basic_pitch_stand_in_matches_numpy(tmp_path):
    program, outputs = basic_pitch()
    results = tg.compile(program.save_package(tmp_path / "m.mlpackage", outputs)).run({"audio": program.input.value})
    assert_same([results[y.name] for y in outputs], [y.value.astype(np.float32) for y in outputs])


def test_basic_pitch_stand_in_becomes_onnx(tmp_path):
    program, outputs = basic_pitch()
    tg.convert(program.save_package(tmp_path / "m.mlpackage", outputs), tmp_path / "m.onnx")
    results = ReferenceEvaluator(onnx.load(tmp_path / "m.onnx")).run(None, {"audio": program.input.value})
    assert_same(results, [y.value.astype(np.float32) for y in outputs])


@pytest.mark.slow
def test_coremltools_accepts_the_basic_pitch_stand_in(tmp_path):
    pytest.importorskip("coremltools")
    program, outputs = basic_pitch()
    check_types(program.save_package(tmp_path / "m.mlpackage", outputs))
