"""Faults that random graphs found, each with its right value. A seed would not do: recipes change what it draws."""

import numpy as np
import onnx.parser
import pytest
from support.onnx_graphs import parse

import tensorglass as tg


def run(text, **feeds):
    (result,) = tg.compile(parse(text)).run({name: np.asarray(x, np.float32) for name, x in feeds.items()}).values()
    return result


def test_attention_weights_of_zero_still_meet_infinite_values():
    text = """g (float[3,1] q, float[1,2] k, float[2,2] v) => (float[3,2] y) <float zero = {0}> {
        scores = MatMul(q, k)  p = Softmax(scores)  bad = IsNaN(p)  weights = Where(bad, zero, p)
        y = MatMul(weights, v)
    }"""
    y = run(text, q=[[np.nan], [-np.inf], [0]], k=[[1, 1]], v=[[1, np.inf], [3, 4]])
    np.testing.assert_array_equal(y, [[0, np.nan], [0, np.nan], [2, np.inf]])


def test_a_check_that_runs_early_leaves_later_sizes_alone():
    text = """g (float[n,m] x) => (float[?,?] y) <int64[4] pads = {3, 0, 0, -1}, int64[1] one = {1}> {
        sums = ReduceSum<keepdims = 0>(x, one)  keep = Cast<to = 9>(sums)  rows = Compress<axis = 0>(x, keep)
        y = Pad(rows, pads)
    }"""
    np.testing.assert_array_equal(run(text, x=[[1, 2], [0, 0], [3, 4]]), [[0], [0], [0], [1], [3]])


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ("strides = [2]", [np.inf, np.inf, np.inf, 2, 3]),
        ("strides = [4]", [np.inf, np.inf, np.inf, 0, 1, 2, 3]),
        ("strides = [3], dilations = [2]", [np.inf, 0, np.inf, 1, np.inf, 2, 0, 3]),
    ],
)
def test_a_transposed_convolution_spreads_infinity_no_further_than_its_taps(attributes, expected):
    text = f"""g (float[1,1,2] x) => (float[?,?,?] y) <float[1,1,3] w = {{1, 2, 3}}> {{
        y = ConvTranspose<{attributes}>(x, w)
    }}"""
    np.testing.assert_array_equal(run(text, x=[[[np.inf, 1]]]), [[expected]])


def test_a_transposed_convolution_has_no_padding_for_an_infinite_weight_to_meet():
    text = "g (float[1,1,2] x, float[1,1,2] w) => (float[?,?,?] y) { y = ConvTranspose(x, w) }"
    np.testing.assert_array_equal(run(text, x=[[[1, 2]]], w=[[[np.inf, 3]]]), [[[np.inf, np.inf, 6]]])


def test_attention_adds_its_causal_mask_so_a_nan_in_a_masked_key_shows():
    text = """<ir_version: 10, opset_import: ["" : 23]> g (float[1,1,2,1] q, float[1,1,2,1] k) => (float[?,?,?,?] y) {
        y = Attention<is_causal = 1>(q, k, q)
    }"""
    feeds = {"q": np.ones((1, 1, 2, 1), np.float32), "k": np.float32([1, np.nan]).reshape(1, 1, 2, 1)}
    assert np.isnan(tg.compile(onnx.parser.parse_model(text)).run(feeds)["y"]).all()


@pytest.mark.parametrize("grown", ["Pad(a, pads)", "Concat<axis = 0>(a, x)"])
def test_a_scatter_in_place_spares_a_value_that_was_written_into_its_operand(grown):
    text = f"""g (float[2] x) => (float[?] y) <int64[2] pads = {{0, 2}}, int64[1,1] at = {{0}}, float[1] u = {{50}}> {{
        a = Neg(x)  whole = {grown}  changed = ScatterND(whole, at, u)  top = ReduceMax(changed)  y = Add(a, top)
    }}"""
    np.testing.assert_array_equal(run(text, x=[1, 2]), [49, 48])
