"""Winograd's inner product must round about as a plain sum does, whatever the operands are like."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import native
from support.assembly import x86_inner_loop
from support.ir_graphs import finish

from tensorglass.backends.cpu.isa import INSTRUCTION_SETS, CpuTarget
from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Graph
from tensorglass.ir.types import TensorType

ROWS = dims.symbol("rows")


def target(threads=1, **options):
    host = native.target_for(threads=threads)
    return host._replace(isa=host.isa._replace(adds_beside_multiplying=True), **options)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def graph_of(shape, build, dtype=DType.F32):
    with tb.Builder(graph := Graph()):
        return finish(graph, build(graph.add_input(TensorType(dtype, shape))))


def times(w, rows=ROWS, then=lambda y: y):
    return graph_of((rows, len(w)), lambda x: then(tb.matmul(x, tb.constant(w))), DType.of(w.dtype))


def is_paired(graph, **options):
    return any(step.name.startswith("paired") for step in native.schedule(graph, target(**options)).launches())


def run(w, x, threads=1):
    assert is_paired(times(w))
    return native.compile_graph(times(w), target(threads))(x)[0]


def assert_rounds_well(y, x, w):
    """Each result is within 2**-17 of the root sum of its terms' squares. A plain sum needs about a third of that."""
    x, w = np.float64(x), np.float64(w)
    assert (np.abs(y - x @ w) <= 2**-17 * np.sqrt(x**2 @ w**2)).all()


def spread(count, decades):
    return np.float32(10 ** np.random.default_rng(count).uniform(-decades, decades, count))


@pytest.mark.parametrize(("depth", "columns", "threads"), [(48, 128, 1), (49, 129, 2), (50, 175, 5), (301, 160, 2)])
def test_any_number_of_rows(depth, columns, threads):
    w = normal(depth, columns)
    compiled = native.compile_graph(times(w), target(threads))
    for rows in (0, 1, 3, 4, 7, 8, 21, 70):
        assert_rounds_well(*compiled(x := normal(rows, depth)), x, w)


def test_rows_columns_and_features_of_any_size():
    features = spread(300, 8)
    w, x = normal(300, 130) * spread(130, 1) / features[:, None], normal(40, 300) * spread(40, 12)[:, None] * features
    assert_rounds_well(run(w, x), x, w)


def test_operands_of_one_sign_do_not_cancel():
    w, x = normal(768, 128), np.abs(normal(16, 768)) + 5
    assert_rounds_well(run(w, x), x, w)


@pytest.mark.parametrize("outliers", [[7], [6, 7], [0, 100, 200]])
def test_an_outlier_adds_no_error_where_its_weight_is_zero(outliers):
    w, x = normal(768, 160), normal(24, 768)
    w[outliers, 5], x[9, outliers] = 0, 1e9
    assert_rounds_well(run(w, x), x, w)


def test_a_column_that_ignores_the_large_features():
    w, x = normal(96, 256), normal(16, 96)
    w[:40, 200], x[:, :40] = 0, 1e6 * x[:, :40]
    assert_rounds_well(run(w, x), x, w)


def test_a_pair_of_large_weights():
    w, x = normal(768, 256), normal(16, 768)
    w[3:5, 70], x[:, 3:5] = 90, 0
    assert_rounds_well(run(w, x), x, w)


@pytest.mark.parametrize("size", [1e-33, 1e-20, 1e20, 1e36])
def test_rows_whose_squares_are_out_of_range(size):
    w, x = normal(64, 128), normal(16, 64)
    x[3] *= size
    assert_rounds_well(run(w, x), x, w)


def test_zeros_stay_exact_and_nans_stay_in_their_rows():
    w, x = normal(64, 128), normal(40, 64)
    w[:, 17] = w[30] = x[2] = 0
    x[9, 4], x[18, 5], x[27, 30], x[35, 6:8] = np.nan, -np.inf, np.inf, np.inf
    y = run(w, x)
    with np.errstate(invalid="ignore"):
        want = (np.float64(x)[:, :, None] * w).sum(1)
    ordinary = np.isfinite(x).all(1)
    np.testing.assert_array_equal(y[~ordinary], want[~ordinary])
    assert_rounds_well(y[ordinary], x[ordinary], w)
    assert not np.signbit(y[2]).any() and not np.signbit(y[ordinary, 17]).any()


@pytest.mark.parametrize("dtype", [DType.F16, DType.BF16])
def test_weights_that_are_stored_in_16_bits(dtype):
    w = np.float32((normal(96, 200) * 0.02).astype(dtype.numpy))
    assert sum(data.itemsize == 2 for data in native.schedule(times(w), target()).constants().values()) == 1
    for rows in (3, 64):
        assert_rounds_well(run(w, x := normal(rows, 96)), x, w)


@pytest.mark.parametrize(("kernel", "stride"), [(1, 1), (1, 2), (3, 2)])
def test_convolutions(kernel, stride):
    w, x = normal(136, 50, kernel, kernel), normal(2, 50, 9, 11)
    window = ops.Window.dense(2)._replace(strides=(stride, stride))

    def build():
        return graph_of(x.shape, lambda image: tb.emit(ops.Conv(window, 1), image, tb.constant(w)))

    assert is_paired(build())
    (y,) = native.compile_graph(build(), target(2))(x)
    rows = sliding_window_view(x, (kernel, kernel), (2, 3))[:, :, ::stride, ::stride].transpose(0, 2, 3, 1, 4, 5)
    assert_rounds_well(y.transpose(0, 2, 3, 1).reshape(-1, 136), rows.reshape(-1, w[0].size), w.reshape(136, -1).T)


def test_where_sums_stay_plain():
    w = normal(64, 128)
    assert not is_paired(times(w), exact=True)
    assert not is_paired(times(w, rows=4))
    assert is_paired(times(w, rows=4), shares_weights=True)
    assert not is_paired(times(np.round(w * 100)))
    assert not is_paired(times(np.triu(w, -20) * np.tri(64, 128, 20, np.float32)))
    assert not is_paired(times(np.where(w > 3, np.inf, w)))
    assert not is_paired(times(w, then=lambda y: tb.apply("sign", y)))


def test_a_tied_embedding_is_still_stored_once():
    table = normal(160, 64)

    def build(ids):
        return tb.matmul(tb.gather(tb.constant(table), ids, 0), tb.constant(table.T))

    built = native.build(graph_of((ROWS,), build, DType.I64), target())
    assert built.weights.nbytes < 1.5 * table.nbytes


def test_the_inner_loop_has_two_additions_for_each_pair_and_no_moves():
    zen = CpuTarget(INSTRUCTION_SETS["znver5"], 48 << 10, 1 << 20, threads=1)
    _, matmul = native.schedule(times(normal(96, 128), rows=16), zen).launches()
    loop = x86_inner_loop(matmul.source, zen.isa, "vaddps")
    assert [loop.count(name) for name in ("vaddps", "vfmadd231ps", "vmovaps")] == [32, 32, 0], loop
