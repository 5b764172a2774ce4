"""Written programs pass coremltools' type rules, and give the source's results when they are read back."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from fuzz.judge import compare
from support.onnx_models import assert_same, interpret, run_onnxruntime
from support.random_graphs import generate
from support.written_coreml import check_types, run_written

import tensorglass as tg

SHARED = Path(__file__).parents[3] / "shared"
QUICK_SEEDS, SEEDS = 30, 200
REFUSED = {
    "concat_skips_empty_of_other_size": "Core ML takes 1 to 5 axes, none empty",
    "empty_vector_or_boxes": "the rank of the output 'y' must be known",
    "inverse_contributed": "Core ML has no inverse",
    "optional_input": "'o' is not a tensor of numbers",
}
"""With the shapes of the stored inputs."""


def check_random_graph(seed, folder, suffix):
    case, path = generate(seed), folder / f"m{suffix}"
    try:
        conversion = tg.convert(case.model, path)
    except tg.ModelError as error:
        assert any(cause in str(error) for cause in ("can't be written as Core ML", "pin ", "fixed shape")), error
        assert not list(folder.iterdir())
        return
    if suffix == ".mlpackage":
        check_types(path)
    for feeds in case.runs:
        expected = interpret(case.model, feeds)
        if all(x.size for x in feeds.values()):
            got = run_written(conversion, feeds)
            got = [a.astype(b.dtype) for a, b in zip(got, expected, strict=True)]
            compare("the written program", got, expected, case.model, feeds)


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= QUICK_SEEDS)) for seed in range(SEEDS)]
)
def test_random_graphs(seed, tmp_path):
    if seed >= QUICK_SEEDS:
        pytest.importorskip("coremltools")
    check_random_graph(seed, tmp_path, ".mil" if seed < QUICK_SEEDS else ".mlpackage")


@pytest.mark.slow
@pytest.mark.parametrize("folder", [*SHARED.glob("cases/*/"), *SHARED.glob("models/*/")], ids=lambda path: path.name)
def test_shared_models(folder, tmp_path):
    pytest.importorskip("coremltools")
    feeds, expected = (dict(np.load(folder / name)) for name in ("inputs.npz", "expected.npz"))
    shapes, values = {name: x.shape for name, x in feeds.items()}, {n: x for n, x in feeds.items() if not x.ndim}
    if folder.name in REFUSED:
        with pytest.raises(tg.Error, match=REFUSED[folder.name]):
            tg.convert(folder / "model.onnx", tmp_path / "m.mlpackage", shapes)
        return
    try:
        conversion = tg.convert(folder / "model.onnx", tmp_path / "m.mlpackage")
    except tg.ModelError as error:
        assert "pin " in str(error) or "the rank of the output" in str(error), error
        conversion = tg.convert(folder / "model.onnx", tmp_path / "m.mlpackage", shapes, values=values)
    check_types(tmp_path / "m.mlpackage")
    for got, want in zip(run_written(conversion, feeds), expected.values(), strict=True):
        assert_same([got.astype(want.dtype)], [want], 2e-3 if want.dtype == np.float16 else 1e-4)


@pytest.mark.slow
def test_a_package_becomes_onnx_that_onnxruntime_runs(tmp_path):
    if not (folder := SHARED / "coreml" / "basic_pitch").exists():
        pytest.skip("the shared models are absent")
    tg.convert(folder / "nmp.mlpackage", tmp_path / "m.onnx")
    model, (audio,) = onnx.load(tmp_path / "m.onnx"), np.load(folder / "inputs.npz").values()
    results = run_onnxruntime(model, {model.graph.input[0].name: audio})
    for want in np.load(folder / "expected.npz").values():  # the twin names its outputs otherwise
        assert min(np.abs(got - want).max() for got in results if got.shape == want.shape) < 1e-3
