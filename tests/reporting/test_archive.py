"""The stored form of a report, and the comparison of two."""

import json
import math

import pytest

import tensorglass as tg
from tensorglass.reporting.archive import Archive, Column, Fact, Findings, Layer, Node, Stage


def archive(errors, seconds=1.0):
    """A chain of layers, each of which adds the given error."""
    nodes = [Node("conv", name, inputs=[place - 1] * (place > 0), layers=[place]) for place, name in enumerate(errors)]
    findings = [
        Findings("accuracy", [Fact("relative error", sum(errors.values()))]),
        Findings("error per layer", columns=[Column("added error", list(errors.values()), role="error")]),
        Findings("time", [Fact("time", seconds, "s")]),
    ]
    return Archive("m", [Layer(name, "Conv") for name in errors], [Stage("fused", nodes, findings=findings)])


def test_odd_numbers_and_names_survive_as_strict_json(tmp_path):
    original = archive({"NaN": math.inf, "</script>\ud800": -math.inf, "🙂": math.nan})
    tg.Report(original).save(tmp_path / "r.json")
    json.loads((tmp_path / "r.json").read_text(), parse_constant=pytest.fail)
    assert repr(tg.Report.load(tmp_path / "r.json").archive) == repr(original)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "version 2.*upgrade"),
        ("tensorglass-report", "other", "not a report's archive"),
        ('"title": "m"', '"title": 3', "archive.title must be text"),
        ('"op": "conv", ', "", r"stages\[0\].nodes\[0\] lacks 'op'"),
        ('"inputs": [0]', '"inputs": [1]', "earlier node 1"),
        ('"layers": [1]', '"layers": [-1]', "layer -1"),
        ("[0.25, 0.5]", "[0.25]", "1 entries instead of 2"),
        ('"role": "error"', '"role": []', "must be one of"),
        ("}", "", "damaged"),
    ],
)
def test_a_damaged_archive_is_refused(tmp_path, old, new, message):
    (tmp_path / "r.json").write_text(json.dumps(archive({"a": 0.25, "b": 0.5}).to_json()).replace(old, new))
    with pytest.raises(tg.InputError, match=f"r.json.*{message}"):
        tg.Report.load(tmp_path / "r.json")


def test_a_comparison_matches_layers_by_name_and_ranks_growth():
    before = tg.Report(archive({"gone": 0.01, "a": 0.125, "b": 0.0625}))
    after = tg.Report(archive({"b": 0.5, "a": 0.25, "new": 0.01}, seconds=2.0))
    both = before.compare(after).archive
    both.check()
    names = [layer.name for layer in both.layers]
    assert names == ["gone", "a", "b", "new"]
    assert all(names[node.layers[0]] == node.label for stage in both.stages for node in stage.nodes)
    grown = [(names[entry.layers[0]], entry.value) for entry in both.summary.errors]
    assert grown == [("b", 0.4375), ("a", 0.125), ("new", 0.01)]
    assert both.summary.status == "bad" and "2.00 times as long" in both.summary.verdict
    assert after.compare(before).summary.status == "good"
    assert before.archive == archive({"gone": 0.01, "a": 0.125, "b": 0.0625})
