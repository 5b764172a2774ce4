import tracemalloc

import numpy as np
import pytest
from onnx import helper
from support.onnx_models import make_model, read

from tensorglass.compare.layers import LayerComparison
from tensorglass.compare.metrics import Deviation
from tensorglass.compare.traces import InterpretedTrace, NativeTrace
from tensorglass.engine import compiler
from tensorglass.engine.devices import open_device
from tensorglass.progress import silent

RANDOM = np.random.default_rng(0)
FEEDS = {"h0": RANDOM.standard_normal((1, 8, 9, 7), np.float32)}
WEIGHTS = [RANDOM.standard_normal((8, 8, 1, 1), np.float32) / 2 for _ in range(4)]


def chain(weights, scales=None, feeds=FEEDS):
    nodes, constants = [], {"zero": np.uint8(0)}
    for i, w in enumerate(weights):
        constants[f"w{i}"] = w
        nodes += [
            helper.make_node("Conv", [f"h{i}", f"w{i}"], [f"c{i}"], name=f"conv{i}"),
            helper.make_node("Relu", [f"c{i}"], [f"r{i}" if scales else f"h{i + 1}"], name=f"relu{i}"),
        ]
        if scales:
            constants[f"s{i}"] = np.float32(scales[i])
            nodes += [
                helper.make_node("QuantizeLinear", [f"r{i}", f"s{i}", "zero"], [f"q{i}"]),
                helper.make_node("DequantizeLinear", [f"q{i}", f"s{i}", "zero"], [f"h{i + 1}"]),
            ]
    return read(make_model(nodes, feeds, [f"h{len(weights)}"], constants), feeds)


def compared(reference, subject, feeds=FEEDS):
    comparison = LayerComparison(reference, subject)
    comparison.include(feeds)
    return comparison.errors


def native(graph):
    return NativeTrace(graph, open_device(threads=1))


@pytest.mark.parametrize("reference", [InterpretedTrace, native])
def test_only_the_changed_layer_adds_error(reference):
    doubled = [w * (2 if i == 1 else 1) for i, w in enumerate(WEIGHTS)]
    errors = compared(reference(chain(WEIGHTS)), native(chain(doubled)))
    assert [[layer.name for layer in error.layers] for error in errors] == [[f"conv{i}", f"relu{i}"] for i in range(4)]
    assert [error.added.relative_l2 for error in errors] == pytest.approx([0, 1, 0, 0], abs=1e-5)
    assert [error.accumulated.relative_l2 for error in errors] == pytest.approx([0, 1, 1, 1], abs=1e-5)


@pytest.mark.parametrize("scales", [None, [0.1] * 4])
def test_codes_are_compared_as_the_numbers_that_they_stand_for(scales):
    errors = compared(native(chain(WEIGHTS, scales)), native(chain(WEIGHTS, [0.1, 0.1, 0.002, 0.1])))
    assert [error.added.relative_l2 > 0.2 for error in errors] == [False, False, True, False]


def test_looking_changes_no_kernel():
    plain = compiler.schedule(chain(WEIGHTS), compiler.backend_for(open_device(threads=1).platform), silent).schedule
    assert [k.source for k in native(chain(WEIGHTS)).compiled.plan.launches()] == [k.source for k in plain.launches()]


def test_only_live_tensors_are_kept():
    feeds = {"h0": RANDOM.standard_normal((1, 8, 128, 128), np.float32)}
    graph = chain(WEIGHTS * 15, feeds=feeds)
    traces = InterpretedTrace(graph), native(graph)
    tracemalloc.start()
    assert len(compared(*traces, feeds)) == 60
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20 * feeds["h0"].nbytes


def test_metrics_over_several_samples_agree_with_numpy():
    want = RANDOM.standard_normal((3, 200, 300))
    got, deviation = want + 0.1 * RANDOM.standard_normal(want.shape), Deviation()
    for a, b in zip(got, want, strict=True):
        deviation.include(a.T.copy(), b.T)
    mse, norm = np.mean((got - want) ** 2), np.linalg.norm
    assert (deviation.mse, deviation.max_absolute) == pytest.approx((mse, np.abs(got - want).max()))
    assert deviation.psnr == pytest.approx(10 * np.log10(np.abs(want).max() ** 2 / mse))
    assert deviation.relative_l2 == pytest.approx(norm(got - want) / norm(want))
    assert deviation.cosine == pytest.approx(np.vdot(got, want) / norm(got) / norm(want))


@pytest.mark.parametrize(("got", "error"), [([np.nan, 3], 0.5), ([1, 2], np.inf), ([np.nan], np.inf)])
def test_a_nan_is_an_error_unless_both_have_it(got, error):
    deviation = Deviation()
    deviation.include(np.array(got), np.array([np.nan, 2]))
    assert deviation.relative_l2 == error
