"""A long chain of layers must keep its sizes short, and a small model must not make folding fill the memory."""

import re

import numpy as np
import pytest
from support.ir_graphs import tensor, trace
from support.onnx_graphs import floats

from tensorglass.ir import build as tb
from tensorglass.ir import dims, folding_budget, ops
from tensorglass.ir.dtypes import DType
from tensorglass.ir.interpreter import Interpreter
from tensorglass.passes import pipeline
from tensorglass.passes.driver import Driver

END = dims.INT64_MAX
n = dims.symbol("n")


def cut(x, start, stop=END, step=1):
    return tb.slice_axis(x, -1, start, stop, step)


def run(graph, *arrays):
    (y,) = Interpreter().run(graph, dict(zip(graph.input_names, arrays, strict=True))).values()
    return y


def chain(layer, count):
    def function(x):
        for _ in range(count):
            x = layer(x)
        return x

    return trace(function, tensor(1, 1, "n"))


def cropped_residual(x):
    return tb.conv(x, tb.constant(floats(1, 1, 3)), ops.Window.dense(1)) + cut(x, 1, -1)


@pytest.mark.parametrize(
    ("layer", "length"),
    [
        (lambda x: cut(x, 1, -1), dims.maximum(n - 80, 0)),
        (lambda x: cut(x, -2, 0, -1), dims.maximum(n - 80, 0)),
        (lambda x: cut(x, 1) - cut(x, 0, -1), dims.maximum(n - 40, 0)),
        (lambda x: cut(x, -9), dims.minimum(n, 9)),
        (lambda x: tb.concat([cut(x, -3), cut(x, 0, -3)], -1), n),
        (lambda x: cut(tb.concat([cut(x, 3), cut(x, 0, 3)], -1), 1), dims.maximum(n - 40, 0)),
        (cropped_residual, n - 80),
    ],
)
def test_a_chain_of_slices_has_a_closed_form(layer, length):
    assert chain(layer, 40).outputs[0].shape[-1] == length


def test_a_size_with_no_closed_form_is_abbreviated():
    graph = chain(lambda x: tb.concat([cut(x, 1, step=2), cut(x, 0, -1, 2), cut(x, -1)], -1), 30)
    assert max(len(str(value.type)) for node in graph.nodes for value in node.outputs) < 2000
    x = expected = floats(1, 1, 11)
    for _ in range(30):
        expected = np.concatenate([expected[..., 1::2], expected[..., :-1:2], expected[..., -1:]], -1)
    np.testing.assert_array_equal(run(graph, x), expected)


def halved(x):
    return tb.pool("max", x, [1], ops.Window.dense(1)._replace(strides=(2,)))


@pytest.mark.parametrize(
    ("layer", "reference"),
    [
        (lambda x: cut(x, 0, step=2), lambda x: x[..., ::2]),
        (lambda x: halved(tb.concat([x, halved(x)], -1)), lambda x: np.concatenate([x, x[..., ::2]], -1)[..., ::2]),
    ],
)
def test_a_size_that_is_halved_many_times_stays_short(layer, reference):
    graph, expected = chain(layer, 70), floats(1, 1, 11)
    sizes = [str(value.shape[-1]) for node in graph.nodes for value in node.outputs]
    assert max(map(len, sizes)) < 2000 and not re.search(r"\d{19}", " ".join(sizes))
    y = run(graph, expected)
    for _ in range(70):
        expected = reference(expected)
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_of_slices_take_what_python_takes(step):
    bounds = (-END, -4, -1, 0, 2, 5, END)
    for start, stop in ((a, b) for a in bounds for b in bounds):
        graph = trace(lambda x, s=(start, stop, step): cut(cut(cut(x, 1), *s), *s), tensor("n"))
        for x in map(floats, (0, 1, 3, 6, 12)):
            np.testing.assert_array_equal(run(graph, x), x[1:][start:stop:step][start:stop:step])


def test_a_concat_of_many_lengths_joins_them_in_groups():
    arrays = [floats(i % 4, seed=i) for i in range(60)]
    graph = trace(lambda *parts: tb.concat(parts, 0), *(tensor(f"n{i}") for i in range(60)))
    assert max(len(node.inputs) for node in graph.nodes) <= dims.MOST_TERMS
    np.testing.assert_array_equal(run(graph, *arrays), np.concatenate(arrays))


def fan_out(x, source):
    for i in range(40):
        x = x * (source + (i + 1))
    return x


def test_folding_stops_at_its_limit_and_leaves_the_rest_to_the_run(monkeypatch):
    monkeypatch.setattr(folding_budget, "_BYTES", 2**20)
    size = 2**15
    graph = trace(lambda x: fan_out(x, tb.cast(tb.iota(size), DType.F64)), tensor(size, dtype=DType.F64))
    Driver().run(graph, pipeline.SIMPLIFY)
    assert 2**18 < sum(value.data.nbytes for value in graph.constants()) < 2**20 + 2**14
    expected = np.prod(np.arange(size) + np.arange(1.0, 41)[:, None], 0)
    np.testing.assert_allclose(run(graph, np.ones(size)), expected, rtol=1e-12)


def test_a_models_own_weights_raise_the_limit(monkeypatch):
    monkeypatch.setattr(folding_budget, "_BYTES", 0)
    graph = trace(lambda x: x * (tb.constant(floats(2**15)) * 2 + 1), tensor(2**15))
    Driver().run(graph, pipeline.SIMPLIFY)
    assert len(graph.nodes) == 1


def test_a_products_arithmetic_counts_against_the_limit(monkeypatch):
    monkeypatch.setattr(folding_budget, "_BYTES", 2**21)

    def function(x):
        square = tb.cast(tb.iota(256, 0, 2) + tb.iota(256), DType.F32)
        return x + tb.matmul(tb.matmul(square, square), square)

    graph = trace(function, tensor(256, 256))
    Driver().run(graph, pipeline.SIMPLIFY)
    assert any(isinstance(node.op, ops.MatMul) for node in graph.nodes)
