"""NonMaxSuppression written to Core ML, against ONNX Runtime on the original."""

import numpy as np
import onnx
import pytest
from support.onnx_models import run_onnxruntime
from support.written_coreml import check_types, run_written

import tensorglass as tg


def suppression(images=2, classes=3, boxes=30, most=5, threshold=", least", centred=0):
    return onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 18]>
        g (float[{images},{boxes},4] boxes, float[{images},{classes},{boxes}] scores) => (int64[?,3] kept)
        <int64[1] most = {{{most}}}, float[1] overlap = {{0.3}}, float[1] least = {{0.6}}> {{
            kept = NonMaxSuppression<center_point_box={centred}>(boxes, scores, most, overlap{threshold}) }}"""
    )


def feeds_of(scale=1):
    """Corners come in either order."""
    random = np.random.default_rng(0)
    scores = random.permutation(180).reshape(2, 3, 30).astype(np.float32) / 180 * scale
    return {"boxes": random.uniform(1, 900, (2, 30, 4)).astype(np.float32), "scores": scores}


@pytest.mark.parametrize(
    "options",
    [{}, {"threshold": "", "centred": 1, "most": 99}, {"images": "n", "boxes": "b", "most": 2**63 - 1}],
    ids=["corners", "centres", "symbolic"],
)
@pytest.mark.parametrize("suffix", [".mil", pytest.param(".mlpackage", marks=pytest.mark.slow)])
def test_the_same_boxes_are_kept(options, suffix, tmp_path):
    if suffix == ".mlpackage":
        pytest.importorskip("coremltools")
    conversion = tg.convert(model := suppression(**options), path := tmp_path / f"m{suffix}", precision="float32")
    if suffix == ".mlpackage":
        check_types(path)
    for feeds in (feeds_of(), feeds_of(scale=0.5)):  # then no score reaches the threshold
        np.testing.assert_array_equal(run_written(conversion, feeds)[0], run_onnxruntime(model, feeds)[0])


@pytest.mark.parametrize("suffix", [".mil", pytest.param(".mlpackage", marks=pytest.mark.slow)])
def test_suppression_that_is_skipped_when_no_box_is_left(suffix, tmp_path):
    """As torchvision exports it, with no limit but the number of boxes."""
    if suffix == ".mlpackage":
        pytest.importorskip("coremltools")
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 18]> g (float[1,30,4] boxes, float[30] scores) => (int64[?] kept)
        <int64[1] most = {9223372036854775807}, float[1] overlap = {0.3}, float least = {0.6}, int64 none = {0},
         int64 column = {2}, int64[2] axes = {0, 1}> {
            good = Greater(scores, least)  b = Compress<axis=1>(boxes, good)  s = Compress<axis=0>(scores, good)
            count = Size(s)  is_empty = Equal(count, none)
            kept = If(is_empty) <
                then_branch = empty () => (int64[0] nothing) { nothing = Constant<value = int64[0] {}>() },
                else_branch = some () => (int64[?] best) {
                    t = Unsqueeze(s, axes)  rows = NonMaxSuppression(b, t, most, overlap)
                    best = Gather<axis=1>(rows, column) }> }"""
    )
    conversion = tg.convert(model, path := tmp_path / f"m{suffix}")
    if suffix == ".mlpackage":
        check_types(path)
    for scale in (1, 0.5):
        feeds = {"boxes": feeds_of()["boxes"][:1], "scores": feeds_of(scale)["scores"][0, 0]}
        np.testing.assert_array_equal(run_written(conversion, feeds)[0], run_onnxruntime(model, feeds)[0])


def test_it_stays_in_float32_where_the_rest_is_float16(tmp_path):
    conversion = tg.convert(model := suppression(), tmp_path / "m.mil", precision="float16")
    np.testing.assert_array_equal(run_written(conversion, feeds_of())[0], run_onnxruntime(model, feeds_of())[0])


def test_a_limit_that_is_an_input_must_be_pinned(tmp_path):
    model = suppression()
    del model.graph.initializer[0]
    model.graph.input.append(onnx.helper.make_tensor_value_info("most", onnx.TensorProto.INT64, [1]))
    with pytest.raises(tg.UnsupportedError, match="pin them with --value"):
        tg.convert(model, tmp_path / "m.mil")
    assert tg.convert(model, tmp_path / "m.mil", values={"most": [4]}).files
