"""What a comparison of two reports says, and what it must not say."""

import onnx
import pytest
from support.float_models import encoder, texts

import tensorglass as tg
from tensorglass.reporting.archive import Archive, Column, Fact, Findings, Heading, Layer, Node, Stage, Table
from tensorglass.reporting.comparison import compare


def run(ops, role, measured, reference="r", spread=0.0):
    """`measured` has a value for each group of layers, whose names are joined by a plus."""
    names = list(ops)
    groups = {tuple(map(names.index, group.split("+"))): value for group, value in measured.items()}
    values = {group[0]: value for group, value in groups.items()}
    columns = [
        Column(role, [values.get(place) for place in range(len(names))], unit="s" * (role == "time"), role=role),
        Column("spread of time", [spread] * len(names)),
    ]
    table = Table("rows", [Heading("value")], [[value] for value in groups.values()], [list(each) for each in groups])
    fact = Fact("time" if role == "time" else "relative error", sum(values.values()))
    found = Findings("time" if role == "time" else "accuracy", [fact], columns, [table])
    stage = Stage("scheduled", [Node("op", layers=list(group)) for group in groups], findings=[found])
    return Archive("m", [Layer(*layer) for layer in ops.items()], [stage], reference=reference)


def ranked(archive, entries):
    return [(archive.layers[entry.layers[0]].name, entry.value) for entry in entries]


def column(archive, name):
    (values,) = (column.values for column in archive.findings[0].columns if column.name == name)
    return {layer.name: value for layer, value in zip(archive.layers, values, strict=True) if value is not None}


def test_errors_from_different_references_are_not_compared():
    both = compare(run({"a": "Conv"}, "error", {"a": 1e-6}), run({"a": "Conv"}, "error", {"a": 2e-7}, "other"))
    assert both.summary.status == "unknown" and "can't be compared" in both.summary.verdict
    assert "accurate" not in both.summary.verdict and "--against" in both.summary.advice
    assert not (both.summary.facts or both.findings[0].columns or both.findings[0].tables[0].rows)


def test_old_archives_of_different_models_are_not_compared():
    sides = [run({"a": "Conv"}, "error", {"a": 1e-6}, reference="") for _ in range(2)]
    assert "about as accurate" in compare(*sides).summary.verdict
    sides[1].about = [Fact("model", "other.onnx")]
    assert "can't be compared" in compare(*sides).summary.verdict


@pytest.mark.slow
def test_a_model_and_its_quantized_file_are_compared_only_from_one_reference(tmp_path):
    onnx.save(encoder(), tmp_path / "m.onnx")
    tg.quantize_model(encoder(), tmp_path / "q.onnx", scheme="dynamic", threads=1)
    plain, alone, against = (
        tg.report(tmp_path / name, data=texts(1), threads=1, against=other)
        for name, other in (("m.onnx", None), ("q.onnx", None), ("q.onnx", tmp_path / "m.onnx"))
    )
    assert "can't be compared" in plain.compare(alone).summary.verdict
    assert "less accurate" in plain.compare(against).summary.verdict
    assert {"up", "down"} <= column(plain.compare(alone).archive, "change in time").keys()


def test_a_layer_that_one_run_measured_with_another_is_still_ranked():
    ops = {"conv": "Conv", "shortcut": "Conv", "pool": "Pool"}
    before = run(ops, "error", {"conv+shortcut": 0.125})
    both = compare(before, run(ops, "error", {"conv": 0.25, "shortcut": 0.5, "pool": 0.25}))
    assert ranked(both, both.summary.errors) == [("shortcut", 0.375), ("pool", 0.25), ("conv", 0.125)]
    assert "second run only" in both.summary.errors[1].note


def test_changes_in_time_add_up_however_the_layers_were_fused():
    ops = {"q": "MatMul", "k": "MatMul", "norm": "Norm", "cast": "Cast"}
    before = run(ops, "time", {"q+k": 8.0, "norm": 1.0})
    both = compare(before, run(ops, "time", {"q": 3.0, "k": 3.0, "norm": 2.0, "cast": 0.5}))
    assert column(both, "change in time") == {"q": -2, "norm": 1, "cast": 0.5}
    assert ranked(both, both.summary.slowest) == [("norm", 1), ("cast", 0.5)]


def test_a_change_within_the_spread_is_not_ranked():
    before, after = (run({"a": "Conv"}, "time", {"a": seconds}, spread=0.2) for seconds in (1.0, 1.25))
    assert not compare(before, after).summary.slowest


@pytest.mark.parametrize(
    ("op", "suffix", "quantized"),
    [
        ("MatMul", "_quant", "MatMulInteger"),
        ("MatMul", "_Q4", "MatMulNBits"),
        ("Gemm", "_MatMul_quant", "MatMulInteger"),
        ("Gemm", "_quant", "QGemm"),
        ("Conv", "_quant", "QLinearConv"),
    ],
)
def test_a_layer_is_paired_with_its_quantized_form(op, suffix, quantized):
    name = f"/fc/{op}"
    after = run({f"{name}_quant_scales_mul": "Mul", name + suffix: quantized}, "time", {name + suffix: 1.0})
    both = compare(run({name: op}, "time", {name: 3.0}), after)
    assert column(both, "change in time") == {name: -2}
    assert both.layers[0].op_type == f"{op} → {quantized}"
