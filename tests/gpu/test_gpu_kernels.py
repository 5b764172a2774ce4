"""Each kernel against the interpreter, on odd and empty sizes, with every buffer in an allocation of its own."""

import numpy as np
import pytest
from fuzz.excuses import exceeded, usual_limits
from fuzz.judge import judge
from support import gpu, guard_cases, kernel_cases, native
from support.ir_graphs import finish
from support.random_graphs import generate

from tensorglass.ir import build as tb
from tensorglass.ir import ops
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Graph
from tensorglass.ir.types import TensorType

pytestmark = gpu.needs_triton
slow = pytest.mark.slow

WIDE = (kernel_cases.conv_chain, kernel_cases.wide_conv, guard_cases.integer_conv, guard_cases.integer_wide_conv)
CASES = [case for case in guard_cases.CASES if case not in WIDE]


def check(case, seed):
    """Only exact math adds the rows of a scatter in order."""
    is_exact = case in kernel_cases.EXACT
    gpu.check(case, seed, 0 if is_exact else 2e-5, "exact" if is_exact or seed % 5 == 4 else "default")


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=slow) for seed in range(1, 5))])
@pytest.mark.parametrize("case", CASES)
def test_equals_the_interpreter(case, seed):
    check(case, seed)


@slow
@pytest.mark.parametrize("case", WIDE)
def test_wide_convolutions(case):
    check(case, 0)


@pytest.mark.parametrize(
    "seeds", [range(8), *(pytest.param(range(n, n + 24), marks=slow) for n in range(8, 150, 24))], ids=str
)
def test_random_graphs(seeds):
    verdicts = [verdict for seed in seeds for verdict in judge(generate(seed), gpu.GPU)]
    assert exceeded(verdicts, usual_limits(len(verdicts))) == []


def graph_of(function, *arrays):
    graph = Graph()
    with tb.Builder(graph):
        finish(graph, function(*(graph.add_input(TensorType(DType.of(x.dtype), x.shape)) for x in arrays)))
    return graph


def run(function, *arrays, math="default"):
    return gpu.compile_guarded(graph_of(function, *arrays), math)(*arrays)


def attend(q, k, v, mask):
    weights = tb.softmax(tb.matmul(q, k) + mask, -1)
    return tb.matmul(tb.where(tb.isnan(weights), 0, weights), v)


def test_a_loop_over_nothing_loads_nothing():
    q, k, v, mask = (np.ones(shape, np.float16) for shape in ((5, 20), (20, 0), (0, 8), (5, 0)))
    np.testing.assert_array_equal(run(attend, q, k, v, mask)[0], np.zeros((5, 8)))
    x, rows = np.ones((4, 3), np.int32), np.zeros(0, np.int64)
    np.testing.assert_array_equal(run(lambda *xs: tb.scatter(*xs, "max"), x, rows, x[:0])[0], x)


@pytest.mark.parametrize("score", [-np.inf, np.inf, np.nan])
def test_weights_of_zero_still_spread_a_value_that_is_not_finite(score):
    q, k, v = np.ones((1, 4), np.float32), np.ones((4, 3), np.float32), np.float32([[1, 1], [1, np.inf], [1, 1]])
    np.testing.assert_array_equal(run(attend, q, k, v, np.full((1, 3), score, np.float32))[0], [[0, np.nan]])


def test_padding_is_zero_in_a_tile_of_one_element():
    window = ops.Window((1,), (1,), (1,), (1,))
    x, w = np.float32([[[2], [3]]]), np.ones((2, 1, 3), np.float32)
    np.testing.assert_array_equal(run(lambda x, w: tb.conv(x, w, window, 2), x, w)[0], x)


def test_a_scatter_adds_every_update_to_a_row_that_is_named_often():
    rows, updates = np.arange(3000) % 3, np.ones((3000, 5), np.float32)
    (total,) = run(lambda *xs: tb.scatter(*xs, "add"), np.zeros((4, 5), np.float32), rows, updates)
    np.testing.assert_array_equal(total, np.repeat([[1000], [1000], [1000], [0]], 5, axis=1))


@pytest.mark.parametrize(
    ("math", "least", "most"),
    [("default", 0, 1e-6), ("exact", 0, 1e-6), ("tf32", 1e-4, 2e-3), ("fp16", 1e-4, 1e-3), ("bf16", 1e-3, 8e-3)],
)
def test_math_rounds_as_much_as_it_says(math, least, most):
    a, b = (np.random.default_rng(seed).standard_normal((64, 64), np.float32) for seed in range(2))
    (got,), want = run(tb.matmul, a, b, math=math), a.astype(float) @ b
    assert least <= np.linalg.norm(got - want) / np.linalg.norm(want) <= most


@pytest.mark.parametrize("math", ["fp16", "bf16"])
def test_sums_are_float32_whatever_the_math(math):
    ones = np.ones((1, 5001), np.float32)
    assert run(lambda x: tb.matmul(x, tb.swap_last_axes(x)), ones, math=math)[0] == 5001


def test_an_infinity_stays_one_in_a_split_product():
    a, b = np.float32([[np.inf, 1], [1, 1]]), np.float32([[1.0001, -1], [1, 1]])
    native.assert_close(run(tb.matmul, a, b)[0], np.float32([[np.inf, -np.inf], [2.0001, 0]]), 1e-6)
