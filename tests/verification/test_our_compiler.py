import numpy as np
import onnx
import pytest
from onnx import helper
from support.onnx_models import make_model

import tensorglass as tg
from tensorglass.engine.devices import open_device
from tensorglass.ir import ops
from tensorglass.ir.scalar import Region
from tensorglass.passes import pipeline
from tensorglass.passes.rule import Pass, rule
from tensorglass.schedule import graphs
from tensorglass.verification.cases import Case, CheckedModel
from tensorglass.verification.diagnosis import diagnose
from tensorglass.verification.runners import EngineRunner
from tensorglass.verification.search import least_failing
from tensorglass.verification.tolerance import Tolerance

RANDOM = np.random.default_rng(0)
FEEDS = {"h0": RANDOM.standard_normal((3, 8), np.float32)}


def deep(depth=20, odd=13):
    """Residual blocks, of which one has a sine."""
    nodes, constants = [], {}
    for i in range(depth):
        constants[f"w{i}"] = np.random.default_rng(i).standard_normal((8, 8), np.float32) / 3
        nodes += [
            helper.make_node("MatMul", [f"h{i}", f"w{i}"], [f"p{i}"], f"product{i}"),
            helper.make_node("Sin" if i == odd else "Tanh", [f"p{i}"], [f"a{i}"], f"activation{i}"),
            helper.make_node("Add", [f"a{i}", f"h{i}"], [f"h{i + 1}"], f"sum{i}"),
        ]
    return make_model(nodes, FEEDS, [f"h{depth}"], constants, shapes={"h0": ("batch", 8)})


@rule("sin")
def small_angles(node, op, x):
    return x


def plant(monkeypatch, faulty):
    first, *rest = pipeline.SIMPLIFY
    monkeypatch.setattr(pipeline, "SIMPLIFY", (first, Pass("planted", (faulty,)), *rest))


def test_a_right_model_passes_on_seeded_inputs():
    result = tg.verify(deep(2), threads=1)
    assert result.passed and result.culprit is None
    assert result.to_json()["seeded_inputs"] == ["h0"]


def test_a_faulty_rule_is_named_and_the_model_shrunk(monkeypatch, tmp_path):
    plant(monkeypatch, small_angles)
    result = tg.verify(deep(), FEEDS, minimal=tmp_path / "small.onnx", threads=1)
    assert (result.culprit.rewrite, result.culprit.nodes) == ("small_angles", ("activation13",))
    assert result.culprit.layer == "activation13"
    onnx.checker.check_model(small := onnx.load(result.minimal.model), full_check=True)
    assert [node.op_type for node in small.graph.node] == ["Sin"]
    feeds = dict(np.load(result.minimal.inputs))
    assert not tg.verify(small, feeds, threads=1).passed
    monkeypatch.undo()
    assert tg.verify(small, feeds, threads=1).passed


def test_another_format_is_shrunk_as_onnx(monkeypatch, tmp_path):
    tg.convert(deep(3, odd=1), tmp_path / "m.mil", precision="float32")
    plant(monkeypatch, small_angles)
    result = tg.verify(tmp_path / "m.mil", minimal=tmp_path / "small.onnx", threads=1)
    assert (result.culprit.rewrite, result.minimal.nodes) == ("small_angles", 1)


def test_a_rule_that_raises_is_a_finding(monkeypatch):
    plant(monkeypatch, rule("sin")(lambda node, op, x: 1 // 0))
    result = tg.verify(deep(2, odd=1), FEEDS, threads=1)
    assert (result.symptom, result.culprit.cause, result.culprit.nodes) == ("crash", "rewrite", ("activation1",))


def test_a_faulty_kernel_is_not_blamed_on_a_rule(monkeypatch):
    lower = graphs.lower

    def lower_sine_as_cosine(graph, *arguments):
        for node in graph.nodes:
            if node.op.name == "sin":
                node.op = ops.Pointwise(Region.of("cos", [node.output.dtype]))
        return lower(graph, *arguments)

    monkeypatch.setattr(graphs, "lower", lower_sine_as_cosine)
    nodes = [helper.make_node("Sin", ["h0"], ["y"], "sine"), helper.make_node("Softmax", ["h0"], ["z"])]
    result = tg.verify(make_model(nodes, FEEDS, ["z", "y"]), FEEDS, threads=1)
    assert [check.passed for check in result.outputs] == [True, False]
    assert (result.culprit.cause, result.culprit.rewrite, result.culprit.nodes) == ("kernel", None, ("sine",))
    assert result.culprit.kernel


CRASHING_SINE = """
import ctypes
from tensorglass.runtime.executable import Executable

def run(self, inputs, run=Executable.run):
    if b"activation1" in self.program.to_bytes():
        ctypes.string_at(0)
    return run(self, inputs)

Executable.run = run
"""


@pytest.mark.slow
def test_a_crash_of_our_native_code_is_a_finding(monkeypatch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(CRASHING_SINE)
    monkeypatch.syspath_prepend(tmp_path)
    result = tg.verify(deep(2, odd=1), FEEDS, minimal=tmp_path / "small.onnx", threads=1)
    assert (result.symptom, result.culprit.cause, result.culprit.nodes) == ("crash", "kernel", ("activation1",))
    assert "tensorglass crashed" in result.error and result.minimal.nodes == 1


def test_a_sample_file_with_a_label_and_no_batch_axis_serves_as_inputs():
    result = tg.verify(deep(1), {"h0": FEEDS["h0"][0], "label": np.int64(3)}, precision="fp16")
    assert result.passed and result.outputs[0].elements == 8 and "'label'" in result.notes[0]


def test_a_flipped_code_is_rounding_and_no_fault(tmp_path):
    """The engine here is right but for the last bit of its input, which lies on a tie."""

    class OneBitHigh(EngineRunner):
        def _run_here(self, case):
            feeds = {name: np.nextafter(x, np.float32(9)) if name == "x" else x for name, x in case.feeds.items()}
            return Case(case.model, feeds).expected

    feeds = {"x": np.float32([0.25, 1.25, 0.4, 3.1])}
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "s"], ["q"]),
        helper.make_node("DequantizeLinear", ["q", "s"], ["y"]),
    ]
    case = Case(CheckedModel(make_model(nodes, feeds, constants={"s": np.float32(0.5)})), feeds)
    runner, tolerance = OneBitHigh("tensorglass", open_device(threads=1), 1, tmp_path), Tolerance(1e-3, 1e-3)
    outcome = runner.attempt(case, tolerance)
    assert outcome.symptom == "mismatch"
    culprit, piece = diagnose(case, outcome, runner, tolerance, lambda *_: None)
    assert (culprit.cause, culprit.rewrite, piece) == ("rounding", None, None)


def test_random_numbers_are_said_to_be_so():
    model = make_model([helper.make_node("RandomNormalLike", ["h0"], ["y"], "draw")], FEEDS)
    assert tg.verify(model, threads=1).culprit.cause == "random"


def test_every_sample_is_checked(monkeypatch):
    plant(monkeypatch, small_angles)
    model = make_model([helper.make_node("Sin", ["h0"], ["y"])], FEEDS)
    result = tg.verify(model, data=[{"h0": FEEDS["h0"] * 1e-3}, FEEDS], threads=1)
    assert (result.passed, result.samples, result.failed_sample) == (False, 2, "sample 1")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engine": "tvm"}, "no engine 'tvm'"),
        ({"precision": "int4"}, "must be fp16"),
        ({"precision": "fp16", "engine": "tract"}, "one of them"),
        ({"rtol": -1}, "rtol must be"),
        ({"atol": float("nan")}, "atol must be"),
        ({"minimal": "m.txt"}, "ends in .onnx"),
        ({"inputs": {"nope": 1}}, "no input named 'nope'"),
        ({"inputs": {"h0": np.zeros((3, 8))}}, "must be float32"),
        ({"inputs": {"h0": np.zeros((3, 7), np.float32)}}, "must have the shape"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(tg.InputError, match=message):
        tg.verify(deep(1), **options)


def test_tolerances():
    default = Tolerance.choose([], None, None, False)
    assert default.check("y", np.float32([np.nan, np.inf, 1.001]), np.float32([np.nan, np.inf, 1])).passed
    assert default.check("y", np.float32([np.nan, -np.inf, 1.003]), np.float32([0, np.inf, 1])).mismatched == 3
    assert not default.check("ids", np.int64([50001]), np.int64([50000])).passed
    assert "shape" in default.check("y", np.zeros(2), np.zeros((1, 2))).problem
    argmax = Tolerance.choose([], None, None, True)
    assert argmax.check("y", np.float32([[0, 9], [1, 0], [0, 1]]), np.float32([[1, 2], [1, 2], [3, 3]])).mismatched == 1


def test_the_search_keeps_only_what_must_be_there():
    assert least_failing(range(100), lambda kept: {3, 41, 97} <= set(kept)) == [3, 41, 97]
