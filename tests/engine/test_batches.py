"""Calls that run as one batch give what they give alone, whatever their sizes and whatever the others hold."""

import functools

import numpy as np
import pytest
from support import float_models
from support.compilations import count_compilations
from support.decoders import VOCABULARY, decoder, reference_logits
from support.gpu import GPU, needs_triton
from support.onnx_graphs import floats
from support.onnx_models import interpret

import tensorglass as tg
from tensorglass.runtime.executable import timing_kernels

TOKENS = np.random.default_rng(0).integers(0, VOCABULARY, (3, 400))
devices = pytest.mark.parametrize("device", ["cpu", pytest.param(GPU, marks=[needs_triton, pytest.mark.slow])])


def dense(body, output="y", **weights):
    text = f"m (float[batch, length, 8] x) => ({output}) {{ h = MatMul(x, w) {body} }}"
    return float_models.with_weights(text, w=floats(8, 8), v=floats(8, 8, seed=1), **weights)


SIZES = [(1, 3), (2, 5), (3, 1)]
SEQUENCES = [{"x": floats(*size, 8, seed=seed)} for seed, size in enumerate(SIZES)]
MODELS = {
    "convolutions": (float_models.cnn(), [{"x": floats(count, 3, 12, 12, seed=count)} for count in (2, 1, 3)]),
    "a lookup": (float_models.encoder(), float_models.texts(3)),
    "a mean over the batch": (
        dense("a = Constant<value_ints = [0]>() m = ReduceMean(h, a) c = Sub(h, m) y = MatMul(c, v)"),
        SEQUENCES,
    ),
    "a softmax over the length": (dense("s = Softmax<axis = 1>(h) g = MatMul(s, v) y = Add(g, h)"), SEQUENCES),
    "a size from the data": (dense("r = Relu(h) n = NonZero(r) y = MatMul(r, v)", "n, y"), SEQUENCES),
    "a NumPy step": (dense("u = Unique(h) m = ReduceMax(u) c = Div(h, m) y = MatMul(c, v)"), SEQUENCES),
}


@devices
@pytest.mark.parametrize("name", MODELS)
def test_each_call_gets_its_own_result(name, device):
    model, calls = MODELS[name]
    compiled = tg.compile(model, device=device)
    for batch in (calls, calls[::-1], calls[:1]):
        with timing_kernels() as kernels:
            results = compiled.run_batch(batch)
        for feeds, outputs in zip(batch, results, strict=True):
            for got, want in zip(outputs.values(), interpret(model, feeds), strict=True):
                np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)
        assert {k.calls for k in kernels if "matmul" in k.kernel or "conv" in k.kernel} == {1}


def test_a_bad_call_harms_no_other():
    model, (first, second) = tg.compile(float_models.encoder()), float_models.texts(2)
    calls = [first, {"ids": np.array([[100]])}, {"other": 1}, second]
    results = model.run_batch(calls, return_exceptions=True)
    assert [type(result) for result in results[2:]] == [tg.InputError, dict]
    assert "index 100 is out of range" in str(results[1])
    np.testing.assert_array_equal(results[3]["y"], model.run(second)["y"])
    with pytest.raises(tg.RunError, match="out of range"):
        model.run_batch(calls)


def test_a_nan_stays_in_its_call():
    model = tg.compile(MODELS["a mean over the batch"][0])
    poisoned, clean = model.run_batch([{"x": np.full((1, 2, 8), np.nan, np.float32)}, SEQUENCES[1]])
    assert np.isnan(poisoned["y"]).all()
    np.testing.assert_allclose(clean["y"], model.run(SEQUENCES[1])["y"], rtol=1e-5, atol=1e-6)


@functools.cache
def compiled_decoder(device):
    return tg.compile(decoder(), device=device)


def step(row, start, end):
    return {
        "input_ids": TOKENS[row, None, start:end],
        "attention_mask": np.ones((1, end), np.int64),
        "position_ids": np.arange(start, end)[None],
    }


@devices
def test_states_join_and_leave(device):
    model = compiled_decoder(device)
    states = [model.new_state() for _ in TOKENS]
    for counts in ({0: 5}, {0: 1, 1: 9}, {2: 3, 1: 1, 0: 1}, {1: 250, 2: 1}, {0: 2, 1: 1}):
        spans = {row: (states[row].length, states[row].length + count) for row, count in counts.items()}
        results = model.run_batch([step(row, *span) for row, span in spans.items()], [states[row] for row in spans])
        for (row, (start, end)), outputs in zip(spans.items(), results, strict=True):
            want = reference_logits(TOKENS[row, :end])[start:]
            np.testing.assert_allclose(outputs["logits"][0], want, rtol=1e-4, atol=1e-4)


def test_a_state_serves_one_call_of_a_batch():
    model = compiled_decoder("cpu")
    with pytest.raises(tg.InputError, match="a state of its own"):
        model.run_batch([step(0, 0, 1)] * 2, [model.new_state()] * 2)


def test_batches_can_be_prepared(monkeypatch):
    model = tg.compile(float_models.encoder(), on_recompile="error")
    with pytest.raises(tg.RunError, match=r"warm_up\(batches=True\)"):
        model.run_batch(float_models.texts(2))
    model.warm_up(batches=True)
    compilations = count_compilations(monkeypatch)
    assert len(model.run_batch(float_models.texts(2))) == 2
    assert compilations.call_count == 0
