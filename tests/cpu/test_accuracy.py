"""Fast algorithms must keep what a direct sum gives exactly, and must not let one value spoil another."""

import numpy as np
import onnx
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support.onnx_graphs import floats, parse
from support.onnx_models import read

import tensorglass as tg
from tensorglass.backends.cpu.backend import CpuBackend
from tensorglass.backends.cpu.isa import INSTRUCTION_SETS, CpuTarget
from tensorglass.engine import compiler

SHAPE = (1, 32, 22, 23)
TRAINED = floats(32, 32, 3, 3)
CONV = "c = Conv<pads = [1, 1, 1, 1]>(x, w)"
LOOP = "Loop(, yes, x) <body = b (int64 i, bool go, float[1,32,22,23] v) => (more, u) { more = Cast<to = 9>(i) "


def model_of(body, w=TRAINED, shape=SHAPE):
    constants = "<float zero = {0}, float one = {1}, float count = {41}, bool yes = {1}>"
    model = parse(f"g (float{list(shape)} x) => (float[] y) {constants} {{ {body} }}")
    model.graph.output[0].ClearField("type")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(w), "w"))
    return model


def count_winograd(model, shape=SHAPE, exact=False):
    backend = CpuBackend(CpuTarget(INSTRUCTION_SETS["avx2"], 32 << 10, 512 << 10, threads=1, exact=exact))
    plan = compiler.schedule(read(model, {"x": floats(*shape)}), backend, lambda *_: None).schedule
    return sum("winograd conv" in launch.name for launch in plan.launches())


def windows(x, kernel):
    padded = np.pad(np.float64(x), [(0, 0), (0, 0), *((taps // 2,) * 2 for taps in kernel)])
    return sliding_window_view(padded, kernel, (2, 3))


def convolve(x, w):
    return np.einsum("nchwij,fcij->nfhw", windows(x, w.shape[2:]), w, optimize=True)


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ("y = Relu(c)", 1),
        ("y = LeakyRelu(c)", 1),
        ("y = Elu(c)", 1),
        ("y = Mish(c)", 1),
        ("y = Softsign(c)", 1),
        ("y = Div(c, count)", 1),
        ("s = Softmax(c)  y = Greater(s, one)", 1),
        ("d = Conv(c, w)  y = Sign(d)", 1),
        ("y = Equal(c, zero)", 0),
        ("y = ThresholdedRelu(c)", 0),
        ("n = Less(c, zero)  y = Where(n, one, c)", 0),
        ("y = Div(x, c)", 0),
        ("d = Add(c, one)  y = Div(x, d)", 0),
        ("y = Sqrt(c)", 0),
        ("y = Cast<to = 6>(c)", 0),
        ("y = ArgMax(c)", 0),
        ("p = MaxPool<kernel_shape = [2, 2]>(c)  t = Transpose(p)  j = Concat<axis = 0>(t, t)  y = Floor(j)", 0),
        ("d = Conv<pads = [1, 1, 1, 1]>(c, w)  s = Add(d, c)  y = Round(s)", 0),
        (f"y = {LOOP} s = Add(v, c)  u = Sign(s) }}>", 0),
        (f"y = {LOOP} u = Add(v, c) }}>", 1),
        (f"s = {LOOP} u = Add(v, c) }}>  y = Sign(s)", 0),
        (f"y = {LOOP} s = Sign(v)  u = Add(s, c) }}>", 0),
    ],
)
def test_winograd_is_declined_only_where_its_result_decides_something(rest, expected):
    assert count_winograd(model_of(f"{CONV}  {rest}")) == expected


@pytest.mark.parametrize(
    "body", [f"{CONV}  y = Relu(c)", "q = Cast<to = 2>(x)  v = Cast<to = 3>(w)  y = ConvInteger(q, v)"]
)
def test_exact_math_keeps_to_direct_algorithms(body):
    shape = (1, 64, 50, 50)
    model = model_of(body, np.clip(floats(64, 64, 3, 3) * 40, -127, 127), shape)
    assert [count_winograd(model, shape, exact) for exact in (False, True)] == [1, 0]


@pytest.mark.parametrize("w", [np.sign(TRAINED), np.round(TRAINED * 8) / 16, [np.ones((32, 3, 3)), *TRAINED[1:]]])
def test_whole_numbers_are_summed_exactly(w):
    x = np.round(floats(*SHAPE) * 5)
    y = tg.compile(model_of(f"{CONV}  y = Identity(c)", w)).run({"x": x})["y"]
    np.testing.assert_array_equal(y[:, 0], convolve(x, np.float32(w))[:, 0])


def test_a_count_is_divided_after_it_is_summed():
    x = np.float32(np.arange(64) < 41).reshape(1, 64, 1, 1)
    body = "c = Conv(x, w)  share = Div(c, count)  y = Equal(share, one)"
    assert tg.compile(model_of(body, np.ones((1, 64, 1, 1)), x.shape)).run({"x": x})["y"].all()


@pytest.mark.parametrize(
    "kernel", [(3, 3), *(pytest.param(k, marks=pytest.mark.slow) for k in [(5, 5), (1, 7), (3, 1)])]
)
def test_winograds_error_is_bounded_by_each_outputs_own_window(kernel):
    shape, w = (2, 67, 22, 23), floats(64, 67, *kernel)
    source = model_of(f"y = Conv<pads = {[taps // 2 for taps in kernel * 2]}>(x, w)", w, shape)
    assert count_winograd(source, shape) == 1
    model = tg.compile(source)
    for place in [np.s_[0, 66, 21, 22], np.s_[1, :, 5, 6], np.s_[:, :, 3:14, 5:18]]:
        for value in (0, 1e-9, 100, 1e4, -1e6, 1e30):
            x = floats(*shape)
            x[place] = value
            largest = np.abs(windows(x, kernel)).max((1, 4, 5))[:, None]
            bound = 1e-4 * largest * np.abs(w).sum((1, 2, 3))[:, None, None]
            assert (np.abs(model.run({"x": x})["y"] - convolve(x, w)) <= bound).all()


def test_a_hole_needs_no_second_compilation():
    x = floats(*SHAPE)
    x[..., 3:14, 5:18] = 0
    model = tg.compile(model_of(f"{CONV}  y = Identity(c)"))
    assert any("winograd" in entry.kernel for entry in model.profile({"x": x}, runs=1))
    np.testing.assert_array_equal(model.run({"x": x})["y"] == 0, convolve(x, TRAINED) == 0)


NORMS = {
    "layer": "y = LayerNormalization<axis = 2>(x, one)",
    "across the lanes": "t = Transpose(x)  n = LayerNormalization<axis = 2>(t, one)  y = Transpose(n)",
    "instance": "y = InstanceNormalization(x, w, w)",
    "spelled": "m = ReduceMean(x)  y = Sub(x, m)",
}


@pytest.mark.parametrize("norm", NORMS)
def test_a_constant_row_is_normalised_to_zero(norm):
    shape, bias = (37, 2, 1000), float(norm == "instance")
    model = tg.compile(model_of(NORMS[norm], np.ones(2), shape))
    for value in (0.1, 10000.1, -3.3e12, np.finfo(np.float32).min):
        np.testing.assert_array_equal(model.run({"x": np.full(shape, value, np.float32)})["y"], bias)


def test_a_norm_keeps_a_small_spread_around_a_large_mean():
    x = floats(3, 2, 1000) / 100 + 10000
    y = tg.compile(model_of(NORMS["layer"], shape=x.shape)).run({"x": x})["y"]
    wide = np.float64(x)
    expected = (wide - wide.mean(2, keepdims=True)) / np.sqrt(wide.var(2, keepdims=True) + 1e-5)
    np.testing.assert_allclose(y, expected, atol=1e-5)
