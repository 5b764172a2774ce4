"""The small valid models that are mutated. Each function draws one, with inputs that suit it."""

import functools
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend.test.loader import load_model_tests
from support import decoders
from support.contrib_models import case, reals
from support.onnx_models import make_model
from support.random_graphs import generate
from support.stand_ins.onnx_models import STAND_INS

MNIST = Path(__file__).parents[3] / "shared" / "models" / "mnist"
_MOST_BYTES, _MOST_NODES = 64 << 10, 40
_CONTROL_FLOW = {"If", "Loop", "Scan", "LSTM", "GRU", "RNN"}


@functools.cache
def _node_tests():
    """By their operators, so that one with hundreds of cases is drawn no more often than the others."""
    with warnings.catch_warnings(action="ignore"):
        cases = sorted(load_model_tests(kind="node"), key=lambda test: test.name)
    groups = {}
    for test in cases:
        graph, inputs = test.model.graph, test.data_sets[0][0]
        kinds = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
        if kinds & {onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING} or len(graph.node) > _MOST_NODES:
            continue
        if any(node.domain.startswith(("ai.onnx.ml", "ai.onnx.preview.training")) for node in graph.node):
            continue
        arrays = [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) for x in inputs]
        if sum(x.nbytes for x in arrays) + test.model.ByteSize() <= _MOST_BYTES:
            feeds = {value.name: x for value, x in zip(graph.input, arrays, strict=False)}
            operators = "expanded" if "expanded" in test.name else " ".join(node.op_type for node in graph.node)
            groups.setdefault(operators, []).append((test.model, feeds))
    return groups


def node_test(random):
    return random.choice(random.choice(list(_node_tests().values())))


def control_flow(random):
    return random.choice(random.choice([g for name, g in _node_tests().items() if _CONTROL_FLOW & set(name.split())]))


def random_graph(random):
    drawn = generate(random.randrange(500))
    return drawn.model, drawn.runs[0]


def _codes(*shape, dtype=np.uint8):
    return np.random.default_rng(shape).integers(0, 256, shape).astype(dtype)


@functools.cache
def _contributed():
    x, image, vector, ids = reals(2, 3, 8), _codes(1, 4, 5, 5), reals(8), np.int32([[3, 1, 6], [0, 2, 2]])
    q, signed = (np.float32(0.02), np.uint8(120)), (np.float32(0.01), np.int8(0))
    rows, matrix, past = _codes(3, 8), _codes(8, 5, dtype=np.int8), reals(2, 1, 2, 16)
    heads = reals(2, 1, 32), reals(2, 1, 16), reals(2, 1, 16), past, past, np.int32([2, 2]), np.int32(3)
    cached = {"outputs": ("y", "keys", "values"), "num_heads": 2}
    blocks = reals(3, 64), _codes(5, 2, 16), reals(5, 2), _codes(5, 1)
    return [
        case("BiasGelu", x, vector),
        case("QuickGelu", x, alpha=1.5),
        case("FusedMatMul", x, x, transB=1, alpha=0.3),
        case("FusedGemm", reals(3, 4), reals(5, 4), reals(5), transB=1, activation="LeakyRelu", activation_alpha=0.2),
        case("FusedConv", reals(1, 3, 5, 5), reals(4, 3, 3, 3), activation="Clip", activation_params=[0.0, 6.0]),
        case("SkipLayerNormalization", x, x, vector, vector, vector, outputs=("y", "", "", "sum"), epsilon=0.01),
        case("SimplifiedLayerNormalization", x, vector, domain="", axis=-1),
        case("EmbedLayerNormalization", ids, None, reals(7, 8), reals(5, 8), None, vector, vector, ids % 2),
        case("Attention", x, reals(8, 24), reals(24), np.int32([2, 3]), num_heads=2, qkv_hidden_sizes=[8, 8, 8]),
        case("MultiHeadAttention", x, x, x, reals(24), None, None, *reals(2, 2, 2, 2, 4), unidirectional=1, **cached),
        case("GroupQueryAttention", *heads, *reals(2, 6, 8), kv_num_heads=1, do_rotary=1, **cached),
        case("GroupQueryAttention", *heads, kv_num_heads=1, local_window_size=2, softcap=1.5, **cached),
        case("RotaryEmbedding", x, np.int64([2]), *reals(2, 6, 2), rotary_embedding_dim=4, num_heads=2),
        case("MatMulNBits", *blocks, K=64, N=5, bits=4, block_size=32),
        case("MatMulNBits", *blocks, K=64, N=5, bits=4, block_size=32, accuracy_level=4),
        case("GatherBlockQuantized", _codes(7, 16), ids, reals(7, 2), fed=1, bits=4, block_size=16, quantize_axis=1),
        case("QLinearAdd", rows, *q, rows, *q, *q),
        case("QLinearLeakyRelu", rows, *q, *q, alpha=0.3),
        case("QLinearSoftmax", rows, *q, *q, axis=-1, opset=13),
        case("QLinearConcat", *q, rows, *q, rows, *q, fed=2, axis=1),
        case("QLinearAveragePool", image, *q, *q, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 0]),
        case("QLinearGlobalAveragePool", image, *q, *q, channels_last=1),
        case("QLinearConv", image, *q, _codes(6, 2, 3, 3, dtype=np.int8), *signed, *q, domain="", group=2),
        case("ConvInteger", image, _codes(6, 4, 3, 3), q[1], domain="", pads=[1] * 4, strides=[2, 1]),
        case("QLinearMatMul", rows, *q, matrix, *signed, *q, domain=""),
        case("QGemm", rows, *q, matrix, *signed, np.arange(5, dtype=np.int32), *q, alpha=0.5),
        case("MatMulIntegerToFloat", rows, matrix, q[0], reals(5), q[1]),
        case("DynamicQuantizeMatMul", x, matrix, *signed, reals(5)),
    ]


def contributed(random):
    return random.choice(_contributed())


def quantized_layers(random):
    """A convolution, a pool and a product, each between quantize and dequantize."""
    nodes = []

    def op(kind, *inputs, **attributes):
        nodes.append(helper.make_node(kind, inputs, [f"v{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def rounded(x):
        return op("DequantizeLinear", op("QuantizeLinear", x, "scale", "zero"), "scale", "zero")

    y = rounded(op("Conv", rounded("x"), op("DequantizeLinear", "w", "scales", axis=0), pads=[1] * 4))
    y = rounded(op(random.choice(["MaxPool", "AveragePool"]), y, kernel_shape=[2, 2], strides=[2, 2]))
    y = op("MatMul", op("Flatten", y), op("DequantizeLinear", "m", "block_scales", axis=0, block_size=16))
    constants = {"scale": np.float32(0.05), "zero": np.uint8(120), "scales": reals(8), "block_scales": reals(2, 5)}
    constants |= {"w": _codes(8, 4, 3, 3, dtype=np.int8), "m": _codes(32, 5, dtype=np.int8)}
    feeds = {"x": reals(1, 4, 4, 4)}
    return make_model(nodes, feeds, [y], constants), feeds


def functions(random):
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
    softmax = helper.make_node("Softmax", ["a"], ["b"])
    softmax.attribute.append(helper.make_attribute_ref("axis", onnx.AttributeProto.INT))
    inner = helper.make_function("local", "Inner", ["a"], ["b"], [softmax], opsets, ["axis"])
    body = [helper.make_node("Inner", ["a"], ["s"], domain="local", axis=1), helper.make_node("Mul", ["s", "c"], ["b"])]
    outer = helper.make_function("local", "Outer", ["a", "c"], ["b"], body, opsets)
    feeds, call = {"x": reals(2, random.choice([3, 8]))}, helper.make_node("Outer", ["x", "x"], ["y"], domain="local")
    return make_model([call], feeds, functions=[inner, outer]), feeds


def decoder(random):
    return decoders.decoder(random.choice(["plain", "merged"])), {}


def mnist(random):
    if not MNIST.is_dir():
        model, (feeds,) = STAND_INS["mnist"]()
        return model, feeds
    return onnx.load(MNIST / "model.onnx"), dict(np.load(MNIST / "inputs.npz"))


SOURCES = {
    node_test: 62,
    contributed: 16,
    random_graph: 11,
    control_flow: 5,
    quantized_layers: 2,
    functions: 2,
    mnist: 1.5,
    decoder: 0.5,
}
