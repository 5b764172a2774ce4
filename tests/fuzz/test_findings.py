"""Faults that random graphs found, each with its right value. A seed would not do: recipes change what it draws."""

import numpy as np
from support.onnx_graphs import parse

import tensorglass as tg


def run(text, **feeds):
    (result,) = tg.compile(parse(text)).run({name: np.float32(x) for name, x in feeds.items()}).values()
    return result


def test_attention_weights_of_zero_still_meet_infinite_values():
    text = """g (float[3,1] q, float[1,2] k, float[2,2] v) => (float[3,2] y) <float zero = {0}> {
        scores = MatMul(q, k)  p = Softmax(scores)  bad = IsNaN(p)  weights = Where(bad, zero, p)
        y = MatMul(weights, v)
    }"""
    y = run(text, q=[[np.nan], [-np.inf], [0]], k=[[1, 1]], v=[[1, np.inf], [3, 4]])
    np.testing.assert_array_equal(y, [[0, np.nan], [0, np.nan], [2, np.inf]])
