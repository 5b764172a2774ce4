"""Functions that exporters take apart, as each of them does."""

import math

import numpy as np
import pytest
from support import native
from support.ir_graphs import tensor, trace
from support.onnx_graphs import floats
from support.rewrites import assert_becomes, only, rewritten, weights

from tensorglass.ir import build as tb
from tensorglass.ir import ops
from tensorglass.ir.dtypes import DType
from tensorglass.passes import pipeline

X = tensor("n", 5, 8)
EPSILON = 2.0**-17
ROOT_2, SCALE = math.sqrt(2), math.sqrt(2 / math.pi)


def erf(x):
    return tb.apply("erf", x)


def mean(x, axis=-1):
    return tb.reduce("mean", x, [axis])


GELU = {
    "pytorch, old": lambda x: x * (erf(x / ROOT_2) + 1) * 0.5,
    "pytorch, new": lambda x: x * (0.5 * (erf(x / ROOT_2) + 1)),
    "transformers": lambda x: x * 0.5 * (1 + erf(x / ROOT_2)),
    "tensorflow": lambda x: 0.5 * x * (1 + erf(x * (1 / ROOT_2))),
    "keras": lambda x: x * (0.5 + 0.5 * erf(x / ROOT_2)),
    "flax": lambda x: x * (erf(x / ROOT_2) + 1) / 2,
    "jax, by erfc": lambda x: 0.5 * x * (1 - erf(-x * math.sqrt(0.5))),
}
GELU_TANH = {
    "pytorch, old": lambda x: 0.5 * (x * (1 + tb.tanh(SCALE * (x + 0.044715 * (x * (x * x)))))),
    "pytorch, new": lambda x: x * (0.5 * (tb.tanh(SCALE * (x + 0.044715 * tb.power(x, 3))) + 1)),
    "transformers, fast": lambda x: 0.5 * x * (1 + tb.tanh(x * 0.7978845608 * (1 + 0.044715 * x * x))),
    "tensorflow": lambda x: 0.5 * x * (1 + tb.tanh(SCALE * (x + 0.044715 * tb.power(x, 3)))),
    "flax": lambda x: x * (0.5 * (1 + tb.tanh(SCALE * (x + 0.044715 * (x * x * x))))),
}


def pytorch_layer_norm(x, scale, bias):
    return (x - mean(x)) / tb.sqrt(mean(tb.power(x - mean(x), 2)) + EPSILON) * scale + bias


def tensorflow_layer_norm(x, scale, bias):
    gain = 1 / tb.sqrt(mean((x - mean(x)) * (x - mean(x))) + EPSILON) * scale
    return x * gain + (bias - mean(x) * gain)


def flax_layer_norm(x, scale, bias):
    variance = tb.maximum(0, mean(x * x) - mean(x) * mean(x))
    return (x - mean(x)) * (1 / tb.sqrt(variance + EPSILON) * scale) + bias


RMS_NORM = {
    "pytorch, old": lambda x, scale: x * (1 / tb.sqrt(mean(tb.power(x, 2)) + EPSILON)) * scale,
    "pytorch, new": lambda x, scale: x * tb.power(tb.sqrt(mean(tb.power(x, 2)) + EPSILON), -1) * scale,
    "tensorflow": lambda x, scale: x / tb.sqrt(mean(x * x) + EPSILON) * scale,
    "flax": lambda x, scale: x * (1 / tb.sqrt(mean(x * x) + EPSILON) * scale),
}


@pytest.mark.parametrize("exporter", GELU)
def test_gelu(exporter):
    assert_becomes(pipeline.SIMPLIFY, GELU[exporter], lambda x: tb.apply("gelu", x), X)


@pytest.mark.parametrize("exporter", GELU_TANH)
def test_gelu_by_tanh(exporter):
    assert_becomes(pipeline.SIMPLIFY, GELU_TANH[exporter], lambda x: tb.apply("gelu_tanh", x), X)


@pytest.mark.parametrize("spelling", [pytorch_layer_norm, tensorflow_layer_norm, flax_layer_norm])
def test_layer_norm(spelling):
    assert_becomes(
        pipeline.SIMPLIFY,
        lambda x: spelling(x, weights(8), weights(8, seed=1)),
        lambda x: tb.norm(x, [2], EPSILON, centered=True) * weights(8) + weights(8, seed=1),
        X,
    )


@pytest.mark.parametrize("exporter", RMS_NORM)
def test_rms_norm(exporter):
    assert_becomes(
        pipeline.SIMPLIFY,
        lambda x: RMS_NORM[exporter](x, weights(8)),
        lambda x: tb.norm(x, [2], EPSILON, centered=False) * weights(8),
        X,
    )


def spelled_softmax(x, largest_axis=-1):
    powers = tb.exp(x - tb.reduce("max", x, [largest_axis]))
    return powers / tb.reduce("sum", powers, [-1])


def test_softmax():
    assert_becomes(pipeline.SIMPLIFY, spelled_softmax, lambda x: tb.softmax(x, 2), X)


@pytest.mark.parametrize(
    "lookalike",
    [
        lambda x: 0.5 * x * (1 + erf(x / 1.414)),
        lambda x: 0.5 * tb.exp(x) * (1 + erf(x / ROOT_2)),
        lambda x: 0.5 * x * (1 + tb.tanh(SCALE * (x + 0.0447 * x * x * x))),
        lambda x: x / tb.sqrt(tb.reduce("sum", x * x, [-1]) + EPSILON),
        lambda x: x / (tb.sqrt(mean(x * x)) + EPSILON),
        lambda x: spelled_softmax(x, largest_axis=1),
    ],
)
def test_a_lookalike_is_left(lookalike):
    _, log = rewritten(pipeline.SIMPLIFY, lookalike, X)
    assert [entry.firings for entry in log if entry.name == "recognise"] == [[]]


def test_moments_over_different_axes_make_no_layer_norm():
    def spelling(x):
        return (x - mean(x, 1)) / tb.sqrt(mean(tb.power(x - mean(x, 1), 2)) + EPSILON)

    assert_becomes(pipeline.SIMPLIFY, spelling, lambda x: tb.norm(x - mean(x, 1), [2], EPSILON, centered=False), X)


def heads(x, order=(0, 2, 1, 3)):
    return tb.transpose(tb.reshape(x, (*x.shape[:2], 2, 6)), order)


def scores(q, k):
    return tb.matmul(q, heads(k, (0, 2, 3, 1)))


def pytorch_eager(q, k, v, mask):
    return tb.matmul(tb.softmax(scores(heads(q), k) / math.sqrt(6) + mask, -1), heads(v))


def pytorch_sdpa(q, k, v, mask):
    product = tb.matmul(heads(q) * 6**-0.25, tb.swap_last_axes(heads(k)) * 6**-0.25)
    chances = tb.softmax(product + tb.where(mask > 0, 0.0, -math.inf), -1)
    return tb.matmul(tb.where(tb.isnan(chances), 0, chances), heads(v))


def tensorflow(q, k, v, mask):
    return tb.matmul(
        tb.softmax(scores(heads(q) * 6**-0.5, k) + (1 - tb.cast(mask > 0, DType.F32)) * -1e9, -1), heads(v)
    )


def flax(q, k, v, mask):
    return tb.matmul(spelled_softmax(tb.where(mask > 0, scores(heads(q) / math.sqrt(6), k), -3e38)), heads(v))


ATTENDED = (*[tensor("batch", "length", 12)] * 3, tensor("batch", 1, 1, "length"))


@pytest.mark.parametrize("spelling", [pytorch_eager, pytorch_sdpa, tensorflow, flax])
def test_attention(spelling):
    graph, _ = rewritten((*pipeline.SIMPLIFY, *pipeline.FUSE), spelling, *ATTENDED)
    kinds = [type(getattr(node.op, "anchor", node.op)) for node in graph.nodes]
    assert kinds.count(ops.Attention) == 1 and not {ops.MatMul, ops.Softmax, ops.Reduce} & set(kinds)
    feeds = [*(floats(2, 7, 12, seed=seed) for seed in range(3)), floats(2, 1, 1, 7)]
    feeds[3][1] = -1  # every key is masked
    want = native.interpret(trace(spelling, *ATTENDED), *feeds)
    np.testing.assert_allclose(native.interpret(graph, *feeds), want, atol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "head", "returns_weights", "reason"),
    [(DType.F32, 4, True, "used elsewhere"), (DType.F64, 4, False, "no kernel"), (DType.F32, "d", False, "head size")],
)
def test_attention_declines(dtype, head, returns_weights, reason):
    def attend(x):
        chances = tb.softmax(tb.matmul(x, tb.swap_last_axes(x)), -1)
        return [tb.matmul(chances, x), *[chances] * returns_weights]

    _, (log,) = rewritten(only(pipeline.attention.attention), attend, tensor("n", head, dtype=dtype))
    assert not log.firings and reason in log.refusals[0].reason
