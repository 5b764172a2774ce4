"""The integer kernels against 64-bit NumPy, on the values most likely to saturate or overflow."""

import itertools

import numpy as np
import pytest
from onnx import helper
from support.ir_graphs import tensor, trace
from support.native import EMULATED, HOST, NATIVE, build, compile_graph, isas, load, schedule, target_for
from support.onnx_models import assert_same, interpret, make_model, read

from tensorglass.backends.cpu.isa import INSTRUCTION_SETS, CpuTarget
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import DType


def run_native(model, feeds, isa=HOST, threads=2):
    """The outputs, and the names of the kernels."""
    target = target_for(isa, threads)
    plan = schedule(read(model, feeds), target)
    executable = load(plan, target)
    return executable.run([feeds[name] for name in plan.inputs]), [launch.name for launch in plan.launches()]


def extremes(random, shape, low, high, dtype):
    """Whole rows of each extreme, and the rest a mixture of both."""
    values = random.choice([low, high], shape)
    values[:1], values[-1:] = low, high
    return values.astype(dtype)


def correlate(x, w, pad, stride, groups):
    x = np.pad(x.astype(np.int64), [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3))[:, :, ::stride, ::stride]
    parts = zip(np.split(windows, groups, 1), np.split(w.astype(np.int64), groups), strict=True)
    return np.concatenate([np.einsum("nchwij,mcij->nmhw", a, b) for a, b in parts], 1)


WEIGHTS = {
    "7-bit": (np.int8, -64, 64, 0),
    "just too wide for pairs": (np.int8, -64, 65, 0),
    "8-bit": (np.int8, -128, 127, 0),
    "9-bit": (np.uint8, 0, 255, 255),
    "unsigned": (np.uint8, 0, 255, 117),
}


@isas("sse4", "neon", slow=EMULATED)
@pytest.mark.parametrize(("weights", "dtype"), list(itertools.product(WEIGHTS, [np.uint8, np.int8])))
def test_matmul_is_exact(weights, dtype, isa):
    random, info = np.random.default_rng(0), np.iinfo(dtype)
    kind, low, high, weight_zero = WEIGHTS[weights]
    w = extremes(random, (37, 1001), low, high, kind).T
    feeds = {"x": extremes(random, (13, 1001), info.min, info.max, dtype), "xz": np.array(info.max - 3, dtype)}
    node = helper.make_node("MatMulInteger", ["x", "w", "xz", "wz"], ["y"])
    model = make_model([node], feeds, constants={"w": w, "wz": kind(weight_zero)}, shapes={"x": ["rows", 1001]})
    (got,), kernels = run_native(model, feeds, isa)
    want = (feeds["x"].astype(np.int64) - feeds["xz"]) @ (w.astype(np.int64) - weight_zero)
    np.testing.assert_array_equal(got, want)
    assert {"int8 matmul", "int16 matmul"} & set(kernels)


@pytest.mark.skipif("sse4" not in NATIVE, reason="only an x86 instruction can saturate")
@pytest.mark.parametrize(("high", "kernel"), [(64, "int8 matmul"), (65, "int16 matmul")])
def test_the_pair_instruction_is_used_only_where_the_weights_prove_it_safe(high, kernel):
    feeds = {"x": np.full((4, 64), 255, np.uint8)}
    node = helper.make_node("MatMulInteger", ["x", "w"], ["y"])
    model = make_model([node], feeds, constants={"w": np.full((64, 16), high, np.int8)})
    (got,), kernels = run_native(model, feeds, "sse4")
    assert kernel in kernels and (got == 255 * 64 * high).all()


@pytest.mark.parametrize("isa", ["avx2_vnni", "avx512_vnni", "neon_dot"])
@pytest.mark.parametrize(("low", "kernel"), [(-55, "int8 matmul"), (-56, "int16 matmul")])
def test_weights_that_span_a_byte_are_multiplied_as_bytes(low, kernel, isa):
    weights = extremes(np.random.default_rng(0), (64, 40), low, 200, np.int32)
    graph = trace(lambda x: tb.matmul(tb.cast(x, DType.I32), tb.constant(weights)), tensor(9, 64, dtype=DType.U8))
    plan = schedule(graph, CpuTarget(INSTRUCTION_SETS[isa], 32 << 10, 1 << 20, threads=2))
    assert plan.launches()[-1].name == kernel


@isas()
@pytest.mark.parametrize("low", [0, -255], ids=["a byte", "nine bits"])
def test_each_channel_of_each_matrix_has_its_own_range(low, isa):
    random = np.random.default_rng(0)
    weights = np.maximum(random.choice([low, 255], (3, 70, 21)) - random.integers(0, 256, (3, 1, 21)), -255)
    x = extremes(random, (3, 5, 70), 0, 255, np.uint8)
    graph = trace(
        lambda x: tb.matmul(tb.cast(x, DType.I32), tb.constant(weights, DType.I32)), tensor(3, 5, 70, dtype=DType.U8)
    )
    np.testing.assert_array_equal(compile_graph(graph, target_for(isa))(x)[0], x @ weights)


CONVOLUTIONS = {
    # channels, filters, groups, side, kernel, stride, and a word of the kernel's name
    "stem": (3, 20, 1, 19, 7, 2, "conv 7x7"),
    "pointwise": (36, 40, 1, 9, 1, 1, "conv 1x1"),
    "grouped": (16, 12, 2, 9, 3, 2, "conv 3x3"),
    "depthwise": (19, 19, 19, 11, 5, 1, "depthwise"),
    "winograd": (96, 104, 1, 22, 3, 1, "winograd conv"),
}


@isas("sse4", "neon")
@pytest.mark.parametrize(("name", "weights"), list(itertools.product(CONVOLUTIONS, ["7-bit", "8-bit", "unsigned"])))
def test_convolution_is_exact(name, weights, isa):
    channels, filters, groups, side, kernel, stride, expected = CONVOLUTIONS[name]
    random, (kind, low, high, weight_zero) = np.random.default_rng(1), WEIGHTS[weights]
    w = extremes(random, (filters, channels // groups, kernel, kernel), low, high, kind)
    feeds = {"x": extremes(random, (3, channels, side, side), 0, 255, np.uint8), "xz": np.array(7, np.uint8)}
    pad = kernel // 2
    node = helper.make_node(
        "ConvInteger", ["x", "w", "xz", "wz"], ["y"], group=groups, pads=[pad] * 4, strides=[stride] * 2
    )
    (got,), kernels = run_native(make_model([node], feeds, constants={"w": w, "wz": kind(weight_zero)}), feeds, isa)
    want = correlate(feeds["x"].astype(np.int64) - 7, w.astype(np.int64) - weight_zero, pad, stride, groups)
    np.testing.assert_array_equal(got, want)
    # With four products to an instruction, the direct way beats Winograd's.
    assert any(expected in kernel for kernel in kernels) or (name == "winograd" and "int8 conv 3x3" in kernels)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "cpu"), list(itertools.product(CONVOLUTIONS, EMULATED)))
def test_convolution_is_exact_on_arm(name, cpu):
    test_convolution_is_exact(name, "8-bit", cpu)


def quantized_block():
    """Convolutions, a residual, pools and a concat, each between quantize and dequantize."""
    random, nodes, constants = np.random.default_rng(2), [], {"zero": np.uint8(120), "scale": np.float32(0.05)}

    def op(kind, *inputs, **attributes):
        nodes.append(helper.make_node(kind, inputs, [f"v{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def rounded(x):
        return op("DequantizeLinear", op("QuantizeLinear", x, "scale", "zero"), "scale", "zero")

    def conv(x, size):
        name = f"w{len(nodes)}"
        constants[name] = random.integers(-127, 128, (16, 16, size, size)).astype(np.int8)
        constants[f"{name}s"] = random.uniform(0.001, 0.002, 16).astype(np.float32)
        return rounded(op("Conv", x, op("DequantizeLinear", name, f"{name}s", axis=0), pads=[size // 2] * 4))

    x = rounded("x")
    y = rounded(op("Add", conv(conv(x, 3), 1), x))
    pools = [rounded(op(kind, y, kernel_shape=[3, 3], pads=[1] * 4)) for kind in ("MaxPool", "AveragePool")]
    result = op("QuantizeLinear", op("Concat", *pools, axis=1), "scale", "zero")
    feeds = {"x": random.standard_normal((1, 16, 12, 12)).astype(np.float32)}
    return make_model(nodes, feeds, [result], constants), feeds


def test_activations_stay_8_bit_between_layers():
    model, feeds = quantized_block()
    launches = schedule(read(model, feeds)).launches()
    assert not [launch.name for launch in launches if launch.result.dtype.is_float]
    (got,), (want,) = run_native(model, feeds)[0], interpret(model, feeds)
    # Summing integers and summing floats can fall on different sides of a tie.
    assert np.abs(got.astype(int) - want).max() <= 1 and (got != want).mean() < 0.01


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_a_quantize_and_dequantize_pair_rounds_saturates_and_zeroes_nan(dtype):
    feeds = {"x": np.float32([-np.inf, -300, -2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 300, np.inf, np.nan])}
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "s", "z"], ["q"]),
        helper.make_node("DequantizeLinear", ["q", "s", "z"], ["y"]),
    ]
    model = make_model(nodes, feeds, constants={"s": np.float32(1), "z": dtype(3)})
    codes = np.clip(np.rint(feeds["x"]) + 3, np.iinfo(dtype).min, np.iinfo(dtype).max)
    assert_same(run_native(model, feeds)[0], [np.nan_to_num(codes) - 3], tolerance=0)


@pytest.mark.parametrize("isa", INSTRUCTION_SETS)
def test_every_instruction_sets_dot_products_compile_and_link(isa):
    model, feeds = quantized_block()
    target = CpuTarget(INSTRUCTION_SETS[isa], 32 << 10, 1 << 20, threads=2)
    program = build(read(model, feeds), target).program
    assert [name for _, name in program.symbols["imports"]] == ["syscall"] * (isa == "amx")


@isas("sse4", slow=["cortex-a76"])
@pytest.mark.parametrize(("left", "right"), list(itertools.product([np.uint8, np.int8], repeat=2)))
@pytest.mark.parametrize(("depth", "batch"), [(70, (2,)), (64, ())])
def test_a_matmul_of_two_inputs(left, right, depth, batch, isa):
    random = np.random.default_rng(0)
    a, b, a_zero, b_zero = (
        extremes(random, shape, np.iinfo(dtype).min, np.iinfo(dtype).max, dtype)
        for shape, dtype in (((2, 13, depth), left), ((*batch, depth, 37), right), ((1,), left), ((37,), right))
    )
    feeds = {"a": a, "b": b, "a_zero": a_zero, "b_zero": b_zero}
    (got,), kernels = run_native(make_model([helper.make_node("MatMulInteger", feeds, ["y"])], feeds), feeds, isa)
    np.testing.assert_array_equal(got, (a.astype(np.int64) - a_zero) @ (b.astype(np.int64) - b_zero))
    assert {"int8 matmul", "int16 matmul"} & set(kernels)


def test_a_matmul_of_two_inputs_of_any_sizes():
    def function(a, b):
        return tb.matmul(tb.cast(a, DType.I32) - 3, tb.cast(b, DType.I32))

    graph = trace(function, tensor("m", "k", dtype=DType.U8), tensor("k", "n", dtype=DType.I8))
    run, random = compile_graph(graph, target_for()), np.random.default_rng(0)
    for m, k, n in [(1, 1, 1), (7, 0, 3), (9, 130, 65), (0, 4, 4)]:
        a, b = random.integers(0, 256, (m, k), np.uint8), random.integers(-128, 128, (k, n), np.int8)
        np.testing.assert_array_equal(run(a, b)[0], (a.astype(np.int64) - 3) @ b)
