"""ONNX's node tests, on native code and on the GPU."""

import functools
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from support.gpu import GPU, needs_triton
from support.ml_models import assert_alike
from support.onnx_models import run_native

import tensorglass as tg

SHARES = 32
"""Listing the cases is slow, so collection names shares of them, for pytest-xdist to hand out."""
OUT_OF_SCOPE = re.compile("training|bernoulli|random|image_decoder|adagrad|adam|momentum")
REFUSED = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": "references disagree",
    "test_loop16_seq_none": "different ranks",
}
# The cases' own tolerance is finer than one step of these types.
LEAST_RELATIVE_TOLERANCE = {"float16": 2**-9, "bfloat16": 2**-6}


def in_scope(case):
    return not OUT_OF_SCOPE.search(case.name)


@functools.cache
def cases_in_scope():
    with warnings.catch_warnings(action="ignore"):
        return sorted(filter(in_scope, load_model_tests(kind="node")), key=lambda case: case.name)


def array(x):
    if x is None or isinstance(x, list):
        return x and [*map(array, x)]
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def check(case, run):
    """`run` takes a model and its feeds."""
    inputs, outputs = case.data_sets[0]
    feeds = {value.name: array(x) for value, x in zip(case.model.graph.input, inputs, strict=False)}
    if case.name in REFUSED:
        with pytest.raises(tg.UnsupportedError, match=REFUSED[case.name]):
            run(case.model, feeds)
        return
    for got, want in zip(run(case.model, feeds), map(array, outputs), strict=True):
        if not isinstance(want, np.ndarray) or want.dtype == object:
            assert_alike(got, want)
            continue
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind in "iub":
            np.testing.assert_array_equal(got, want)
            continue
        relative = max(case.rtol, LEAST_RELATIVE_TOLERANCE.get(want.dtype.name, 0))
        got, want = got.astype(np.float64), want.astype(np.float64)
        largest = np.abs(want[np.isfinite(want)]).max(initial=0)
        np.testing.assert_allclose(got, want, relative, max(case.atol, 1e-5, 1e-6 * largest))


@pytest.mark.slow
@pytest.mark.parametrize("share", range(SHARES))
@pytest.mark.parametrize("device", ["cpu", pytest.param(GPU, marks=needs_triton, id="gpu")])
def test_node_tests(share, device):
    cases, failures = cases_in_scope()[share::SHARES], []
    assert cases
    for case in cases:
        try:
            check(case, functools.partial(run_native, device=device))
        except Exception as error:
            error.add_note(case.name)
            failures.append(error)
    if failures:
        raise ExceptionGroup("node tests failed", failures)
