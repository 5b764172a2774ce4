"""Each metric and its interval, against figures that are worked out by hand or come from tables."""

import functools
import math

import numpy as np
import pytest
from support.onnx_graphs import parse

import tensorglass as tg
from tensorglass.progress import silent
from tensorglass.quantize import intervals
from tensorglass.quantize.measures import FloatModel
from tensorglass.quantize.results import doubts
from tensorglass.quantize.scoring import Judge, metric_for
from tensorglass.samples.datasets import open_samples


@functools.cache
def echo():
    return tg.compile(parse("m (float[1, n, 2] x, int64[1, n] input_ids) => (y) { y = Identity(x) }"), threads=1)


def judged(metric, rows, change, **more):
    feeds = [{"x": np.float32([x]), "input_ids": np.zeros((1, len(x)), np.int64), **more} for x in rows]
    samples = open_samples(feeds, echo().inputs, labels=bool(more))
    return Judge(metric_for(metric, FloatModel(echo(), [[]])), samples, silent)(lambda given: [change(given["x"])])


def test_intervals():
    assert [intervals.student(n) for n in (2, 5, 11, 1000)] == pytest.approx([12.706, 2.776, 2.228, 1.962], rel=0.02)
    assert intervals.share(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)  # Newcombe's example
    assert intervals.ratio(np.array([1.0, 2, 3]), np.ones(3)) == pytest.approx((2, 4.303 / math.sqrt(3)), rel=1e-3)


def test_full_agreement_on_16_samples_shows_little():
    score, cautious, _ = judged("agreement", [[[9, 0]]] * 16, lambda x: x + 0.01)
    assert (score.value, score.samples, score.interval) == (1, 16, pytest.approx((0, 0.1936), abs=1e-4))
    assert cautious < 1e-6
    assert "16 samples are too few" in doubts(score, 0.02)[0]


def test_near_misses_count_towards_caution():
    score, cautious, _ = judged("agreement", [[[1, 0]]] * 16, lambda x: x + np.float32([0, 0.9]))
    assert score.drop == 0 and cautious > 0.1


@pytest.mark.parametrize(
    ("metric", "value", "baseline", "drop"),
    [
        ("error", math.sqrt(2 / 10), None, math.sqrt(2 / 10)),
        ("agreement", 0.5, 1, 0.5),
        ("cosine", (3 / math.sqrt(13) + 1) / 2, 1, (1 - 3 / math.sqrt(13)) / 2),
        (lambda outputs, reference, feeds: -outputs["y"][0, 0, 1], -1.5, -1, 0.5),
    ],
)
def test_values(metric, value, baseline, drop):
    rows = [[[1, 0]], [[0, 2]]] if callable(metric) else [[[1, 0]], [[0, 3]]]
    change = {"error": lambda x: x + np.float32([0, 1]), "agreement": lambda x: x + np.float32([0, 2])}.get(metric)
    if metric == "cosine":
        change = lambda x: x + np.float32([0, 2 / 3])  # noqa: E731
    score, *_ = judged(metric, rows, change or (lambda x: x + 0.5))
    assert score[1:4] == pytest.approx((value, baseline, drop))
    assert score.interval[0] <= drop <= score.interval[1]


def test_top1_counts_gains_too():
    score, *_ = judged("top-1", [[[1, 0]], [[1, 0]], [[1, 0]], [[0, 5]]], lambda x: x[..., ::-1], label=0)
    assert score[1:4] == (0.25, 0.75, 0.5)


def test_perplexity():
    score, *_ = judged("perplexity", [[[0, 0]] * 3] * 2, lambda x: x + np.float32([0, math.log(2)]))
    assert score[1:4] == pytest.approx((3, 2, 0.5))
    assert "large" in doubts(score, None)[0]


@pytest.mark.parametrize("metric", ["error", "agreement", "cosine", "perplexity"])
def test_nan_meets_no_budget(metric):
    assert judged(metric, [[[1, 0]] * 2] * 3, lambda x: x * np.nan)[1] == math.inf
