"""Shapes that are long enough for the vector paths, against NumPy."""

import numpy as np
import pytest
from support import native
from support.ir_graphs import tensor, trace

import tensorglass as tg
from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.dtypes import DType
from tensorglass.ir.types import TensorType


def run(function, *arrays, isa=native.HOST, symbolic=False):
    def type_of(x):
        return TensorType(DType.of(x.dtype), tuple(dims.symbol(f"n{n}") if symbolic else n for n in x.shape))

    return native.compile_graph(trace(function, *map(type_of, arrays)), native.target_for(isa))(*arrays)


def numbers(dtype, shape):
    """Few distinct ones, so that there are ties, with the extremes among them."""
    if np.dtype(dtype).kind == "f":
        choices = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, *np.linspace(-9, 9, 300)], dtype)
    else:
        info = np.iinfo(dtype)
        choices = np.array([info.min, info.min + 1, info.max, info.max - 1, *range(100)], dtype)
    return np.random.default_rng(shape).choice(choices, shape)


def best_first(x, axis, largest):
    key = (-x if x.dtype.kind == "f" else ~x) if largest else x
    return np.lexsort((key, key == key), axis)


@pytest.mark.parametrize("dtype", ["float32", "float64", "uint32", "int64", "uint8"])
@pytest.mark.parametrize(("symbolic", "largest"), [(False, True), (True, False)])
def test_top_indices(dtype, symbolic, largest):
    x = numbers(dtype, (5, 37, 1061))
    x[0, 0] = x[1, :, 1] = np.sort(x, None)[0 if largest else -1]
    choices = [(1, 1), (2, 1), (1, 4), (2, 40)]
    results = run(lambda x: [tb.top_indices(x, *choice, largest) for choice in choices], x, symbolic=symbolic)
    for (axis, count), got in zip(choices, results, strict=True):
        np.testing.assert_array_equal(got, best_first(x, axis, largest).take(range(count), axis))


@native.isas("sse4", slow=["cortex-a53"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8", "bool"])
@pytest.mark.parametrize("symbolic", [False, True])
def test_transposes(dtype, symbolic, isa):
    x = numbers("uint8", (70, 3, 133)).astype(dtype)
    y = numbers("uint8", (133, 3, 70)).astype(dtype)[::-1].copy()

    def function(x, y):
        return tb.transpose(x, [2, 1, 0]), tb.apply("equal", y, tb.transpose(x, [2, 1, 0]))

    copied, compared = run(function, x, y, isa=isa, symbolic=symbolic)
    np.testing.assert_array_equal(copied, x.T)
    np.testing.assert_array_equal(compared, y == x.T)


def test_a_gather_of_columns_from_many_rows():
    x, indices = np.arange(19 * 7, dtype=np.float32).reshape(19, 7), np.array([6, -7, 2, 2, -1])
    graph = trace(lambda x, i: tb.gather(x, i, 1), tensor(19, 7), tensor("n", dtype=DType.I64))
    run = native.compile_graph(graph, native.target_for(threads=2))
    np.testing.assert_array_equal(run(x, indices)[0], x[:, indices])
    with pytest.raises(tg.Error, match="7"):
        run(x, np.array([0, 7]))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_cumulative_sum_across_wide_rows(axis):
    x = np.random.default_rng(0).integers(-9, 9, (3, 5, 601)).astype(np.float32)
    graph = trace(lambda x: tb.emit(ops.Cumulative("add", axis), x), tensor(3, 5, "n"))
    np.testing.assert_array_equal(native.compile_graph(graph, native.target_for())(x)[0], x.cumsum(axis))
