"""`on_recompile` and `warm_up`, and the variants that an artefact holds."""

import pickle
import warnings

import numpy as np
import onnx
import pytest
from support.artefacts import COUNTER, later_release
from support.command_line import tensorglass
from support.compilations import count_compilations
from support.onnx_graphs import floats, parse
from support.onnx_models import make_model

import tensorglass as tg

SUM = parse("g (float[n] a, float[n] b, float[1] c) => (float[n] y) <float[1] c = {10}> { y = Sum(a, b, c) }")
REDUCE = parse("g (float[2, 1] x, int64[1] axes) => (float[n] y) { y = ReduceSum<keepdims=0>(x, axes) }")
SQUEEZE = parse("g (float[n, 2] x) => (float[] y) { s = Squeeze(x) y = Neg(s) }")
# As in the hub's merged encoder-decoders: the first call has no keys of the encoder yet, whatever their axis is named.
MERGED = parse("""
    g (float[batch, 1, new, 2] x, float[batch, source, 2] encoded, float[batch, 1, before, 2] past,
       float[batch, 1, source, 2] past_encoded, bool[1] has_past)
    => (float[batch, 1, new, 2] y, float[batch, 1, after, 2] present, float[batch, 1, source, 2] keys)
    <int64[1] one = {1}, int64[1] two = {2}> {
        present = Concat<axis = 2>(past, x)
        keys = If(has_past) <
            then_branch = kept () => (float[] k) { k = Identity(past_encoded) },
            else_branch = made () => (float[] k) { k = Unsqueeze(encoded, one) }>
        own = ReduceSum(present, two)
        cross = ReduceSum(keys, two)
        y = Sum(x, own, cross)
    }""")

UNUSUAL_CALLS = [
    (SUM, {"a": [1], "b": [2], "c": [4]}, [7], "it overrides the default of 'c'"),
    (SUM, {"a": [1, 2], "b": [2]}, [13, 14], "the axes named 'n' differ in size"),
    (REDUCE, {"x": [[1], [2]], "axes": [0]}, [3], "the value of 'axes' decides"),
    (SQUEEZE, {"x": [[1, 2]]}, [-1, -2], "the shape of 'x' decides"),
]


@pytest.mark.parametrize(("source", "feeds", "expected", "reason"), UNUSUAL_CALLS)
def test_a_call_that_needs_new_code(source, feeds, expected, reason):
    model = tg.compile(source, on_recompile="warn")
    with pytest.warns(UserWarning, match=reason) as caught:
        assert model.run(feeds)["y"].tolist() == expected
    assert [warning.filename for warning in caught] == [__file__]
    with warnings.catch_warnings(action="error"):
        model.run(feeds)

    model = tg.compile(source, on_recompile="error")
    for call in (model.run, model.profile):
        with pytest.raises(tg.RunError, match=reason):  # although the compile cache has it by now
            call(feeds)
    model.warm_up(feeds)
    assert model.run(feeds)["y"].tolist() == expected


def test_a_session_and_a_pickle_keep_the_choice():
    session, feeds = tg.InferenceSession(SUM, on_recompile="error"), {"a": [1], "b": [2], "c": [4]}
    for refusing in (session, pickle.loads(pickle.dumps(session))):
        assert refusing.run(None, {"a": [1], "b": [2]})[0].tolist() == [13]
        with pytest.raises(tg.RunError, match="overrides"):
            refusing.run(None, feeds)
    session.warm_up(feeds)
    assert session.run(None, feeds)[0].tolist() == [7]


def test_an_unknown_choice():
    with pytest.raises(tg.InputError, match="'allow', 'warn' or 'error'"):
        tg.compile(SUM, on_recompile=True)


def test_a_model_with_nothing_to_foresee_compiles_nothing_more(monkeypatch):
    model = tg.compile(SUM, cache=False, on_recompile="error")
    compilations = count_compilations(monkeypatch)
    model.warm_up()
    assert model.run({"a": [1], "b": [2]}, model.new_state())["y"].tolist() == [13]
    assert compilations.call_count == 0


def test_warming_up_prepares_a_state(tmp_path):
    (tmp_path / "counter.mil").write_text(COUNTER)
    model = tg.compile(tmp_path / "counter.mil", on_recompile="error")
    with pytest.raises(tg.RunError, match=r"it uses a state; call warm_up\(\)"):
        model.new_state()
    model.warm_up()
    state = model.new_state()
    assert [model.run({"x": [1, 2]}, state)["y"].tolist() for _ in range(2)] == [[1, 2], [2, 4]]


def test_warming_up_prepares_for_unusual_values():
    x, convolution = floats(1, 64, 32, 32), onnx.helper.make_node("Conv", ["x", "w"], ["y"], pads=[1] * 4)
    source = make_model([convolution], {"x": x}, constants={"w": floats(64, 64, 3, 3, seed=1)})
    model, x[0, 0, 5, 5] = tg.compile(source, on_recompile="error"), np.nan
    with pytest.raises(tg.RunError, match="unusual values"):
        model.run({"x": x})
    model.warm_up()
    assert np.isnan(model.run({"x": x})["y"]).sum() == 64 * 3 * 3


@pytest.mark.parametrize("save", [tg.compile_artefact, lambda source, path: tg.compile(source).save(path)])
def test_an_artefact_holds_what_its_caches_need(save, tmp_path, monkeypatch):
    save(MERGED, tmp_path / "m.tglass")
    monkeypatch.setenv("TENSORGLASS_CACHE", str(tmp_path / "empty"))
    compilations, model = count_compilations(monkeypatch), tg.load(tmp_path / "m.tglass", on_recompile="error")
    x, encoded, nothing = floats(2, 1, 1, 2), floats(2, 5, 2, seed=1), floats(2, 1, 0, 2)
    for state in (None, model.new_state()):
        outputs = {"present": nothing, "keys": nothing}
        for step in range(3):
            feeds = {"x": x, "encoded": encoded, "past_encoded": outputs["keys"], "has_past": [step > 0]}
            outputs = model.run(feeds if state else feeds | {"past": outputs["present"]}, state)
            np.testing.assert_allclose(outputs["y"], (step + 2) * x + encoded.sum(1)[:, None, None], atol=1e-5)
    model.warm_up()
    assert compilations.call_count == 0


@pytest.mark.slow
def test_a_decoders_artefact_serves_a_padded_batch(tmp_path):
    source = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>
        g (float[b, s, 8] x, float[b, 1, p, 8] keys, float[b, 1, p, 8] values, int32[b] last, int32 total)
        => (float[b, s, 8] y, float[b, 1, t, 8] all_keys, float[b, 1, t, 8] all_values) {
            y, all_keys, all_values = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>(
                x, x, x, keys, values, last, total)
        }""")
    feeds, model = {"x": floats(2, 3, 8), "last": [2, 1], "total": 3}, tg.compile(source, on_recompile="error")
    with pytest.raises(tg.RunError, match="padding"):
        model.run(feeds | dict.fromkeys(["keys", "values"], floats(2, 1, 0, 8)))
    model.save(tmp_path / "m.tglass")
    loaded = tg.load(tmp_path / "m.tglass", on_recompile="error")
    first_tokens = loaded.run(feeds, loaded.new_state())["y"][:, 0]
    np.testing.assert_allclose(first_tokens, feeds["x"][:, 0], atol=1e-6)  # each attends only to itself


def test_an_artefact_whose_code_does_not_fit(tmp_path, monkeypatch):
    tg.compile_artefact(SUM, path := tmp_path / "m.tglass", threads=1)
    for settings, reason in [
        ({"threads": 2}, "for one thread"),
        ({"threads": 1, "math": "exact"}, "its math is 'default'"),
        ({"threads": 1, "dims": {"n": 2}}, "without these pins"),
    ]:
        with pytest.raises(tg.ModelError, match=reason):
            tg.compile(path, on_recompile="error", **settings)
    assert "for one thread" in tensorglass("run", path, "--threads", 2, "--on-recompile", "error", status=2).stderr
    later_release(monkeypatch)
    with pytest.warns(UserWarning, match="another release"):
        assert tg.load(path, 1, on_recompile="warn").run({"a": [1], "b": [2]})["y"].tolist() == [13]
