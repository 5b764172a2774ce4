"""A model that is already as a person would write it comes back in the same operators."""

import numpy as np
import onnx
import pytest
from ml_dtypes import int4
from support.onnx_models import assert_same, interpret, read, run_onnxruntime
from support.single_nodes import floats, ints, noise
from support.written import op_types, written

import tensorglass as tg
from tensorglass.formats.onnx.writer import write_model
from tensorglass.passes import pipeline
from tensorglass.passes.driver import Driver

SIZES = {"n": 2, "h": 9, "w": 8}
STORED = {
    "kernel": noise(4, 4, 3, 3),
    "matrix": noise(4, 8),
    "scale": noise(4),
    "bias": noise(4) + 1,
    "row": noise(8),
    "slope": noise(4, 1, 1),
    "zero": np.float32(0),
    "six": np.float32(6),
    "twice": floats(1, 1, 2, 2),
    "larger": ints(2, 4, 13, 20),
    "flat": ints(0, -1),
    "step": np.float32(0.05),
    "middle": np.uint8(128),
    "wide_middle": np.uint16(30000),
    "steps": floats(0.01, 0.02, 0.03, 0.04),
    "bias_steps": floats(0.01, 0.02, 0.03, 0.04) * np.float32(0.05),
    "whole_bias": np.array([-3000, 5, 0, 777], np.int32),
    "byte_kernel": noise(4, 4, 3, 3, dtype=np.uint8),
    "byte_matrix": noise(8, 600, dtype=np.uint8),
    "signed_kernel": noise(4, 4, 3, 3, dtype=np.int8),
    "signed_matrix": noise(4, 8, dtype=np.int8),
    "nibbles": (noise(8, 600, dtype=np.int8) >> 4).astype(int4),
    "block_steps": noise(2, 600),
}


def parse(shape, nodes):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g (float[{shape}] x) => (y) {{{nodes}}}')
    used = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(STORED[name], name) for name in used & set(STORED))
    return model, {"x": noise(*(SIZES.get(size) or int(size) for size in shape.split(",")))}


def round_trip(shape, nodes):
    model, feeds = parse(shape, nodes)
    result, _ = written(model, feeds)
    want = run_onnxruntime(model, feeds)
    assert_same(run_onnxruntime(result, feeds), want)
    assert_same(interpret(result, feeds), want)
    return model, result


IMAGE, FIXED = "n,4,h,w", "2,4,9,8"
PAIR = "q = QuantizeLinear(x, step, middle) d = DequantizeLinear(q, step, middle)"
BIAS = "b = DequantizeLinear <axis = 0> (whole_bias, bias_steps)"
UNCHANGED = [
    (IMAGE, "c = Conv <pads = [1, 0, 1, 2]> (x, kernel, bias) y = Relu(c)", 18),
    (IMAGE, 'c = Conv <auto_pad = "SAME_UPPER", strides = [2, 2]> (x, kernel) y = Clip(c, zero, six)', 18),
    (IMAGE, "y = ConvTranspose <pads = [1, 1, 1, 1], strides = [2, 2]> (x, kernel, bias)", 18),
    (IMAGE, "y = MaxPool <kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1> (x)", 18),
    (FIXED, "y = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (x)", 18),
    (IMAGE, "y = AveragePool <kernel_shape = [2, 2], dilations = [2, 2]> (x)", 19),
    (IMAGE, "p = GlobalAveragePool(x) y = Reshape(p, flat)", 18),
    (IMAGE, "y = InstanceNormalization(x, scale, bias)", 18),
    (IMAGE, "a = HardSwish(x) b = LeakyRelu(a) c = PRelu(b, slope) d = Elu(c) e = Softplus(d) y = HardSigmoid(e)", 18),
    (IMAGE, "y = Resize(x, , twice)", 18),
    (FIXED, 'y = Resize <mode = "linear"> (x, , , larger)', 18),
    (FIXED, 'y = Resize <mode = "cubic", coordinate_transformation_mode = "align_corners"> (x, , , larger)', 18),
    ("n,8", "y = Gemm <transB = 1> (x, matrix, bias)", 18),
    ("n,h,4", "l = LayerNormalization(x, scale, bias) m = MatMul(l, matrix) a = Add(m, row) y = Gelu(a)", 20),
    (IMAGE, "q = QuantizeLinear(x, steps) y = DequantizeLinear(q, steps)", 18),
    (IMAGE, "q = QuantizeLinear(x, step, wide_middle) y = DequantizeLinear(q, step, wide_middle)", 21),
    (IMAGE, f"{PAIR} k = DequantizeLinear <axis = 0> (signed_kernel, steps) {BIAS} y = Conv(d, k, b)", 18),
    (
        "n,8",
        f"{PAIR} k = DequantizeLinear <axis = 0> (signed_matrix, steps) {BIAS} y = Gemm <transB = 1> (d, k, b)",
        18,
    ),
    ("n,8", "k = DequantizeLinear <axis = 0, block_size = 4> (nibbles, block_steps) y = MatMul(x, k)", 21),
    ("n,h,8", "q, s, z = DynamicQuantizeLinear(x) y = MatMulInteger(q, byte_matrix, z, middle)", 18),
    (IMAGE, "q, s, z = DynamicQuantizeLinear(x) y = ConvInteger <pads = [1, 1, 1, 1]> (q, byte_kernel, z, middle)", 18),
]


@pytest.mark.parametrize(("shape", "nodes", "opset"), UNCHANGED)
def test_operators_come_back(shape, nodes, opset):
    model, result = round_trip(shape, nodes)
    assert sorted(op_types(result)) == sorted(op_types(model))
    assert [(entry.domain, entry.version) for entry in result.opset_import] == [("", opset)]


def test_a_symbolic_size_is_read_once():
    nodes = "s = Shape(x) t = Transpose(x) a = Reshape(t, s) u = Transpose(a) y = Reshape(u, s)"
    types = op_types(round_trip("n,h,w", nodes)[1])
    assert (types.count("Shape"), types.count("Concat")) == (3, 1)


def test_a_reshape_of_an_empty_batch_is_not_ambiguous():
    model, feeds = parse("n,h,4", "y = Flatten(x)")
    result, _ = written(model, feeds)
    assert run_onnxruntime(result, {"x": feeds["x"][:0]})[0].shape == (0, 36)


def test_random_numbers_differ_between_operators_and_keep_their_distribution():
    model, feeds = parse(
        "100,100", "a = RandomNormalLike <seed = 1.0> (x) b = RandomNormalLike <seed = 1.0> (x) y = Sub(a, b)"
    )
    (y,) = run_onnxruntime(*written(model, feeds))
    assert abs(y.mean()) < 0.05 and abs(y.var() - 2) < 0.15


@pytest.mark.parametrize("nodes", ["c = Conv(x, kernel) y = Relu(c)", "e = Exp(x) y = Sin(e)"])
def test_a_fused_graph_is_refused(nodes):
    graph = read(*parse(IMAGE, nodes))
    Driver().run(graph, pipeline.FUSE)
    with pytest.raises(tg.UnsupportedError, match="before it is fused"):
        write_model(graph)
