"""The error that is reported, for outputs that a plain norm would misjudge."""

import numpy as np
import pytest
from support.float_models import rows, with_weights
from support.onnx_graphs import floats

import tensorglass as tg


@pytest.mark.parametrize("mask", [np.finfo(np.float32).min, -1e4])
def test_a_mask_does_not_meet_the_budget(tmp_path, mask):
    w, samples = floats(16, 16), rows(8)
    text = "m (float[8, 16] x) => (float[8, 16] y) { p = MatMul(x, w)  y = Add(p, mask) }"
    model = with_weights(text, w=w, mask=np.where(np.arange(16) < 10, 0, mask))
    assert not tg.quantize_model(model, tmp_path / "q.onnx", samples, max_error=0.001, threads=1).budget_met

    result = tg.quantize_model(model, tmp_path / "q.onnx", samples, threads=1)
    quantized, held_out = tg.compile(result.output, threads=1), samples[3::4]
    got = np.array([quantized.run(feeds)["y"][:, :10] for feeds in held_out])
    want = np.array([feeds["x"] @ w[:, :10] for feeds in held_out])
    assert result.error == pytest.approx(np.linalg.norm(got - want) / np.linalg.norm(want), rel=1e-3)


def test_a_detector_is_charged_for_the_rows_that_it_gains_and_loses(tmp_path):
    w, samples = floats(16, 16) / 4, [{"x": floats(400, 16, seed=i)} for i in range(12)]
    model = with_weights(
        """m (float[400, 16] x) => (float[k, 16] y, bool[400] keep) <float least = {1.7}, int64[1] last = {1}> {
            p = MatMul(x, w)  s = ReduceMax<keepdims = 0>(p, last)  keep = Greater(s, least)
            y = Compress<axis = 0>(p, keep)
        }""",
        w=w,
    )
    result = tg.quantize_model(model, tmp_path / "q.onnx", samples, threads=1)

    quantized, got, want = tg.compile(result.output, threads=1), np.zeros((3, 400, 16)), np.zeros((3, 400, 16))
    for ours, theirs, feeds in zip(got, want, samples[3::4], strict=True):
        outputs, p = quantized.run(feeds), feeds["x"] @ w
        ours[outputs["keep"]], theirs[p.max(1) > 1.7] = outputs["y"], p[p.max(1) > 1.7]
    flips = (got.any(2) != want.any(2)).sum()
    errors = np.linalg.norm(got - want) / np.linalg.norm(want), np.sqrt(flips / want.any(2).sum())
    assert flips and result.error == pytest.approx(max(errors), rel=0.02)
    stage = tg.report(model, data=samples, quantize=True, threads=1).archive.stages[-1]
    (reported,) = (fact.value for found in stage.findings for fact in found.facts if fact.name == "relative error")
    assert reported == pytest.approx(max(errors), rel=0.02)
