import numpy as np
import onnx
import pytest
from onnx.helper import make_node
from support.contrib_models import case, check, reals
from support.onnx_models import assert_same, make_model, run, run_onnxruntime

import tensorglass as tg

f32 = np.float32
COUNTED_OVERHANG = {"ceil_mode": 1, "count_include_pad": 1}
each_type = pytest.mark.parametrize("dtype", [np.uint8, np.int8])


def codes(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def weights(dtype, *shape):
    """Signed ones have 7 bits: with more, ONNX Runtime's products with uint8 saturate on some processors."""
    return codes(dtype, *shape) // (2 if dtype is np.int8 else 1)


def scales(*shape):
    return np.random.default_rng(shape).uniform(0.002, 0.01, shape).astype(f32)


def zero(dtype, offset):
    return dtype(np.iinfo(dtype).min + offset)


@each_type
@pytest.mark.parametrize("op", ["QLinearAdd", "QLinearMul"])
@pytest.mark.parametrize("shape", [(3, 4, 5), (4, 1), ()])
def test_binary(op, dtype, shape):
    a, b = codes(dtype, 3, 4, 5), codes(dtype, *shape, seed=1)
    check(op, a, f32(0.0213), zero(dtype, 120), b, f32(0.0171), zero(dtype, 99), f32(0.0337), zero(dtype, 131))
    absent = case(op, a, f32(0.0213), None, b, f32(0.0171), None, f32(0.0537))
    stated = case(op, a, f32(0.0213), dtype(0), b, f32(0.0171), dtype(0), f32(0.0537), dtype(0))
    assert_same(run(*absent), run_onnxruntime(*stated))


@each_type
@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("QLinearSigmoid", {}),
        ("QLinearLeakyRelu", {}),
        ("QLinearLeakyRelu", {"alpha": 0.3}),
        ("QLinearGlobalAveragePool", {}),
        ("QLinearGlobalAveragePool", {"channels_last": 1}),
        ("QLinearAveragePool", {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1}),
        ("QLinearAveragePool", {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}),
        ("QLinearAveragePool", {"kernel_shape": [3, 2], "strides": [2, 2], **COUNTED_OVERHANG}),
        ("QLinearAveragePool", {"kernel_shape": [3, 3], "strides": [2, 3], "pads": [1, 1, 1, 0], **COUNTED_OVERHANG}),
        ("QLinearAveragePool", {"kernel_shape": [3, 2], "strides": [2, 2], "channels_last": 1, **COUNTED_OVERHANG}),
        ("QLinearAveragePool", {"kernel_shape": [3, 2], "strides": [2, 2], "auto_pad": "VALID", **COUNTED_OVERHANG}),
        ("QLinearAveragePool", {"kernel_shape": [3, 3], "pads": [1, 0, 1, 2], "count_include_pad": 1}),
        ("QLinearAveragePool", {"kernel_shape": [2, 3], "auto_pad": "SAME_UPPER", "channels_last": 1}),
    ],
)
def test_unary(op, attributes, dtype):
    check(op, codes(dtype, 2, 4, 6, 5), f32(0.02131), zero(dtype, 120), f32(0.01137), zero(dtype, 77), **attributes)


@each_type
@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("axis", [{}, {"axis": 1}, {"axis": -1}])
def test_softmax(dtype, opset, axis):
    x = codes(dtype, 2, 4, 5)
    check("QLinearSoftmax", x, f32(0.0213), zero(dtype, 120), f32(1 / 256), zero(dtype, 0), opset=opset, **axis)


@pytest.mark.parametrize("keepdims", [0, 1])
def test_reduce_mean(keepdims):
    """ONNX Runtime defines it, but has no kernel for it."""
    x = codes(np.uint8, 2, 4, 5)
    inputs = x, f32(0.0213), np.uint8(120), f32(0.0113), np.uint8(77)
    mean = ((x - 120.0) * 0.0213).mean((0, -1), keepdims=bool(keepdims))
    want = np.clip(np.rint(mean / 0.0113) + 77, 0, 255).astype(np.uint8)
    assert_same(run(*case("QLinearReduceMean", *inputs, axes=[0, -1], keepdims=keepdims)), [want])


@each_type
def test_where_and_concat(dtype):
    a = codes(dtype, 3, 4), f32(0.0213), zero(dtype, 120)
    b = codes(dtype, 3, 4, seed=1), f32(0.0171), zero(dtype, 99)
    check("QLinearWhere", reals(3, 1) > 0, *a, *b, f32(0.0193), zero(dtype, 131), fed=1)
    check("QLinearConcat", *a[1:], *a, *b, *a, fed=2, axis=-1)


@each_type
@pytest.mark.parametrize("channels_last", [0, 1])
def test_conv(dtype, channels_last):
    x = codes(dtype, *((2, 6, 5, 4) if channels_last else (2, 4, 6, 5))), f32(0.0213), zero(dtype, 120)
    w = weights(np.int8, 6, 2, 3, 2), scales(6), np.zeros(6, np.int8)
    y, bias = (f32(0.0537), zero(dtype, 131)), codes(np.int16, 6).astype(np.int32)
    check("QLinearConv", *x, *w, *y, bias, channels_last=channels_last, group=2, pads=[1, 0, 1, 1], strides=[2, 1])


@pytest.mark.parametrize("types", [(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)])
@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize("columns", [(), (5,)])
def test_gemm(types, transposed, columns):
    a = codes(types[0], *((7, 3) if transposed else (3, 7))), f32(0.0213), zero(types[0], 120)
    b_zero = np.full(columns, zero(types[1], 128))
    b = weights(types[1], *((5, 7) if transposed else (7, 5))), scales(*columns), b_zero
    bias, flags = codes(np.int16, 5).astype(np.int32), {"transA": transposed, "transB": transposed}
    check("QGemm", *a, *b, **flags)
    check("QGemm", *a, *b, bias, alpha=0.7, **flags)
    check("QGemm", *a, *b, bias, f32(0.0537), zero(types[0], 131), alpha=0.7, **flags)


@each_type
@pytest.mark.parametrize("columns", [(), (5,)])
def test_products_to_float(dtype, columns):
    a, b, b_zero = codes(np.uint8, 2, 3, 7), weights(dtype, 7, 5), codes(dtype, *columns)
    check("MatMulIntegerToFloat", a, b, f32(0.0213), scales(*columns))
    check("MatMulIntegerToFloat", a, b, f32(0.0213), scales(*columns), np.uint8(120), b_zero, reals(5))
    check("DynamicQuantizeMatMul", reals(2, 3, 7), b, scales(*columns))
    check("DynamicQuantizeMatMul", reals(2, 3, 7), b, scales(*columns), b_zero, reals(5))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16])
@pytest.mark.parametrize("shape", [(), (4,)])
def test_quantize_and_dequantize(dtype, shape):
    check("QuantizeLinear", reals(3, 5, 4), scales(*shape), codes(dtype, *shape), axis=2)
    check("DequantizeLinear", codes(dtype, 3, 5, 4), scales(*shape), codes(dtype, *shape), axis=2)


@pytest.mark.parametrize("shape", [(2,), (2, 12)])
def test_lstm(shape):
    x, w, r, bias = reals(4, 2, 5), weights(np.int8, 2, 5, 12), weights(np.int8, 2, 3, 12), reals(2, 24)
    scale, zeros = scales(*shape), np.zeros(shape, np.int8)
    options = {"outputs": ("y", "h", "c"), "hidden_size": 3, "direction": "bidirectional"}
    quantized = case("DynamicQuantizeLSTM", x, w, r, bias, *[None] * 4, scale, zeros, scale * 2, zeros, **options)
    w, r = (v.swapaxes(1, 2) * s.reshape(2, -1, 1) for v, s in ((w, scale), (r, scale * 2)))
    got = run(*quantized)
    assert_same(got, run_onnxruntime(*case("LSTM", x, w, r, bias, domain="", **options)))
    assert_same(got, run_onnxruntime(*quantized), tolerance=4 / 255)  # it also rounds the activations


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("QLinearAdd", [codes(np.uint8, 2, 3), f32(1)]),
        ("QLinearSigmoid", [codes(np.uint8, 2, 3), scales(3), None, f32(1)]),
        ("QLinearSigmoid", [codes(np.uint8, 2, 3), f32(1), np.int8(0), f32(1)]),
        ("QGemm", [codes(np.uint8, 2, 3, 3), f32(1), np.uint8(0), codes(np.int8, 3, 3), f32(1), np.int8(0)]),
        ("DynamicQuantizeMatMul", [reals(2, 3), codes(np.int8, 3, 4), scales(3)]),
    ],
)
def test_invalid_nodes(op, inputs):
    with pytest.raises(tg.Error, match=op):
        run(*case(op, *inputs))


@each_type
@pytest.mark.parametrize("options", [{"pads": [1, 0, 1, 1], "ceil_mode": 1}, {"auto_pad": "SAME_LOWER"}])
def test_channels_last_max_pool(dtype, options):
    check("NhwcMaxPool", codes(dtype, 2, 6, 5, 3), kernel_shape=[3, 2], strides=[2, 2], **options)


@each_type
@pytest.mark.parametrize(("columns", "held"), [((), 0), ((24,), 2)])
def test_attention(dtype, columns, held):
    steps, zeros = np.asarray(np.abs(reals(*columns)) / 500), np.full(columns, zero(dtype, 125))
    inputs = (codes(np.uint8, 2, 3, 8), weights(dtype, 8, 24), reals(24), f32(0.01), steps, np.int32([2, 3]))
    past, outputs = (reals(2, 2, 2, held, 4), ("y", "present")) if held else (None, ("y",))
    check("QAttention", *inputs, np.uint8(120), zeros, past, num_heads=2, unidirectional=bool(held), outputs=outputs)


@each_type
@pytest.mark.parametrize("has_segments", [False, True])
def test_embed_layer_normalization(dtype, has_segments):
    ids, mask = np.int32([[0, 6, 2], [5, 5, 1]]), np.int32([[1, 1, 0], [1, 1, 1]])
    tables = [codes(dtype, *shape) for shape in ((7, 8), (4, 8), (2, 8), (8,), (8,))]
    scales, zeros = [f32(n / 100) for n in range(1, 6)], [zero(dtype, 120 + n) for n in range(5)]
    if not has_segments:
        tables[2] = scales[2] = zeros[2] = None
    inputs = (ids, ids % 2 if has_segments else None, *tables, mask, *scales, *zeros)
    check("QEmbedLayerNormalization", *inputs, outputs=("y", "lengths"))


def conv_net():
    nodes = [
        make_node("Conv", ["x", "w", "b"], ["conv"], pads=[1, 1, 1, 1]),
        make_node("LeakyRelu", ["conv"], ["leaky"], alpha=0.1),
        make_node("Sigmoid", ["leaky"], ["gate"]),
        make_node("Mul", ["leaky", "gate"], ["gated"]),
        make_node("Add", ["gated", "conv"], ["sum"]),
        make_node("Concat", ["sum", "leaky"], ["joined"], axis=1),
        make_node("AveragePool", ["joined"], ["pooled"], kernel_shape=[3, 3], strides=[2, 2]),
        make_node("GlobalAveragePool", ["pooled"], ["mean"]),
        make_node("Flatten", ["mean"], ["flat"]),
        make_node("Gemm", ["flat", "fc", "fc_bias"], ["y"], transB=1),
    ]
    constants = {"w": reals(8, 3, 3, 3) / 4, "b": reals(8), "fc": reals(10, 16), "fc_bias": reals(10)}
    fused = "Add Mul Sigmoid LeakyRelu Concat AveragePool GlobalAveragePool"
    return nodes, constants, (2, 3, 9, 9), {"QGemm", *(f"QLinear{op}" for op in fused.split())}


def transformer():
    nodes = [
        *(make_node("MatMul", ["x", f"w{name}"], [name]) for name in "qkv"),
        make_node("Transpose", ["k"], ["keys"], perm=[0, 2, 1]),
        make_node("MatMul", ["q", "keys"], ["scores"]),
        make_node("Mul", ["scores", "scale"], ["scaled"]),
        make_node("Softmax", ["scaled"], ["attention"], axis=-1),
        make_node("MatMul", ["attention", "v"], ["mixed"]),
        make_node("Add", ["mixed", "x"], ["residual"]),
        make_node("LayerNormalization", ["residual", "gain"], ["normal"]),
        make_node("MatMul", ["normal", "wo"], ["y"]),
    ]
    constants = {f"w{name}": reals(16, 16, seed=ord(name)) / 4 for name in "qkvo"}
    constants |= {"scale": f32(0.25), "gain": reals(16)}
    return nodes, constants, (2, 6, 16), {"QLinearMatMul", "QLinearMul", "QLinearSoftmax", "QLinearAdd"}


@pytest.mark.parametrize("network", [conv_net, transformer])
@pytest.mark.parametrize("per_channel", [False, True])
def test_networks_that_onnxruntime_quantized(network, per_channel, tmp_path):
    tools = pytest.importorskip("onnxruntime.quantization")
    nodes, constants, shape, expected_ops = network()
    samples = [{"x": reals(*shape, seed=seed)} for seed in range(5)]

    class Reader(tools.CalibrationDataReader):
        remaining = iter(samples[1:])

        def get_next(self):
            return next(self.remaining, None)

    plain, quantized = tmp_path / "float.onnx", tmp_path / "int8.onnx"
    onnx.save(onnx.shape_inference.infer_shapes(make_model(nodes, samples[0], constants=constants, opset=17)), plain)
    tools.quantize_static(
        plain,
        quantized,
        Reader(),
        quant_format=tools.QuantFormat.QOperator,
        activation_type=tools.QuantType.QUInt8,
        per_channel=per_channel,
    )
    model = onnx.load(quantized)
    assert expected_ops <= {node.op_type for node in model.graph.node}
    ort = pytest.importorskip("onnxruntime")
    exact = ort.SessionOptions()  # the entry takes effect only while graph optimization is on
    exact.add_session_config_entry("session.x64quantprecision", "1")
    assert_same(run(model, samples[0]), ort.InferenceSession(quantized, exact).run(None, samples[0]))
