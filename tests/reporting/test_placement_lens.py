import json

import onnx
import pytest
from click.testing import CliRunner
from support.onnx_graphs import parse

import tensorglass as tg
from tensorglass.cli import main
from tensorglass.reporting.summary import format_cell
from tensorglass.targets.target import Rule, Target

MODEL = parse("""g (float[2,2] x) => (float[2,2] y) <float[2,2] w = {1, 2, 3, 4}> {
    [relu] a = Relu(x)  [mask] b = Trilu(a)  [dense] c = MatMul(b, w)
    [turn] t = Transpose(w)  [sum] y = Add(c, t) }""")


class Toy(Target):
    name = "toy"
    rules = (
        Rule("triangle", "it has no triangles", lambda node: True, ops={"Trilu"}, remedy="multiply by a mask"),
        Rule("product", "it can't multiply", lambda node: True, ops={"MatMul", "Gemm"}),
    )


def columns(archive):
    (found,) = archive.findings
    assert not found.failure
    names = [layer.name for layer in archive.layers]
    return {column.name: dict(zip(names, column.values, strict=True)) for column in found.columns}


def test_each_layer_has_its_device_and_reason_and_causes_are_ranked(tmp_path):
    tg.report(MODEL, tmp_path / "r.html", target=Toy, threads=1)
    archive = tg.Report.load(tmp_path / "r.html").archive
    found = columns(archive)
    assert [found["device"][name] for name in ("relu", "mask", "dense", "turn")] == ["toy", "cpu", "cpu", "folded away"]
    assert found["refused because"]["relu"] is None
    assert "it has no triangles" in found["refused because"]["mask"]
    (causes,) = archive.findings[0].tables
    assert [row[0] for row in causes.rows] == ["it can't multiply", "it has no triangles"]
    assert causes.rows[1][-1] == "multiply by a mask"
    assert [archive.layers[place].name for place in causes.layers[1]] == ["mask"]
    assert any("is a prediction" in note for note in archive.summary.notes)


def test_another_format_is_placed_by_its_own_layers(tmp_path):
    model = parse("g (float[2,2] x) => (float[2,2] y) { a = Relu(x)  y = MatMul(a, x) }")
    tg.convert(model, tmp_path / "m.mil", precision="float32")
    archive = tg.report(tmp_path / "m.mil", target=Toy(), threads=1).archive
    devices = columns(archive)["device"]
    assert {layer.op_type: devices[layer.name] for layer in archive.layers} == {"relu": "toy", "matmul": "cpu"}


def test_the_command_takes_a_target_and_its_options(tmp_path):
    onnx.save(MODEL, tmp_path / "m.onnx")
    arguments = [str(tmp_path / "m.onnx"), "--target", "coreml", "--model-format", "MLProgram", "--threads", "1"]
    result = CliRunner().invoke(
        main, ["report", *arguments, "-o", str(tmp_path / "r.json"), "--json"], catch_exceptions=False
    )
    assert 0 < json.loads(result.stdout)["facts"]["compute on coreml"] < 1
    archive = tg.Report.load(tmp_path / "r.json").archive
    assert columns(archive)["device"]["mask"] == "cpu"
    assert "MLProgram" in archive.findings[0].facts[0].value


def test_a_bad_target_is_refused():
    with pytest.raises(tg.InputError, match="coreml"):
        tg.report(MODEL, target="tpu")
    with pytest.raises(tg.InputError, match="without one"):
        tg.report(MODEL, target_options={"soc": "SM8650"})


class Picky(Target):
    name = "picky"
    rules = (
        Rule("any", "it takes nothing", lambda node: f"not {node.op_type}", remedy="pin the sizes, and use --fix"),
    )


@pytest.fixture(scope="module")
def refused():
    return tg.report(MODEL, target=Picky, threads=1)


def test_the_first_screen_says_that_the_target_takes_nothing(refused):
    summary = refused.summary
    assert summary.status == "bad" and summary.verdict.startswith("The target picky would take none of the 4 nodes.")
    assert "it takes nothing" in summary.advice and "quantiz" not in summary.advice
    assert "`tensorglass place --target picky`, pin the sizes" in summary.advice
    assert format_cell(2.91e-9, "share") == "<0.1%"


def test_a_cause_is_one_category_whatever_its_node(refused):
    found = columns(refused.archive)
    assert set(found["refused because"].values()) == {"it takes nothing", None}
    assert "not Relu" in found["all grounds"]["relu"]


@pytest.mark.slow
def test_a_comparison_keeps_each_runs_placement_and_says_what_changed(refused):
    willing = type("Willing", (Target,), {"name": "picky", "rules": ()})
    accepted = tg.report(MODEL, target=willing, threads=1)
    both = refused.compare(accepted).archive
    assert "has 100.0% of its compute on picky, where the first had 0.0%" in both.summary.verdict
    assert [(found.run, found.columns[0].values[0]) for found in both.findings[1:]] == [(0, "cpu"), (1, "picky")]
    assert (both.summary.status, accepted.compare(refused).summary.status) == ("good", "warning")
