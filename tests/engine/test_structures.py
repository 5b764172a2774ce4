"""Strings, sequences, maps and optionals as a model's inputs and outputs."""

import json
import pickle
from unittest import mock

import numpy as np
import onnx
import pytest
from support.command_line import tensorglass
from support.gpu import GPU, needs_triton
from support.ml_models import assert_alike, assert_as_onnxruntime, edge_rows, one_node, parsed, random_trees, texts

import tensorglass as tg
from tensorglass.backends.cpu.lowering import LOWERINGS
from tensorglass.engine.devices import open_device
from tensorglass.ir import ops

X = np.float32([[1, 0], [0, 2]])
CLASSIFIER = parsed("""g (float[n, 2] x) => (string[n] label, seq(map(string, float)) odds) {
    label, p = ai.onnx.ml.LinearClassifier<classlabels_strings = ["no", "yes"], intercepts = [0.0, 0.0],
        coefficients = [1.0, 0.0, 0.0, 1.0]>(x)
    odds = ai.onnx.ml.ZipMap<classlabels_strings = ["no", "yes"]>(p)
}""")
CLASSIFIED = [texts("no", "yes"), [{"no": 1.0, "yes": 0.0}, {"no": 0.0, "yes": 2.0}]]
EVERY_KIND = parsed("""g (string[n] t, seq(float[a, b]) s, optional(float[2]) o, map(string, float) m)
        => (string[n] t2, seq(float[a, b]) s2, optional(float[2]) o2, map(string, float) m) {
    t2 = Identity(t)  s2 = Identity(s)  o2 = Identity(o)
}""")
FEEDS = {"t": texts("é", "", "é\0"), "s": [X, X[:1], X[:, :0]], "o": X[0], "m": {"a": 0.5, "b": 2.0}}


def test_each_kind_comes_back_as_it_went_in_from_one_compilation(tmp_path):
    model = tg.compile(EVERY_KIND)
    model.save(tmp_path / "m.tglass")
    empty = {"t": texts(), "s": [], "o": None, "m": {}}
    for each in (model, tg.load(tmp_path / "m.tglass"), pickle.loads(pickle.dumps(model)), tg.compile(EVERY_KIND)):
        for feeds in (FEEDS, empty, FEEDS):
            assert_alike(list(each.run(feeds).values()), list(feeds.values()))
        assert len(each._variants.loaded()) == 1


def test_a_session_describes_them_as_onnxruntime_does():
    session = tg.InferenceSession(EVERY_KIND)
    types = ["tensor(string)", "seq(tensor(float))", "optional(tensor(float))", "map(string,tensor(float))"]
    for side in (session.get_inputs(), session.get_outputs()):
        assert [(x.type, x.shape) for x in side] == list(zip(types, [["n"], [], [2], []], strict=True))
    assert [x.type for x in tg.InferenceSession(CLASSIFIER).get_outputs()][1] == "seq(map(string,tensor(float)))"


@pytest.mark.parametrize("given", [["a", "é"], np.array(["a", "é"]), np.array([b"a", "é".encode()])])
def test_strings_come_in_any_form(given):
    assert_alike(tg.compile(EVERY_KIND).run(FEEDS | {"t": given})["t2"], texts("a", "é"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"t": np.arange(2)}, "'t' must hold strings"),
        ({"t": ["a", None]}, "'t' must hold strings"),
        ({"t": [b"\xff"]}, "'t' must hold strings"),
        ({"t": ["\udcff"]}, "not valid Unicode"),
        ({"t": [["a"]]}, r"'t' must have the shape \[n\]"),
        ({"s": X}, "must be a list"),
        ({"s": [X, X[0]]}, "must all have the rank 2"),
        ({"s": [X.astype(float)]}, "must be float32"),
        ({"o": X}, r"'o' must have the shape \[2\]"),
        ({"m": X}, "must be a dict"),
        ({"m": {1: 1.0}}, "must be of type string"),
        ({"m": {"a": "b"}}, "does not fit"),
        ({"other": X}, "it has 't', 's', 'o', 'm'$"),
    ],
)
def test_bad_values_are_refused(change, message):
    with pytest.raises(tg.InputError, match=message):
        tg.compile(EVERY_KIND).run(FEEDS | change)


def test_an_optional_may_be_left_out():
    model = parsed("""g (float[2] x, optional(float[2]) bias) => (float[2] y) {
        given = OptionalHasElement(bias)
        y = If(given) <then_branch = a () => (float[2] t) { b = OptionalGetElement(bias)  t = Add(x, b) },
                       else_branch = b () => (float[2] e) { e = Neg(x) }>
    }""")
    assert_as_onnxruntime(model, {"x": X[0], "bias": X[1]}, {"x": X[0], "bias": None}, {"x": X[1]})


def test_an_empty_optional_has_no_element():
    model = tg.compile(parsed("g (optional(float[2]) x) => (float[2] y) { y = OptionalGetElement(x) }"))
    with pytest.raises(tg.RunError, match="the optional is empty"):
        model.run({})


def test_sequences_of_any_length_and_undeclared_rank():
    model = parsed("""g (seq(float[]) s, float[n, 2] x) => (float[] joined, seq(float[]) rows) {
        more = SequenceInsert(s, x)  joined = ConcatFromSequence<axis = 0>(more)  rows = SplitToSequence(joined)
    }""")
    assert_as_onnxruntime(model, {"s": [X[:1], X], "x": X}, {"s": [], "x": X})


def test_outputs_belong_to_the_caller():
    model = tg.compile(CLASSIFIER)
    first = model.run({"x": X})
    first["label"][0], first["odds"][0]["no"] = "changed", 9.0
    assert_alike(list(model.run({"x": X}).values()), CLASSIFIED)


def test_what_needs_tensors_says_so(tmp_path):
    with pytest.raises(tg.UnsupportedError, match="'label' is not a tensor of numbers"):
        tg.convert(CLASSIFIER, tmp_path / "m.onnx")
    with pytest.raises(tg.UnsupportedError, match="'t' is not a tensor of numbers"):
        tg.compile(EVERY_KIND).new_state()
    with pytest.raises(tg.InputError, match="'t' can't be pinned"):
        tg.compile(EVERY_KIND, values={"t": [0]})


def test_inspection_shows_whole_outputs():
    outputs = tg.inspect(CLASSIFIER).to_json()["outputs"]
    assert [(y["name"], y["dtype"]) for y in outputs] == [
        ("label", "tensor(string)"),
        ("odds", "seq(map(string,tensor(float)))"),
    ]


def test_the_command_saves_a_column_for_each_key(tmp_path):
    onnx.save(CLASSIFIER, tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", X)
    result = tensorglass("run", tmp_path / "m.onnx", "-i", f"x={tmp_path}/x.npy", "-o", tmp_path / "y.npz", "--json")
    assert [y["dtype"] for y in json.loads(result.stdout)["outputs"]] == ["string", "float64", "float64"]
    saved = {name: y.tolist() for name, y in np.load(tmp_path / "y.npz").items()}
    assert saved == {"label": ["no", "yes"], "odds.no": [1, 0], "odds.yes": [0, 2]}


@pytest.mark.slow
def test_a_classifier_is_timed_beside_onnxruntime(tmp_path):
    pytest.importorskip("onnxruntime")
    onnx.save(CLASSIFIER, tmp_path / "m.onnx")
    assert "onnxruntime" in tensorglass("bench", tmp_path / "m.onnx", "--vs", "onnxruntime").stdout


@pytest.mark.slow
@needs_triton
def test_a_classifier_of_inputs_on_a_gpu_answers_on_the_host():
    resident = open_device(GPU).keep(X)
    assert_alike(list(tg.compile(CLASSIFIER, device=GPU).run({"x": resident}).values()), CLASSIFIED)


def test_a_back_end_with_no_kernel_for_trees_uses_gathers():
    random = np.random.default_rng(1)
    attributes = random_trees(random, "target", trees=2, depth=10)
    model, feeds = one_node("TreeEnsembleRegressor", [edge_rows(random)], n_targets=1, **attributes)
    with mock.patch.dict(LOWERINGS):
        del LOWERINGS[ops.Forest]
        gathering = tg.compile(model, cache=False)
    assert "forest" not in {time.kernel for time in gathering.profile(feeds, runs=1)}
    assert_alike(gathering.run(feeds)["y0"], tg.compile(model).run(feeds)["y0"])
