"""Whole reports of small models, compared with ONNX Runtime and plain NumPy."""

import json

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import numpy_helper
from support.float_models import cnn, encoder, fragile, pictures, rows, texts, with_weights
from support.onnx_graphs import floats, parse

import tensorglass as tg
from tensorglass.cli import main
from tensorglass.reporting.summary import format_cell

STAGES = ["imported", "simplified", "annotated", "calibrated", "quantized", "fused", "scheduled"]


def report(*arguments, **options):
    result = tg.report(*arguments, threads=1, **options)
    assert not [found.failure for stage in result.archive.stages for found in stage.findings if found.failure]
    return result


def stage(result, name):
    return next(each for each in result.archive.stages if each.name == name)


def facts(result, name):
    return {fact.name: fact.value for found in stage(result, name).findings for fact in found.facts}


def column(result, name):
    values = next(column.values for _, column in result.archive.columns() if column.name == name)
    return {layer.name: value for layer, value in zip(result.archive.layers, values, strict=True) if value is not None}


def worst_layer(result):
    return result.archive.layers[result.summary.errors[0].layers[0]].name


def onnxruntime(model, samples):
    ort = pytest.importorskip("onnxruntime")
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(model.SerializeToString(), options)
    return np.concatenate([session.run(None, feeds)[0] for feeds in samples]).astype(np.float64)


@pytest.fixture(scope="module")
def quantized_report():
    return report(fragile(), data=rows(8), quantize=True)


@pytest.fixture(scope="module")
def int8_cnn(tmp_path_factory):
    path = tmp_path_factory.mktemp("int8") / "cnn.onnx"
    tg.quantize_model(cnn(), path, pictures(8), threads=1)
    return path


def spoil(path, layer, factor, side):
    """Multiplies the scale of a layer's weights, or of the first quantized tensor after it."""
    model = onnx.load(path)
    node = next(node for node in model.graph.node if node.name == layer)
    if side == "weights":
        changed = [next(each for each in model.graph.node if node.input[1] in each.output)]
    else:
        while node.op_type != "QuantizeLinear":
            node = next(each for each in model.graph.node if node.output[0] in each.input)
        changed = [node, *(each for each in model.graph.node if node.output[0] in each.input)]
    scale = next(numpy_helper.to_array(x) for x in model.graph.initializer if x.name == changed[0].input[1])
    model.graph.initializer.append(numpy_helper.from_array(scale * np.float32(factor), "spoiled"))
    for each in changed:
        each.input[1] = "spoiled"
    return model


def test_a_layer_can_be_followed_through_every_stage(quantized_report):
    archive = quantized_report.archive
    assert [stage.name for stage in archive.stages] == STAGES
    middle = [layer.name for layer in archive.layers].index("middle")
    for each in archive.stages:
        assert any(node.layers[:1] == [middle] and "mat" in node.op for node in each.nodes), each.name
        assert each.nodes[-1].kind == "output" and each.nodes[-1].inputs


def test_the_figures_are_those_of_the_file_that_quantize_writes(quantized_report, tmp_path):
    tg.quantize_model(fragile(), tmp_path / "q.onnx", rows(8), threads=1)
    held_out = rows(8)[3::4]
    got, expected = onnxruntime(onnx.load(tmp_path / "q.onnx"), held_out), onnxruntime(fragile(), held_out)
    mse = np.mean((got - expected) ** 2)
    wanted = {
        "MSE": mse,
        "PSNR": 10 * np.log10(np.abs(expected).max() ** 2 / mse),
        "cosine": np.vdot(got, expected) / np.linalg.norm(got) / np.linalg.norm(expected),
        "largest error": np.abs(got - expected).max(),
        "relative error": np.linalg.norm(got - expected) / np.linalg.norm(expected),
        "samples": 2,
    }
    for name in ("quantized", "fused", "scheduled"):
        assert {key: facts(quantized_report, name)[key] for key in wanted} == pytest.approx(wanted, rel=1e-4)
    assert {"machine's limit in int8", "machine's limit in int16"} & facts(quantized_report, "scheduled").keys()
    assert "leaves the registers" in " ".join(
        text or ""
        for _, each in quantized_report.archive.columns()
        if each.name == "merged because"
        for text in each.values
    )
    assert facts(quantized_report, "calibrated")["relative error"] < 1e-5
    # Equalisation removes this model's outlier.
    assert (wanted["relative error"] < 0.1, quantized_report.summary.status) == (True, "good")


def test_added_error_is_told_from_accumulated_error():
    weights = {name: floats(16, 16, seed=seed) for seed, name in enumerate("uvw")}
    text = """m (float[8, 16] x) => (float[8, 16] y) {
        [first] a = MatMul(x, u)  [middle] b = MatMul(a, v)  [last] y = MatMul(b, w) }"""
    changed = weights | {"v": weights["v"] + floats(16, 16, seed=9) / 2}
    (feeds,) = rows(1)
    result = report(with_weights(text, **changed), inputs=feeds, against=with_weights(text, **weights))

    def distance(a, b):
        return np.linalg.norm(a - b) / np.linalg.norm(b)

    good, bad = (feeds["x"] @ weights["u"] @ side["v"] for side in (weights, changed))
    added = {"first": 0, "middle": min(distance(bad, good), distance(good, bad)), "last": 0}
    total = {"first": 0, "middle": distance(bad, good), "last": distance(bad @ weights["w"], good @ weights["w"])}
    assert column(result, "added error") == pytest.approx(added, abs=1e-5)
    assert column(result, "accumulated error") == pytest.approx(total, abs=1e-5)
    assert "'middle'" in result.summary.advice


@pytest.mark.slow
@pytest.mark.parametrize(("side", "factor"), [("weights", 4), ("output", 1 / 8), ("output", 30)])
def test_a_spoiled_scale_is_ranked_first(int8_cnn, side, factor):
    spoiled, data = spoil(int8_cnn, "residual", factor, side), pictures(2, seed=1)
    assert worst_layer(report(spoiled, data=data, against=cnn())) == "residual"
    assert worst_layer(report(spoiled, data=data, against=int8_cnn)) == "residual"
    assert worst_layer(report(int8_cnn, data=data, against=spoiled)) == "residual"
    good, bad = report(int8_cnn, data=data), report(spoiled, data=data)
    assert good.summary.status == "good" and max(column(good, "added error").values()) < 0.03
    assert worst_layer(bad) == worst_layer(good.compare(bad)) == "residual"
    assert bad.summary.status != "good"


def test_times_add_up_and_the_arena_holds_what_is_live():
    result = report(fragile(), inputs={"x": floats(32, 16)})
    found = facts(result, "scheduled")
    assert sum(column(result, "time").values()) == pytest.approx(found["time"])
    by_node = next(column.values for _, column in result.archive.columns() if column.name == "kernel time")
    assert sum(filter(None, by_node)) == pytest.approx(found["time"])
    assert found["arithmetic"] == 3 * 2 * 32 * 16 * 16
    assert found["most in use"] == found["arena"] == 2 * 32 * 16 * 4
    assert result.summary.status == "good" and not result.summary.notes
    assert column(result, "spread of time").keys() == column(result, "time").keys()
    kernels = stage(result, "scheduled")
    assert all("define" in kernels.code[node.code] for node in kernels.nodes if node.kind == "op")


@pytest.mark.slow
def test_a_convolution_that_takes_a_larger_ones_bias_keeps_its_own_time():
    text = """m (float[1, 32, 8, 8] x, float[1, 16, 8, 8] z) => (float[1, 32, 8, 8] y) {
        [small] a = Conv(z, u, b)  [large] c = Conv(x, v, d)  y = Add(a, c) }"""
    for order in (text, text.replace("Add(a, c)", "Add(c, a)")):
        model = with_weights(order, u=floats(32, 16, 1, 1), v=floats(32, 32, 1, 1), b=floats(32), d=floats(32, seed=1))
        assert column(report(model), "time").keys() == {"small", "large"}


def test_labels_give_top_1_and_top_5():
    scores = onnxruntime(fragile(), rows(3))
    labels = np.argsort(-scores)[np.arange(24), np.arange(24) % 8]
    data = [{**feeds, "label": part} for feeds, part in zip(rows(3), labels.reshape(3, 8), strict=True)]
    result = report(fragile(), data=data, labels=True)
    for name in ("imported", "scheduled"):
        assert (facts(result, name)["top-1"], facts(result, name)["top-5"]) == (1 / 8, 5 / 8)


def test_masked_tokens_alone_are_counted():
    data = texts(2)
    for feeds in data:
        best = onnxruntime(encoder(), [feeds]).argmax(-1)
        feeds["labels"] = np.full_like(best, -100)
        feeds["labels"][0, :4] = (best[0, :4] + [0, 0, 0, 1]) % 64
    assert facts(report(encoder(), data=data, labels=True), "scheduled")["masked-token accuracy"] == 0.75


def test_a_users_lens_sees_each_stage_and_may_fail():
    class Products(tg.Lens):
        def look(self, stage, found):
            found.fact("products", np.int64(sum("mat" in node.op for node in stage.nodes)))
            found.column("reads", [len(node.inputs) for node in stage.nodes], over="nodes")
            if stage.name == "fused":
                found.column("too short", [1.0])

    result = tg.report(fragile(), lenses=[Products()], threads=1)
    assert [facts(result, each.name)["products"] for each in result.archive.stages] == [3] * 4
    assert "too short" in stage(result, "fused").findings[-1].failure
    seeded, failed = result.summary.notes
    assert "Seeded" in seeded and "Products" in failed
    assert tg.Report(type(result.archive).from_json(result.to_json())).archive == result.archive


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        "m (float[n, 4] x) => (float[n, 4] y) { y = Identity(x) }",
        "m (float[0, 4] x) => (float[0, 4] y) { y = Relu(x) }",
        "m () => (float[2] y) { y = Constant<value = float[2] {1, 2}>() }",
        """m (float[3, 4] x) => (float[3, 4] y, bool[3, 4] b, int64[2, k] i) {
            y = Log(x)  b = IsNaN(y)  i = NonZero(b) }""",
        """m (float[4] x) => (float[4] y) <int64 n = {3}, bool go = {1}> {
            y = Loop(n, go, x) <body = b (int64 i, bool c, float[4] v) => (bool d, float[4] w) {
                d = Identity(c)  w = Tanh(v) }> }""",
    ],
)
def test_unusual_models(text):
    result = report(with_weights(text))
    assert result.summary.status == "good"
    json.dumps(result.to_json(), allow_nan=False)
    result.archive.check()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": "r.pdf"}, "must end in .html"),
        ({"output": "nowhere/r.html"}, "there is no folder"),
        ({"quantize": "int3"}, "there is no scheme"),
        ({"quantize": True, "against": fragile()}, "one of the two"),
        ({"method": "min-max"}, "add --quantize"),
        ({"lenses": [tg.Lens]}, "an instance"),
        ({"labels": True}, "need samples"),
        ({"labels": True, "data": rows(1)}, "an array named 'label'"),
        ({"labels": True, "data": [{**rows(1)[0], "label": 3}]}, "don't fit the first output"),
        ({"inputs": {"z": 1}}, "no input named 'z'"),
        ({"data": [*rows(1), {}]}, "sample 1: it lacks"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(tg.InputError, match=message):
        tg.report(fragile(), threads=1, **options)


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [(6e-7, "s", "600 ns"), (0.0125, "s", "12.5 ms"), (2.77e11, "FLOP/s", "277 GFLOP/s"), (0.5, "share", "50.0%")],
)
def test_amounts_are_printed_with_prefixes(value, unit, text):
    assert format_cell(value, unit) == text


def test_given_inputs_may_hold_a_pinned_one():
    model = parse("m (float[2] x, float[2] k) => (float[2] y) { y = Mul(x, k) }")
    inputs = {"x": np.float32([1, 2]), "k": np.float32([3, 4])}
    assert tg.report(model, inputs=inputs, values={"k": [3, 4]}, threads=1).summary.status == "good"


def test_the_command_writes_draws_again_and_compares(tmp_path, monkeypatch):
    def run(*arguments, status=0):
        result = CliRunner().invoke(main, ["report", *arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    monkeypatch.chdir(tmp_path)
    onnx.save(fragile(), "m.onnx")
    assert "agrees with" in run("m.onnx", "-o", "a.html", "--archive", "a.json", "--threads", "1").stdout
    assert tg.Report.load("a.html").archive == tg.Report.load("a.json").archive
    document = json.loads(run("m.onnx", "--quantize", "-o", "b.json", "--threads", "1", "--json").stdout)
    assert (document["stages"], document["files"]) == (STAGES, ["b.json"])
    assert "less accurate" in run("a.html", "b.json", "-o", "c.json").stdout
    assert [run.title for run in tg.Report.load("c.json").archive.runs] == ["m.onnx (before)", "m.onnx (after)"]
    assert "--against" in run("m.onnx", "m.onnx", status=2).stderr
    assert "applies to a model" in run("a.json", "--quantize", status=2).stderr
    assert "compared again" in run("c.json", "a.json", status=2).stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.html", "a.json", "b.json", "c.json", "m.onnx"]


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["int16", "dynamic", "weights4", "float16"])
def test_each_scheme_gives_the_error_that_quantize_reports(scheme, tmp_path):
    expected = tg.quantize_model(encoder(), tmp_path / "q.onnx", texts(4), scheme=scheme, threads=1).error
    result = report(encoder(), data=texts(4), quantize=scheme)
    assert facts(result, "scheduled")["relative error"] == pytest.approx(expected, rel=0.01)
    assert result.summary.errors
