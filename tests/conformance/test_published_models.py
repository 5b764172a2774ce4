"""Small published models, with nothing pinned, against ONNX Runtime's stored results.

Those files lie outside the repository, so each architecture also has a stand-in that always runs.
"""

from pathlib import Path

import numpy as np
import onnx
import pytest
from support.onnx_models import assert_same, interpret, run_native, run_onnxruntime
from support.stand_ins.onnx_models import STAND_INS
from support.written_coreml import run_written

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


@pytest.mark.parametrize("name", STAND_INS)
def test_stand_in(name):
    stand_in = STAND_INS[name]()
    model = tg.compile(stand_in.model)
    for feeds in stand_in.calls:
        outputs = model.run(feeds)
        assert list(outputs) == [y.name for y in stand_in.model.graph.output]
        assert_same(outputs.values(), stand_in.expected(feeds))


@pytest.mark.parametrize("name", STAND_INS)
def test_stand_in_written_as_onnx(name, tmp_path):
    stand_in, path = STAND_INS[name](), tmp_path / "simple.onnx"
    tg.convert(stand_in.model, path)
    onnx.checker.check_model(path, full_check=True)
    for feeds in stand_in.calls:
        assert_same(interpret(onnx.load(path), feeds), stand_in.expected(feeds))


@pytest.mark.parametrize("name", STAND_INS)
def test_stand_in_written_as_coreml(name, tmp_path):
    stand_in = STAND_INS[name]()
    feeds = stand_in.calls[-1]
    values = {name: x for name, x in feeds.items() if name in ("sr", "orig_im_size")}
    shapes = {name: x.shape for name, x in feeds.items() if name not in values}
    conversion = tg.convert(stand_in.model, tmp_path / "m.mil", shapes, values=values)
    assert_same(run_written(conversion, feeds), stand_in.expected(feeds))


@pytest.mark.slow
@pytest.mark.parametrize("name", STAND_INS)
def test_onnxruntime_agrees_on_stand_in(name, tmp_path):
    stand_in = STAND_INS[name]()
    tg.convert(stand_in.model, tmp_path / "simple.onnx")
    written = onnx.load(tmp_path / "simple.onnx")
    for feeds in stand_in.calls:
        for run, model in [(run_onnxruntime, stand_in.model), (run_onnxruntime, written), (run_native, written)]:
            assert_same(run(model, feeds), stand_in.expected(feeds))


@pytest.mark.slow
def test_tract_runs_the_sam_decoder_stand_in(tmp_path):
    tract, stand_in, path = pytest.importorskip("tract"), STAND_INS["sam_decoder"](), tmp_path / "simple.onnx"
    (feeds,) = stand_in.calls
    tg.convert(stand_in.model, path, dims={"num_points": 2}, values={"orig_im_size": feeds["orig_im_size"]})
    model = tract.onnx().load(path)
    inputs = [feeds[model.input_name(index)] for index in range(model.input_count())]
    assert_same([y.to_numpy() for y in model.into_model().into_runnable().run(inputs)], stand_in.expected(feeds))
