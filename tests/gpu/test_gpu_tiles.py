"""The kernels that only some sizes reach: split sums, single rows, split keys, integers, and tuning's candidates."""

import numpy as np
import pytest
from onnx import numpy_helper
from support import gpu, native
from support.ir_graphs import finish
from support.onnx_graphs import parse

import tensorglass as tg
from tensorglass.backends.gpu import lowering, tuning
from tensorglass.backends.gpu.backend import GpuBackend, Tuning
from tensorglass.engine import compiler
from tensorglass.engine.devices import open_device
from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Graph
from tensorglass.ir.types import TensorType

pytestmark = gpu.needs_triton
slow = pytest.mark.slow
PADDED = ops.Window((1, 1), (1, 1), (1, 1), (1, 1))


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def integers(dtype, *shape):
    low, high = map(int, dtype.finite_range)
    return np.random.default_rng(shape).integers(low, high + 1, shape).astype(dtype.numpy)


def graph_of(function, arrays, shapes=None):
    graph, shapes = Graph(), shapes or [x.shape for x in arrays]
    with tb.Builder(graph):
        types = [TensorType(DType.of(x.dtype), shape) for x, shape in zip(arrays, shapes, strict=True)]
        finish(graph, function(*map(graph.add_input, types)))
    return graph


def run(function, *arrays, kernels, shapes=None, math="default", decodes=False):
    """The result, if the program has kernels of these names."""
    plan = gpu.schedule(graph_of(function, arrays, shapes), open_device(gpu.GPU, math=math).platform, decodes=decodes)
    assert set(kernels) <= set(plan.kernels().values())
    return gpu.load_guarded(plan, math)(*arrays)[0]


@pytest.mark.parametrize("rows", [19, dims.symbol("n")])
def test_a_long_sum_with_few_tiles_is_split(rows):
    x, w, bias = normal(19, 4090), normal(4090, 21), normal(21)

    def layer(x):
        return tb.maximum(tb.matmul(x, tb.constant(w)) + tb.constant(bias), 0)

    got = run(layer, x, kernels=["add parts"], shapes=[(rows, 4090)])
    native.assert_close(got, np.float32(np.maximum(x.astype(float) @ w + bias, 0)), 2e-6)


@pytest.mark.parametrize(
    ("kind", "dtype", "shape", "axes", "symbolic"),
    [
        ("mean", np.float32, (2, 33001), [1], False),
        ("max", np.float16, (111, 2, 301), [0, 2], True),
        pytest.param("sum", np.int64, (40003, 3), [0], True, marks=slow),
        pytest.param("min", bool, (32768,), [0], False, marks=slow),
    ],
)
def test_a_few_long_rows_are_reduced_in_parts(kind, dtype, shape, axes, symbolic):
    x, shapes = (normal(*shape) * 9 + 1).astype(dtype), [(dims.symbol("n"), *shape[1:]) if symbolic else shape]
    other = np.ones_like(getattr(x, kind)(tuple(axes), keepdims=True))

    def layer(x):
        return tb.apply("and" if dtype is bool else "add", tb.reduce(kind, x, axes), tb.constant(other))

    plan = gpu.schedule(graph_of(layer, [x], shapes), open_device(gpu.GPU).platform)
    assert len(plan.launches()) == 2 + symbolic
    for given in (x, x[:2]) if symbolic else (x,):
        want = getattr(given, kind)(tuple(axes), keepdims=True)
        native.assert_close(gpu.load_guarded(plan, "default")(given)[0], want if dtype is bool else want + other, 1e-6)


@pytest.mark.parametrize(("depth", "columns"), [(1, 1), (70, 37), (20000, 3)])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_one_row(depth, columns, dtype):
    x, w = normal(1, depth), normal(depth, columns, dtype=dtype)
    got = run(lambda x: tb.matmul(x, tb.cast(tb.constant(w), DType.F32)), x, kernels=["matvec"] * (depth > 1))
    native.assert_close(got, np.float32(x.astype(float) @ w), 1e-5)


@pytest.mark.parametrize("rows", [1, 19])
@pytest.mark.parametrize(
    ("dtype", "count", "block", "zeros"),
    [
        (DType.U4, 9, 32, "one"),
        (DType.I4, 3, 64, "each"),
        (DType.U8, 5, 48, "each"),
        pytest.param(DType.I8, 1, 112, "one", marks=slow),
        pytest.param(DType.U4, 1000, 32, "each", marks=slow),
    ],
)
def test_packed_weights(rows, dtype, count, block, zeros):
    codes, scales = integers(dtype, count, block, 21), normal(count, 1, 21)
    zero = integers(dtype, *scales.shape) if zeros == "each" else np.array(3, dtype.numpy)

    def layer(x):
        weights = tb.apply("dequantize", *map(tb.constant, (codes, scales, zero)))
        return tb.matmul(x, tb.reshape(weights, (count * block, 21)))

    x, bits = normal(rows, count * block), dtype.bits
    got = run(layer, x, kernels=[f"{'matvec' if rows == 1 else 'tf32x3 matmul'} of {bits}-bit weights"])
    weights = (codes.astype(float) - zero.astype(float)) * scales
    native.assert_close(got, np.float32(x @ weights.reshape(-1, 21)), 1e-5)


def attend(q, k, v, mask):
    weights = tb.softmax(tb.matmul(q, k) * 0.25 + mask, -1)
    return tb.matmul(tb.where(tb.isnan(weights), 0, weights), v)


@pytest.mark.parametrize(("keys", "is_symbolic"), [(256, False), (601, True), (40, True)])
def test_few_queries_share_out_their_keys(keys, is_symbolic):
    q, k, v, mask = normal(2, 3, 20), normal(2, 20, keys), normal(2, keys, 24), normal(2, 3, keys)
    mask[0, 0], mask[0, 1, :-1], mask[1, 2, 30:] = -np.inf, -np.inf, -np.inf
    arrays, length = (q, k, v, mask), dims.symbol("keys") if is_symbolic else keys
    shapes = [tuple(length if size == keys else size for size in x.shape) for x in arrays]
    got = run(attend, *arrays, kernels=["merge attention"], shapes=shapes, decodes=is_symbolic)
    powers = np.exp(q.astype(float) @ k / 4 + mask)
    native.assert_close(got, np.float32(powers @ v / np.maximum(powers.sum(-1, keepdims=True), 1e-300)), 1e-5)


@pytest.mark.parametrize("weight_type", [DType.I8, DType.U8])
@pytest.mark.parametrize("input_type", [DType.I8, DType.U8])
def test_bytes_are_multiplied_exactly_on_tensor_cores(input_type, weight_type):
    x, w = (
        integers(input_type, 19, 300),
        integers(weight_type, 300, 21).astype(np.int32) - 7 * (weight_type is DType.U8),
    )
    x[0], w[:, 0] = x.max(), w.max()
    got = run(lambda x: tb.matmul(tb.cast(x, DType.I32) - 5, tb.constant(w)), x, kernels=["int8 matmul"])
    np.testing.assert_array_equal(got, (x.astype(int) - 5) @ w)


SPELLINGS = {
    "dequantized": """g (uint8[19, 64] x) => (float[19, 21] y) <float s = {0.5}, uint8 z = {3}> {
        a = DequantizeLinear(x, s, z)
        b = DequantizeLinear(w, s)
        y = MatMul(a, b)
    }""",
    "operator": """g (uint8[19, 64] x) => (float[19, 21] y) <float s = {0.5}, uint8 z = {3}, int8 n = {0},
        float step = {1024}, uint8 middle = {128}> {
        codes = QLinearMatMul(x, s, z, w, s, n, step, middle)
        y = DequantizeLinear(codes, step, middle)
    }""",
    "integer": """g (uint8[19, 64] x) => (float[19, 21] y) <float s = {0.25}, uint8 z = {3}> {
        sums = MatMulInteger(x, w, z)
        wide = Cast<to = 1>(sums)
        y = Mul(wide, s)
    }""",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_of_a_quantized_model_multiplies_bytes(spelling):
    x, w, model = integers(DType.U8, 19, 64), integers(DType.I8, 64, 21), parse(SPELLINGS[spelling])
    model.graph.initializer.append(numpy_helper.from_array(w, "w"))
    compiled, want = tg.compile(model, device=gpu.GPU), (x.astype(int) - 3) @ w / 4
    assert "int8 matmul" in [kernel.kernel for kernel in compiled.profile({"x": x}, runs=1)]
    rounded = np.rint(want / 1024).clip(-128, 127) * 1024
    np.testing.assert_array_equal(compiled.run({"x": x})["y"], rounded if spelling == "operator" else want)


def test_a_window_that_is_larger_than_its_image():
    x, window = normal(1, 4, 2, 2), ops.Window((2, 2), (1, 1), (0, 0), (1, 1))
    got = run(lambda x: tb.emit(ops.Pool("max", (3, 3), window), x), x, kernels=["max pool"])
    np.testing.assert_array_equal(got, x.max((2, 3), keepdims=True))


def test_one_row_times_as_many_columns_of_a_constant_as_another_input_has():
    x, like, w = normal(1, 64), normal(7), normal(200, 64)

    def layer(x, like):
        return tb.matmul(x, tb.swap_last_axes(tb.slice_axis(tb.constant(w), 0, 0, like.shape[0])))

    got = run(layer, x, like, kernels=[], shapes=[x.shape, (dims.symbol("n"),)])
    native.assert_close(got, x @ w[:7].T, 1e-5)


def test_a_rotary_embedding_is_one_kernel():
    def rotate(x, cos):
        low, high = tb.split(x, -1, [4, 4])
        return tb.constant(sin) * tb.concat([-high, low], -1) + x * cos

    x, cos, sin = normal(3, 5, 8), normal(5, 8), normal(1, 5, 8)
    assert len(gpu.schedule(graph_of(rotate, [x, cos]), open_device(gpu.GPU).platform).launches()) == 1
    want = sin * np.concatenate([-x[..., 4:], x[..., :4]], -1) + x * cos
    np.testing.assert_array_equal(run(rotate, x, cos, kernels=["pointwise"]), want)


def every_tunable_kernel(x, y):
    image = tb.conv(x, tb.constant(normal(24, 3, 3, 3)), PADDED)
    image = tb.conv(image, tb.constant(normal(24, 1, 3, 3)), PADDED, groups=24)
    rows = tb.norm(tb.matmul(y, tb.constant(normal(1024, 40))), [1], 1e-5, centered=True)
    return [
        tb.reduce("mean", image, [2, 3]),
        tb.matmul(tb.softmax(tb.matmul(rows, tb.swap_last_axes(rows)) / 8, -1), rows),
    ]


@pytest.mark.parametrize("number", [1, *(pytest.param(number, marks=slow) for number in range(2, 6))])
def test_every_candidate_gives_the_same_result(number, monkeypatch):
    def choose(site, candidates, lower):
        lower(candidates[2 * number % len(candidates) if len(candidates) > 6 else number % len(candidates)])

    for module in (lowering, tuning):
        monkeypatch.setattr(module, "choose", choose)
    arrays = normal(1, 3, 9, 11), normal(150, 1024)
    wanted = native.interpret(graph_of(every_tunable_kernel, arrays), *arrays)
    for got, want in zip(gpu.compile_guarded(graph_of(every_tunable_kernel, arrays))(*arrays), wanted, strict=True):
        native.assert_close(got, want, 2e-5)


def test_tuning_writes_the_candidate_that_won():
    def launches(winners):
        graph = graph_of(lambda x: tb.matmul(x, tb.constant(normal(64, 64))), [normal(64, 64)])
        backend = GpuBackend(open_device(gpu.GPU).platform.processor, "default", True, tuning=winners)
        return compiler.schedule(graph, backend, native.silent).schedule.launches()

    trial = launches(Tuning(lambda _: None, is_trial=True))
    assert len({launch.source for launch in trial}) > 3
    assert [launch.source for launch in launches(None)] == [trial[0].source]
    third = [launch.source for launch in trial if launch.name.endswith(" 2")]
    assert [launch.source for launch in launches(Tuning(lambda _: 2, is_trial=True))] == third
