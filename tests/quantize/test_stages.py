"""Calibration against NumPy, and the simulation against the graphs that it stands for."""

import tracemalloc

import numpy as np
import pytest
from support.float_models import cnn, encoder, fragile, pictures, rows, texts
from support.onnx_models import read

import tensorglass as tg
from tensorglass.engine.devices import open_device
from tensorglass.engine.graphs import CompiledGraph
from tensorglass.ir.copying import GraphCopy
from tensorglass.ir.dtypes import DType
from tensorglass.ir.printer import format_graph
from tensorglass.passes import pipeline
from tensorglass.passes.driver import Driver
from tensorglass.quantize.annotate import annotate
from tensorglass.quantize.calibrate import calibrate
from tensorglass.quantize.convert import convert
from tensorglass.quantize.ranges import Distribution
from tensorglass.quantize.schemes import SCHEMES
from tensorglass.quantize.simulation import Simulation
from tensorglass.samples.datasets import Sample, open_samples


def silent(*_):
    pass


def stages(model, samples, method="min-max", scheme="int8", target="cpu", progress=silent):
    graph = read(model, samples[0])
    Driver().run(graph, pipeline.SIMPLIFY)
    annotation = annotate(graph, SCHEMES[scheme], target)
    subset = [Sample("sample", feeds, None) for feeds in samples]
    return annotation, calibrate(annotation, subset, method, True, open_device(threads=1), progress)


def ends(encoding):
    return -encoding.zero * encoding.scale, (255 - encoding.zero) * encoding.scale


@pytest.mark.parametrize(("method", "share", "tolerance"), [("min-max", 0, 0.005), ("percentile", 1e-5, 0.02)])
def test_ranges_and_means_are_those_of_all_samples(method, share, tolerance):
    x = np.random.default_rng(0).laplace(1, 1, (8, 10_000, 16)).astype(np.float32)
    annotation, calibration = stages(fragile(), [{"x": part} for part in x], method)
    first = annotation.layers[0]
    expected = np.quantile(x, [share, 1 - share])
    np.testing.assert_allclose(ends(calibration.encodings[first.input]), expected, rtol=tolerance)
    np.testing.assert_allclose(calibration.input_means[first], x.mean((0, 1), dtype=float), rtol=1e-4)


def test_least_error_is_as_good_as_a_search_on_the_values_themselves():
    x = np.maximum(np.random.default_rng(0).laplace(size=200_000), 0).astype(np.float32)
    distribution = Distribution()
    distribution.include_array(np.append(x, np.float32([np.nan, np.inf])))

    def error(scale):
        return np.square(np.clip(np.rint(x / scale), 0, 255) * scale - x).sum()

    best = min(map(error, np.linspace(0.3, 1, 50) * x.max() / 255))
    assert error(distribution.encoding("least-error", DType.U8).scale) < 1.03 * best


def test_memory_does_not_grow_with_the_samples():
    in_use = []

    def watch(phase, done, total):
        if phase == "calibrating":
            tracemalloc.start()
            in_use.append(tracemalloc.get_traced_memory()[0])

    try:
        stages(cnn(), pictures(1) * 200, "percentile", progress=watch)
    finally:
        tracemalloc.stop()
    assert in_use[-1] < in_use[10] + 50_000


@pytest.mark.parametrize(
    ("build", "draw", "scheme", "target"),
    [(cnn, pictures, "int8", "cpu"), (encoder, texts, "int8", "qnn"), (encoder, texts, "dynamic", "cpu")],
)
def test_the_simulation_computes_what_the_converted_graph_does(build, draw, scheme, target):
    samples = draw(4)
    annotation, calibration = stages(build(), samples, scheme=scheme, target=target)
    simulation = Simulation(annotation, calibration, open_device(threads=1), silent)
    for layers in (annotation.layers[1:], annotation.layers[:1]):
        (expected,) = CompiledGraph(convert(annotation, calibration, layers), open_device(threads=1)).run(samples[0])
        np.testing.assert_allclose(simulation.with_quantized(layers)(samples[0])[0], expected, atol=1e-4)


def test_rewriting_a_copy_leaves_its_source_alone():
    graph = read(cnn(), pictures(1)[0])
    text, copy = format_graph(graph), GraphCopy(graph).whole()
    assert format_graph(copy) == text
    Driver().run(copy, (*pipeline.SIMPLIFY, *pipeline.FUSE))
    assert format_graph(graph) == text != format_graph(copy)


@pytest.mark.parametrize("count", [2, 3, 4, 9])
def test_no_held_out_sample_is_calibrated_on(count):
    inputs = [tg.TensorSpec("x", DType.F32, None)]
    known, held_out = open_samples(rows(count), inputs).split()
    assert known and held_out
    assert sorted(sample.name for sample in (*known, *held_out)) == [f"sample {n}" for n in range(count)]
