from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from support.compilations import count_compilations
from support.onnx_graphs import floats, parse
from support.onnx_models import assert_same, interpret, make_model

import tensorglass as tg

W = np.array([[1, 2], [3, 4], [5, 6]], np.float32)
LINEAR = parse("""
g (float[batch, length, 3] x) => (float[batch, length, 2] y) <float[3, 2] w = {1, 2, 3, 4, 5, 6}> {
    p = MatMul(x, w)
    y = Relu(p)
}""")
SUM = parse("g (float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }")


def assert_linear(model, x):
    np.testing.assert_allclose(model.run({"x": x})["y"], np.maximum(np.asarray(x) @ W, 0), atol=1e-5)


def test_one_compilation_serves_all_sizes(monkeypatch):
    compilations = count_compilations(monkeypatch)
    model = tg.compile(LINEAR, cache=False)
    assert model.outputs[0].shape == ("batch", "length", 2)
    for shape in [(1, 1), (3, 17), (0, 5), (2, 0), (64, 512), (1, 1)]:
        assert_linear(model, floats(*shape, 3))
    assert compilations.call_count == 1


@pytest.mark.parametrize("pins", [{"shapes": {"x": (2, 5, 3)}}, {"dims": {"batch": 2, "length": 5}}])
def test_pinned_sizes(pins):
    model = tg.compile(LINEAR, **pins)
    assert (model.inputs[0].shape, model.outputs[0].shape) == ((2, 5, 3), (2, 5, 2))
    assert_linear(model, floats(2, 5, 3))
    with pytest.raises(tg.InputError, match=r"\[2, 5, 3\], not \[2, 6, 3\]"):
        model.run({"x": floats(2, 6, 3)})


def test_a_pinned_value_is_no_longer_an_input():
    b = floats(3)
    model, want = tg.compile(SUM, values={"b": b}), b + 1
    b[:] = 0
    assert [spec.name for spec in model.inputs] == ["a"]
    np.testing.assert_array_equal(model.run({"a": [1, 1, 1]})["y"], want)
    with pytest.raises(tg.InputError, match="pinned"):
        model.run({"a": b, "b": b})


def test_inputs_may_be_any_array_like():
    model, x = tg.compile(LINEAR), floats(4, 6, 3)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    views = [x, np.asfortranarray(x), x[::-1, :, ::-1], x[:, ::2], np.broadcast_to(x[:1], x.shape), unaligned]
    for given in [*views, x.astype(">f4"), x.tolist(), memoryview(x)] * 2:
        assert_linear(model, given)


def test_inputs_may_come_in_any_order():
    model = tg.compile(parse("g (float a, float b) => (float y) { y = Sub(a, b) }"))
    for feeds in [{"a": np.float32(5), "b": np.float32(3)}, {"b": np.float32(3), "a": np.float32(5)}] * 2:
        assert model.run(feeds)["y"] == 2


def test_outputs_belong_to_the_caller():
    model = tg.compile(
        parse("""
        g (float[n] x) => (float[n] same, float[2] fixed, float[n] y, float[n] twin, int64[1, m] found) {
            same = Identity(x)
            fixed = Constant<value_floats = [1.0, 2.0]>()
            y = Neg(x)
            twin = Neg(x)
            found = NonZero(x)
        }""")
    )
    x = np.array([1, 0, 3], np.float32)
    want = {"same": [1, 0, 3], "fixed": [1, 2], "y": [-1, 0, -3], "twin": [-1, 0, -3], "found": [[0, 2]]}
    for _ in range(2):
        outputs = model.run({"x": x})
        model.run({"x": np.array([0, 7, 0], np.float32)})
        assert list(outputs) == list(want)
        for name, output in outputs.items():
            assert output.tolist() == want[name]
            output[...] = 9


def test_a_stored_default_can_be_overridden():
    model = tg.compile(parse("g (float[2] x, float[2] b) => (float[2] y) <float[2] b = {1, 2}> { y = Add(x, b) }"))
    assert [spec.name for spec in model.optional_inputs] == ["b"]
    for _ in range(2):
        assert model.run({"x": [1, 1]})["y"].tolist() == [2, 3]
        assert model.run({"x": [1, 1], "b": [5, 6]})["y"].tolist() == [6, 7]


def test_sizes_that_are_named_alike_may_differ(monkeypatch):
    compilations = count_compilations(monkeypatch)
    model = tg.compile(SUM, cache=False)
    for m, n in [(3, 3), (3, 1), (1, 40), (5, 5), (3, 1)]:
        a, b = floats(m), floats(n, seed=1)
        np.testing.assert_array_equal(model.run({"a": a, "b": b})["y"], a + b)
    assert compilations.call_count == 2


def test_axes_may_come_at_run_time():
    model = tg.compile(parse("g (float[2, 3] x, int64[1] axes) => (float[n] y) { y = ReduceSum<keepdims=0>(x, axes) }"))
    x, axes = floats(2, 3), np.array([0])
    for axes[0] in (0, 1, -2, 1):
        np.testing.assert_allclose(model.run({"x": x, "axes": axes})["y"], x.sum(axes[0]), atol=1e-6)


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_calls_from_several_threads(threads):
    models = [tg.compile(LINEAR, threads=threads), tg.compile(LINEAR, dims={"batch": 8}, threads=threads)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: assert_linear(models[i % 2], floats(8, 1 + 997 * (i % 7), 3, seed=i)), range(60)))


def test_infinity_and_nan_reach_only_the_windows_that_hold_them():
    x, node = floats(1, 64, 28, 28), onnx.helper.make_node("Conv", ["x", "w"], ["y"], pads=[1] * 4)
    source = make_model([node], {"x": x}, constants={"w": floats(64, 64, 3, 3)})
    model = tg.compile(source)
    assert any("winograd" in entry.kernel for entry in model.profile({"x": x}, runs=1))
    for x[0, 63, 27, 9] in (np.inf, 1, np.nan):
        assert_same(model.run({"x": x}).values(), interpret(source, {"x": x}))
