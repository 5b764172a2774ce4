"""Matmuls with a few vectors on one side, and convolutions that are mostly padding, against NumPy."""

import itertools

import numpy as np
import pytest
from support import native
from support.ir_graphs import tensor, trace

from tensorglass.ir import build as tb
from tensorglass.ir import ops


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def kernels_of(graph, target):
    return [launch.name for launch in native.build(graph, target).schedule.launches()]


@native.isas("sse4", slow=["cortex-a53"])
@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (1, 1045), (3, 37), (37, 1), (1045, 2)])
@pytest.mark.parametrize("flipped", [False, True])
def test_matvec(rows, columns, flipped, isa):
    a, b, bias = normal(2, rows, 67), normal(2, 67, columns), normal(columns)
    a[0, 0, 5], b[1, 66, 0] = np.inf, np.nan
    few = "a" if rows < columns else "b"
    stored = {"a": a, "b": b}
    other = "b" if few == "a" else "a"
    # One of the two ways lies along the sum, and the other along the result.
    stored[other] = np.ascontiguousarray(stored[other].swapaxes(1, 2)) if flipped else stored[other]
    stored["b"] = np.ascontiguousarray(b.swapaxes(1, 2)) if few == "b" else stored["b"]

    def function(x, y):
        x = tb.swap_last_axes(x) if flipped and other == "a" else x
        y = tb.swap_last_axes(y) if flipped or few == "b" else y
        return tb.matmul(x, y) + tb.constant(bias)

    def graph():
        return trace(function, *(tensor(*("n" if size == 67 else size for size in x.shape)) for x in stored.values()))

    (got,) = native.compile_graph(graph(), native.target_for(isa, threads=2))(*stored.values())
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(got, a.astype(np.float64) @ b + bias, atol=2e-5)
    assert kernels_of(graph(), native.target_for(isa)) == ["matvec"]


def test_a_long_dot_product_is_accurate_and_needs_no_memory():
    x = np.random.default_rng(0).random((1, 3_000_001), np.float32)
    graph = trace(lambda x: tb.matmul(x, tb.swap_last_axes(x)), tensor(*x.shape))
    (got,) = native.compile_graph(graph, native.target_for())(x)
    np.testing.assert_allclose(got, (x.astype(np.float64) ** 2).sum(), rtol=1e-6)
    assert kernels_of(graph, native.target_for()) == ["matvec"]


def correlated(x, w, stride, dilation, before, after):
    padded = np.pad(x, [(0, 0), (0, 0), (before, after)]).astype(np.float64)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (w.shape[2] - 1) * dilation + 1, 2)
    return np.einsum("ncok,fck->nfo", windows[:, :, ::stride, ::dilation], w)


@pytest.mark.parametrize(("dilation", "taps_left"), [(4, 3), (5, 1), (36, 1)])
def test_taps_that_read_only_padding_are_dropped(dilation, taps_left):
    window = ops.Window((1,), (dilation,), (dilation,), (dilation,))
    graph = trace(lambda x: tb.conv(x, tb.constant(normal(3, 2, 3)), window), tensor(1, 2, 5))
    assert f"conv {taps_left}" in kernels_of(graph, native.target_for())


def test_convolutions_that_are_mostly_padding():
    x, w = normal(1, 2, 3), normal(2, 2, 4)
    infinite = np.where(np.arange(4) == 0, np.float32(np.inf), w)
    settings = [s for s in itertools.product((1, 2), (1, 4), (0, 5, 12), (1, 8, 13)) if 3 + s[2] + s[3] > 3 * s[1]]
    cases = [*((w, s) for s in settings), (infinite, (1, 4, 12, 1))]

    def function(x):
        return [tb.conv(x, tb.constant(weights), ops.Window(*((n,) for n in s))) for weights, s in cases]

    results = native.compile_graph(trace(function, tensor(*x.shape)), native.target_for())(x)
    for got, (weights, s) in zip(results, cases, strict=True):
        with np.errstate(invalid="ignore"):
            np.testing.assert_allclose(got, correlated(x, weights, *s), atol=1e-5, err_msg=str(s))


@pytest.mark.parametrize(("rows", "depth", "columns"), [(4, 4, 1), (3, 3, 3), (8, 70, 8), (5, 9, 2100)])
def test_many_small_matmuls(rows, depth, columns):
    a, b = normal(50, rows, depth), normal(50, depth, columns)
    (got,) = native.compile_graph(trace(tb.matmul, tensor(*a.shape), tensor(*b.shape)), native.target_for())(a, b)
    np.testing.assert_allclose(got, a.astype(np.float64) @ b, atol=2e-5)
    assert kernels_of(trace(tb.matmul, tensor(*a.shape), tensor(*b.shape)), native.target_for()) == ["matvec"]
