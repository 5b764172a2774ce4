"""Models whose sizes depend on data: where to cut them, how they are padded, and what the remedies say."""

import shlex

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import numpy_helper
from support.onnx_models import assert_same, run_onnxruntime
from support.repairs import reals

import tensorglass as tg
from tensorglass.cli import main
from tensorglass.targets.qnn import plugin

needs_qnn = pytest.mark.skipif(not plugin.is_installed(), reason="needs onnxruntime-qnn")
NUMBERS = "int64[1] zero = {0}, int64[1] one = {1}, int64[1] most = {6}, float low = {0.0}, float[1] overlap = {0.5}"


def model_of(text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> test {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return model


def selecting(head, boxes=12, result="float[?,?]", **weights):
    """`head` takes the rows `r` whose scores are positive. Each has the shape [4, 3, 3]."""
    return model_of(
        f"""(float[{boxes},4,3,3] x, float[{boxes}] score) => ({result} y) <{NUMBERS}> {{
            [stem] f = Conv(x, k)
            [good] good = Greater(score, low)
            [select] places = NonZero(good)
            chosen = Squeeze(places, zero)
            r = Gather(f, chosen)
            {head} }}""",
        k=reals(4, 4, 1, 1),
        **weights,
    )


def feeds_with(count, boxes=12):
    return {
        "x": reals(boxes, 4, 3, 3),
        "score": np.random.default_rng(0).permutation(boxes).astype("f") + 0.5 - boxes + count,
    }


def fix(model, path, inputs=None):
    result = tg.place(model, "qnn", confirm=False, fix=path, inputs=inputs)
    onnx.checker.check_model(repaired := onnx.load(path), full_check=True)
    return result, repaired


def accepted(result):
    return {node.name for node in result.nodes if node.accepted}


HEAD = """[conv] c = Conv(r, k) a = Relu(c) s = Add(a, r) n = Shape<end=1>(s) to = Concat<axis=0>(n, rest)
    flat = Reshape<allowzero=1>(s, to) [dense] d = Gemm(flat, w) [softmax] y = Softmax(d)"""
HEAD_WEIGHTS = {"w": reals(36, 5), "rest": [36]}


def test_it_says_where_to_cut(tmp_path):
    onnx.save(selecting(HEAD, **HEAD_WEIGHTS), path := tmp_path / "m.onnx")
    result = tg.place(path, "qnn", confirm=False)
    assert (result.cut.nodes, result.cut.tensors, result.cut.output_bytes) == (("select",), ("f", "good"), 1728 + 12)
    assert "where to cut" in CliRunner().invoke(main, ["place", str(path), "--target", "qnn", "--no-confirm"]).stdout
    onnx.utils.extract_model(path, first := tmp_path / "first.onnx", ["x", "score"], list(result.cut.tensors))
    assert tg.place(first, "qnn", confirm=False).compute_share == 1


def test_a_head_is_padded_and_gives_the_same_for_every_count(tmp_path):
    model = selecting(HEAD, **HEAD_WEIGHTS)
    result, repaired = fix(model, tmp_path / "fixed.onnx")
    assert {"conv", "dense", "softmax"} <= accepted(result) - accepted(result.before)
    assert any("fixed at 12" in change for change in result.repair.changes)
    for count in (0, 1, 7, 12):
        got, expected = (run_onnxruntime(each, feeds_with(count)) for each in (repaired, model))
        assert_same(got, expected, 1e-5)
    assert "is empty" in fix(model, tmp_path / "fixed.onnx", feeds_with(0))[0].repair.verification


@pytest.mark.slow
@pytest.mark.parametrize(
    "mixing",
    [
        "m = Softmax<axis=0>(d)",
        "mean = ReduceMean(d, zero) m = Sub(d, mean)",
        "m = LayerNormalization<axis=0>(d, scale)",
        "axis = Squeeze(zero) m = CumSum<reverse=1>(d, axis)",
        "t = Transpose(d) square = MatMul(d, t) m = MatMul(square, d)",
        "t = Transpose(d) m = Reshape(t, columns)",
        "m = Slice(d, back, end, zero, back)",
        "m = Pad(d, shift)",
        "q, step, point = DynamicQuantizeLinear(d) m = DequantizeLinear(q, step, point)",
    ],
)
def test_a_node_that_mixes_rows_never_sees_the_padding(mixing, tmp_path):
    weights = {"w": reals(36, 5), "b": 90 + reals(5), "v": reals(5, 2), "scale": np.float32([1]), "columns": [-1, 5]}
    weights |= {"back": [-1], "end": [-99], "shift": [-1, 0, 1, 0]}
    model = selecting(f"flat = Flatten(r) [dense] d = Gemm(flat, w, b) {mixing} y = MatMul(m, v)", **weights)
    result, repaired = fix(model, tmp_path / "fixed.onnx", feeds_with(7))
    assert "dense" in accepted(result)
    assert_same(run_onnxruntime(repaired, feeds_with(3)), run_onnxruntime(model, feeds_with(3)), 1e-4)


@pytest.mark.slow
def test_a_quantized_head_keeps_its_quantizers_beside_it(tmp_path):
    head = """q = QuantizeLinear(r, step, point) a = DequantizeLinear(q, step, point) v = DequantizeLinear(codes, step)
        [conv] c = Conv(a, v) p = QuantizeLinear(c, step, point) e = DequantizeLinear(p, step, point) y = Flatten(e)"""
    model = selecting(head, step=np.float32(0.05), point=np.uint8(128), codes=(reals(4, 4, 1, 1) * 9).astype(np.int8))
    result, repaired = fix(model, tmp_path / "fixed.onnx")
    assert all(node.accepted for node in result.nodes if "Quantize" in node.op_type or node.name == "conv")
    assert_same(run_onnxruntime(repaired, feeds_with(5)), run_onnxruntime(model, feeds_with(5)), 1e-5)


@pytest.mark.slow
def test_a_count_without_a_modest_bound_is_left_on_the_cpu(tmp_path):
    result, _ = fix(selecting(HEAD, boxes=3000, **HEAD_WEIGHTS), tmp_path / "fixed.onnx")
    assert "dense" not in accepted(result) and "stem" in accepted(result)
    for side in (result.before, result):
        (remedy,) = (cause.remedy for cause in side.causes if cause.cause == "unknown-shape")
        assert "TopK" in remedy and "before 'conv'" in remedy and "--fix" not in remedy


def two_stage():
    """As torchvision exports one: suppression inside an If, then RoiAlign, and a head."""
    return model_of(
        f"""(float[1,4,8,8] image, float[20,4] anchors, float[20] score) => (float[?,5] y)
        <{NUMBERS}, int64[2] axes = {{0, 1}}, int64 column = {{2}}, int64 none = {{0}}> {{
            [stem] f = Conv(image, k)
            good = Greater(score, low)  places = NonZero(good)  chosen = Squeeze(places, zero)
            boxes = Gather(anchors, chosen)  scores = Gather(score, chosen)
            sizes = Shape(scores)  count = Squeeze(sizes)  is_empty = Equal(count, none)
            [suppress] kept = If(is_empty) <
                then_branch = empty () => (int64[0] nothing) {{ nothing = Constant<value = int64[0] {{}}>() }},
                else_branch = some () => (int64[?] best) {{
                    b = Unsqueeze(boxes, zero)  s = Unsqueeze(scores, axes)
                    rows = NonMaxSuppression(b, s, most, overlap)  best = Gather<axis=1>(rows, column) }}>
            rois = Gather(boxes, kept)  images = Mul(kept, none)
            r = RoiAlign<output_height=3, output_width=3>(f, rois, images)
            {HEAD} }}""",
        k=reals(4, 4, 1, 1),
        **HEAD_WEIGHTS,
    )


def two_stage_feeds(shift):
    corners = np.random.default_rng(0).uniform(0, 4, (20, 2)).astype("f")
    return {"image": reals(1, 4, 8, 8), "anchors": np.hstack([corners, corners + 3]), "score": reals(20) + shift}


@pytest.mark.slow
def test_a_two_stage_detector_gains_no_loop_and_keeps_its_detections(tmp_path):
    result, repaired = fix(model := two_stage(), tmp_path / "fixed.onnx", two_stage_feeds(0))
    assert result.before.partitions == 0 and "subgraph-order" in result.before.nodes[0].causes
    assert {"stem", "conv", "dense"} <= accepted(result) and any("fixed at 6" in x for x in result.repair.changes)
    assert "Loop" not in {node.op_type for node in repaired.graph.node}
    assert not any("RoiAlign" in change for change in result.repair.changes)
    for shift in (-9, -1, 9):
        assert_same(*(run_onnxruntime(each, two_stage_feeds(shift)) for each in (repaired, model)), 1e-5)


@pytest.mark.slow
@needs_qnn
def test_the_provider_takes_nothing_of_a_two_stage_detector_until_it_is_repaired(tmp_path):
    result = tg.place(two_stage(), "qnn", confirm=True, fix=tmp_path / "fixed.onnx", inputs=two_stage_feeds(0))
    assert result.confirmed and (result.before.partitions, result.before.differences) == (0, ())
    assert {"stem", "conv", "dense"} <= accepted(result) and not result.differences


@pytest.mark.slow
def test_work_is_not_hidden_in_a_loop(tmp_path):
    class NoRegions(tg.Target):
        rules = (tg.Rule("unsupported-operator", "it has no {op}", lambda node: True, ops={"RoiAlign", "Loop"}),)

    model = model_of(
        """(float[1,64,8,8] f, float[20,4] rois) => (float[20,64,3,3] y) {
            y = RoiAlign<output_height=3, output_width=3>(f, rois, images) }""",
        images=np.zeros(20, np.int64),
    )
    feeds = {"f": reals(1, 64, 8, 8), "rois": two_stage_feeds(0)["anchors"]}
    result = tg.place(model, NoRegions, fix=tmp_path / "fixed.onnx", inputs=feeds)
    assert [node.op_type for node in result.nodes] == ["RoiAlign"] and not result.repair.changes


def follow(remedy, *replacements):
    """Runs the command in a remedy, with numbers for its placeholders, and places what it writes."""
    command = remedy[remedy.index("tensorglass place") :]
    for placeholder, numbers in replacements:
        assert placeholder in command
        command = command.replace(placeholder, numbers)
    result = CliRunner().invoke(main, [*shlex.split(command)[1:], "--no-confirm"])
    assert result.exit_code == 0, result.output
    return tg.place("fixed.onnx", "qnn", soc="SM8550", confirm=False)


@pytest.mark.parametrize(
    ("text", "pins", "placeholder", "numbers"),
    [
        ("(float[b,n] x) => (float[b,n] y) { y = Relu(x) }", {"dims": {"b": 1}}, "--dim n=N", "--dim n=3"),
        ("(float[] x) => (float[] y) { y = Relu(x) }", {}, "--shape x=N,N,...", "--shape x=2,3"),
        ("(float[6] x, int64[2] to) => (float[?,?] y) { r = Reshape(x, to) y = Relu(r) }", {}, "to=X,X", "to=2,3"),
        ("(float[6] x, float top) => (float[6] y) { y = Clip(x, , top) }", {}, "--value top=X", "--value top=6"),
        ("(float[6] x, float top = {6}) => (float[6] y) { y = Clip(x, , top) }", {}, "--fix", "--fix"),
    ],
)
def test_the_command_in_a_remedy_cures_its_cause(text, pins, placeholder, numbers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model_of(text), "my model.onnx")
    cause = tg.place("my model.onnx", "qnn", soc="SM8550", confirm=False, **pins).causes[0]
    assert "--soc SM8550" in cause.remedy
    assert follow(cause.remedy, (placeholder, numbers)).compute_share == 1


def test_a_repair_that_was_tried_is_not_advised_again(tmp_path):
    model = model_of("(float[2,3,3] x) => (float[2] y) { y = Det(x) }")
    result, _ = fix(model, path := tmp_path / "fixed.onnx")
    assert result.before.causes[0].remedy.endswith("tensorglass place MODEL --target qnn --fix -o fixed.onnx")
    assert "--fix" not in result.causes[0].remedy + tg.place(path, "qnn", confirm=False).causes[0].remedy
    assert "--fix" in tg.place(path, "coreml", confirm=False).causes[0].remedy
    arguments = ["place", str(path), "--target", "qnn", "--no-confirm", "--fix", "-o", str(tmp_path / "again.onnx")]
    assert "--fix" not in CliRunner().invoke(main, arguments).stdout


def test_when_next_to_nothing_is_accepted_the_text_names_the_real_cause(tmp_path):
    text = "(float[n,2000] x, float s) => (float[n,2000] y, float t) { y = MatMul(x, w) t = Relu(s) }"
    onnx.save(model_of(text, w=np.zeros((2000, 2000), np.float32)), path := tmp_path / "m.onnx")
    shown = CliRunner().invoke(main, ["place", str(path), "--target", "qnn", "--no-confirm"]).stdout
    assert (
        "<0.1%" in shown
        and "--dim n=N" in shown
        and "e-0" not in shown
        and "quantiz" not in shown.replace(str(path), "")
    )
