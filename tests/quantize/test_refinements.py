"""Equalisation leaves the float model as it was, and it and GPTQ make the quantized one better."""

import numpy as np
import pytest
from support.float_models import with_weights
from support.onnx_graphs import floats
from support.onnx_models import interpret, read

import tensorglass as tg
from tensorglass.engine.devices import open_device
from tensorglass.ir.interpreter import Interpreter
from tensorglass.passes import pipeline
from tensorglass.passes.driver import Driver
from tensorglass.progress import silent
from tensorglass.quantize import layer_inputs
from tensorglass.quantize.annotate import annotate
from tensorglass.quantize.equalize import equalize
from tensorglass.quantize.gptq import round_in_turn
from tensorglass.quantize.schemes import SCHEMES
from tensorglass.samples.datasets import open_samples

UNEVEN = np.float32([60, *[1] * 31])
W, V = floats(32, 32) / 6, floats(32, 32, seed=1) / 6 / UNEVEN[:, None]


def uneven(body, shape="n, 32", **weights):
    return with_weights(f"m (float[{shape}] x) => (y) {{ {body} }}", u=UNEVEN, v=V, b=floats(32), **weights)


# Each has one channel that is far larger than the others where the last layer reads it, and the ops that may be added.
MODELS = {
    "a norm": (uneven("a = LayerNormalization(x, u, u) c = MatMul(a, v) y = Add(c, b)"), 0),
    "a gate": (
        uneven("g = Sigmoid(x) s = Sign(x) h = MatMul(s, w) a = Mul(g, h) y = MatMul(a, v)", w=np.sign(W) * UNEVEN / 6),
        0,
    ),
    "a residual": (uneven("a = LayerNormalization(x, u) c = MatMul(a, v) d = Div(a, u) y = Add(c, d)"), 1),
    "a relu and groups": (
        uneven(
            "h = Conv(x, w, b) r = Relu(h) a = MaxPool<kernel_shape = [2]>(r) y = Conv<group = 2, pads = [1, 1]>(a, k)",
            "1, 32, n",
            w=(W * UNEVEN).T[:, :, None],
            k=floats(8, 16, 3) / UNEVEN.reshape(2, 16).repeat(4, 0)[:, :, None],
        ),
        0,
    ),
}


def samples_for(model, count=16):
    is_signal = len(model.graph.input[0].type.tensor_type.shape.dim) == 3
    return [{"x": floats(*((1, 32, 20) if is_signal else (20, 32)), seed=seed)} for seed in range(count)]


@pytest.mark.parametrize("name", MODELS)
def test_equalising_keeps_the_result_and_renames_what_it_changes(name):
    (model, added), (feeds, *others) = MODELS[name], samples_for(MODELS[name][0])
    graph = read(model, feeds)
    Driver().run(graph, pipeline.SIMPLIFY)
    count, samples = len(graph.nodes), open_samples(others, tg.inspect(model).inputs)
    assert equalize(annotate(graph, SCHEMES["int8"]), samples, open_device(threads=1), silent) == 1
    np.testing.assert_allclose(Interpreter().run(graph, feeds)["y"], *interpret(model, feeds), rtol=1e-4, atol=1e-4)
    assert (len(graph.nodes) - count, "a" in graph.named_values()) == (added, bool(added))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "scheme"), [("a norm", "per-token"), ("a relu and groups", "int8")])
def test_equalising_lowers_the_error(tmp_path, name, scheme):
    model, _ = MODELS[name]
    plain, better = (
        tg.quantize_model(model, tmp_path / "q.onnx", samples_for(model), scheme=scheme, equalize=on, threads=1).error
        for on in (False, True)
    )
    assert better < plain / 3


def test_rounding_in_turn_is_the_papers_gptq():
    x, weights = floats(300, 70) @ floats(70, 70, seed=1), floats(70, 5, seed=2)
    hessian = x.T.astype(np.float64) @ x + 100 * np.eye(70)
    codes = np.zeros_like(weights)

    def round_row(row, wanted):
        codes[row] = np.rint(wanted)
        return codes[row]

    round_in_turn(weights, hessian, round_row)
    left, expected = weights.astype(np.float64), np.zeros_like(weights)
    for turn, row in enumerate(order := np.argsort(-hessian.diagonal())):
        inverse, expected[row] = np.linalg.inv(hessian[np.ix_(order[turn:], order[turn:])]), np.rint(left[row])
        left[order[turn:]] -= np.outer(inverse[0] / inverse[0, 0], left[row] - expected[row])
    np.testing.assert_array_equal(codes, expected)


@pytest.mark.slow
@pytest.mark.parametrize(("op", "scheme"), [("MatMul", "int4"), ("Conv", "weights4")])
def test_gptq_gains_on_correlated_inputs_a_layer_at_a_time(tmp_path, monkeypatch, op, scheme):
    monkeypatch.setattr(layer_inputs, "_MOMENTS_BYTES", 1)
    shape, kernel = ("n, 64", (64, 64)) if op == "MatMul" else ("1, 64, n", (64, 64, 3))
    text = f"m (float[{shape}] x) => (y) {{ h = {op}(x, w) g = {op}(x, v) s = Mul(g, h) y = Add(s, h) }}"
    model = with_weights(
        text.replace(f"{op}(x, v)", f"{op}(z, v)").replace("g =", "z = Neg(x) g ="),
        w=floats(*kernel),
        v=floats(*kernel, seed=1),
    )
    rows = [floats(200, 4, seed=seed) @ floats(4, 64) for seed in range(8)]
    samples = [{"x": x if op == "MatMul" else x.T[None]} for x in rows]
    plain, better = (
        tg.quantize_model(model, tmp_path / "q.onnx", samples, scheme=scheme, gptq=on, threads=1).error
        for on in (False, True)
    )
    assert better < plain / 2


def test_a_mask_of_minus_infinity_fits_the_htps_ranges(tmp_path):
    """The rows that it hides wholly are zeroed, as PyTorch's attention does."""
    model = with_weights(
        """m (float[4, 32] x, bool[4, 32] seen) => (y) <float zero = {0}, int64[1] last = {1}> {
            s = MatMul(x, w) mask = Where(seen, zero, hidden) t = Add(s, mask) p = Softmax(t)
            most = ReduceMax(mask, last) none = Equal(most, hidden) y = Where(none, zero, p) }""",
        w=np.sign(W) * 3,
        hidden=-np.inf,
    )
    samples = [{"x": floats(4, 32, seed=seed), "seen": floats(4, 32, seed=seed + 50) > 0} for seed in range(16)]
    assert tg.quantize_model(model, tmp_path / "q.onnx", samples, scheme="int16", target="qnn").error < 0.05
