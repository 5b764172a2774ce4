"""The files that each scheme writes, judged by the ONNX checker and by ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import to_array
from support.float_models import cnn, encoder, pictures, rows, texts, with_weights
from support.onnx_graphs import floats

import tensorglass as tg

MODELS = {"cnn": (cnn, pictures), "encoder": (encoder, texts)}
# About three times the relative size of one rounding error of the narrowest type.
ERRORS = {"int8": 0.04, "int16": 0.02, "dynamic": 0.04, "weights8": 0.02, "weights4": 0.25, "float16": 0.001}
ERRORS |= {"per-token": 0.04, "int4": 0.25}


def in_onnxruntime(model, samples, exact_integers=False):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.x64quantprecision", str(int(exact_integers)))
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return np.concatenate([session.run(None, feeds)[0].ravel() for feeds in samples])


def distance(got, expected):
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


def quantized(model, samples, folder, **settings):
    result = tg.quantize_model(model, folder / "q.onnx", samples, threads=1, **settings)
    onnx.checker.check_model(result.output, full_check=True)
    return result, onnx.load(result.output)


def neighbours(model):
    """For each node that computes, the operators that make its inputs and those that use its result."""
    makers = {name: node.op_type for node in model.graph.node for name in node.output}
    for node in model.graph.node:
        if not node.op_type.endswith("uantizeLinear"):
            users = {other.op_type for other in model.graph.node if node.output[0] in other.input}
            yield node, [makers.get(name) for name in node.input], users


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_float16_math_is_near_the_float_model_in_both_engines(tmp_path, name):
    """They round at different points, so they are no nearer to each other than to it."""
    build, draw = MODELS[name]
    result, written = quantized(build(), samples := draw(4), tmp_path, scheme="float16-math")
    assert 0 < result.error < 0.002
    assert distance(in_onnxruntime(written, samples), in_onnxruntime(build(), samples)) < 0.002


@pytest.mark.parametrize("name", [pytest.param("cnn", marks=pytest.mark.slow), "encoder"])
@pytest.mark.parametrize(("scheme", "target"), [*((s, "cpu") for s in ERRORS), ("int8", "qnn"), ("int16", "qnn")])
def test_the_file_is_near_the_float_model_and_the_same_in_onnxruntime(tmp_path, name, scheme, target):
    build, draw = MODELS[name]
    samples = draw(16)
    result, written = quantized(build(), samples, tmp_path, scheme=scheme, target=target)
    held_out = samples[3::4]
    expected, theirs = in_onnxruntime(build(), held_out), in_onnxruntime(written, held_out, target == "qnn")
    model = tg.compile(result.output, threads=1)
    ours = np.concatenate([model.run(feeds)["y"].ravel() for feeds in held_out])
    assert result.error == pytest.approx(distance(ours, expected), rel=0.01)
    assert 0 < result.error < ERRORS[scheme]
    assert distance(ours, theirs) < result.error / 4  # a value near a tie may round the other way
    assert result.after.file_bytes == (tmp_path / "q.onnx").stat().st_size < result.before.file_bytes
    assert written.graph.input == build().graph.input
    assert {layer.name for layer in result.layers} <= {node.name for node in written.graph.node}


@pytest.mark.parametrize("scheme", ["int8", pytest.param("dynamic", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("layer", "x", "w"),
    [
        ("MatMul", (9, 34), (34, 8)),
        ("Conv", (1, 3, 5, 5), (8, 3, 3, 3)),
        pytest.param("MatMul", (2, 9, 33), (33, 8), marks=pytest.mark.slow),
        pytest.param("Conv", (1, 32, 5, 5), (8, 32, 3, 3), marks=pytest.mark.slow),
        pytest.param("Conv<group = 4>", (1, 4, 5, 5), (8, 1, 3, 3), marks=pytest.mark.slow),
        pytest.param("Conv<group = 8>", (1, 8, 5, 5), (8, 1, 3, 3), marks=pytest.mark.slow),
    ],
)
def test_products_do_not_saturate_in_a_default_session(tmp_path, scheme, layer, x, w):
    """Inputs are near their largest. The second layer makes the first a whole integer operator.

    Half the channels saturate if an engine pairs any weights but neighbours along the depth.
    """
    random = np.random.default_rng(0)
    weights = random.choice([1, 0.95, 0.05, -0.9], w)
    by_channel = weights.T if layer == "MatMul" else weights
    by_channel[:4, ::2], by_channel[:4, 1::2] = 1, -0.05
    model = with_weights(
        f"m (float{list(x)} x) => (y) {{ h = {layer}(x, w)  y = {layer.partition('<')[0]}(h, v) }}",
        w=weights,
        v=np.eye(8).reshape(8, 8, *[1] * (len(w) - 2)),
    )
    samples = [{"x": random.uniform(0.7, 1, x).astype(np.float32)}]
    result = tg.quantize_model(model, tmp_path / "q.onnx", samples, scheme=scheme, threads=1)
    written = onnx.load(result.output)
    ours = tg.compile(written, threads=1).run(samples[0])["y"].ravel()
    assert distance(in_onnxruntime(written, samples), ours) < 2e-3

    # This holds on processors that never saturate too.
    (codes,) = (to_array(t) for t in written.graph.initializer if t.data_type == t.INT8 and tuple(t.dims) == w)
    sums = codes.T if layer == "MatMul" else np.moveaxis(codes, 1, -1).reshape(8, -1)
    largest = np.abs(sums[:, :-1:2].astype(int) + sums[:, 1::2]).max()
    assert largest > 128 if layer == "Conv<group = 8>" else 120 < largest <= 128


def test_activations_stay_narrow_between_layers_and_clamps_fold_into_ranges(tmp_path):
    result, written = quantized(cnn(), pictures(8), tmp_path, method="min-max", equalize=False)
    ranges = {tensor.name: tensor[1:] for tensor in result.tensors}
    assert ranges["b"] == ranges["c"]
    assert ranges["f"] == ranges["h"] == ranges["i"]
    for node, makers, users in neighbours(written):
        assert node.op_type != "Relu"
        if node.op_type in ("Conv", "MaxPool", "Add", "Concat", "GlobalAveragePool", "Gemm"):
            assert set(makers) == {"DequantizeLinear"}
        if node.name in ("stem", "residual") or node.op_type in ("MaxPool", "Add", "Concat"):
            assert users == {"QuantizeLinear"}


def test_a_clip_is_kept_where_a_shared_range_passes_its_bound(tmp_path):
    samples = [{"x": 10 * feeds["x"]} for feeds in pictures(8)]
    result, _ = quantized(cnn(), samples, tmp_path, method="min-max")
    assert result.error < ERRORS["int8"]


@pytest.mark.parametrize("name", MODELS)
def test_for_qnn_every_operator_is_between_dequantize_and_quantize(tmp_path, name):
    build, draw = MODELS[name]
    result, written = quantized(build(), draw(8), tmp_path, scheme="int16", target="qnn")
    for node, makers, users in neighbours(written):
        assert set(makers[:1] if node.op_type in ("Gather", "Reshape") else makers) == {"DequantizeLinear"}, node
        assert users == {"QuantizeLinear"}, node
    if name == "encoder":
        assert ("e", "uint16", 2**-16, 0) in result.tensors


def test_bias_correction_removes_the_mean_error(tmp_path):
    model = with_weights("m (float[n, 64] x) => (float[n, 8] y) { y = MatMul(x, w) }", w=floats(64, 8))
    samples = [{"x": 5 + floats(32, 64, seed=i)} for i in range(8)]
    plain, corrected = (
        quantized(model, samples, tmp_path, scheme="weights4", bias_correction=on, gptq=False)[0].error
        for on in (False, True)
    )
    assert corrected < plain / 3  # the mean is five times the deviation


def test_a_channel_of_vanishing_weights_keeps_its_bias(tmp_path):
    w = floats(16, 4) * [1, 1e-12, 0, 1]
    model = with_weights("m (float[n, 16] x) => (float[n, 4] y) { y = Gemm(x, w, b) }", w=w, b=[0, 7, -3, 0])
    _, written = quantized(model, rows(4), tmp_path)
    np.testing.assert_allclose(in_onnxruntime(written, rows(1)).reshape(-1, 4)[:, 1:3], [[7, -3]] * 8, rtol=1e-5)


def merged():
    """Both branches read `w` and `table`, and each transposes `v` for itself."""
    first = "e{0} = Gather(table, ids)  p{0} = MatMul(h, w)  q{0} = Add(p{0}, e{0})"
    return with_weights(
        f"""m (float[n, 64] x, int64[n] ids, bool cached) => (float[n, 64] y) {{
            [outer] h = MatMul(x, u)
            y = If(cached) <
                then_branch = t () => (a) {{ {first.format(1)}  a = Gemm<transB = 1>(q1, v, bias) }},
                else_branch = e () => (b) {{ {first.format(2)}  r = Relu(q2)  b = Gemm<transB = 1>(r, v, bias) }}
            >
        }}""",
        **{name: floats(64, 64, seed=seed) / 8 for seed, name in enumerate(("u", "v", "w", "table"))},
        bias=floats(64),
    )


def steps(count, cached):
    return [{"x": floats(8, 64, seed=i), "ids": np.arange(i, i + 8), "cached": np.array(cached)} for i in range(count)]


@pytest.mark.parametrize("scheme", [s if s == "int8" else pytest.param(s, marks=pytest.mark.slow) for s in ERRORS])
def test_branches_share_their_narrow_weights_and_need_no_sample_to_take_them(tmp_path, scheme):
    result, written = quantized(merged(), steps(8, False), tmp_path, scheme=scheme)
    weights = [tensor for tensor in written.graph.initializer if np.prod(tensor.dims) >= 64 * 32]  # int4 packs a table
    assert len(result.layers) == len(weights) == 4
    assert onnx.TensorProto.FLOAT not in {tensor.data_type for tensor in weights}
    model = tg.compile(written, threads=1)
    for samples in (steps(2, False), steps(2, True)):
        expected = in_onnxruntime(merged(), samples)
        ours = np.concatenate([model.run(feeds)["y"].ravel() for feeds in samples])
        assert 0 < distance(ours, expected) < ERRORS[scheme]
        for exact in (False, True):
            assert distance(in_onnxruntime(written, samples, exact), ours) < distance(ours, expected) / 4


def test_a_budget_holds_in_the_branch_that_no_sample_takes(tmp_path):
    model = with_weights(
        """m (float[n, 16] x, bool c) => (float[n, 16] y) {
            y = If(c) <
                then_branch = t () => (a) { [fragile] p = MatMul(x, w)  s = Tanh(p)  [sturdy] a = MatMul(s, v) },
                else_branch = e () => (b) { q = MatMul(x, w)  r = Relu(q)  b = MatMul(r, v) }
            >
        }""",
        w=floats(16, 16) / 4 * ([[0.01]] + [[1]] * 15),
        v=floats(16, 16, seed=1),
    )
    taken, other = (
        [{"x": f["x"] * np.float32([100] + [1] * 15), "c": np.array(c)} for f in rows(8)] for c in (False, True)
    )
    result, written = quantized(model, taken, tmp_path, max_error=0.03)
    assert [(layer.name, layer.quantized) for layer in result.layers] == [("fragile", False), ("sturdy", True)]
    assert distance(in_onnxruntime(written, other), in_onnxruntime(model, other)) < 0.03


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["int8", "weights8"])
def test_the_body_of_a_loop_is_quantized(tmp_path, scheme):
    model = with_weights(
        """m (float[n, 16] x) => (float[n, 16] y) <int64 turns = {3}> {
            y = Loop(turns, "", x) <body = b (int64 i, bool c, float[n, 16] v) => (bool more, float[n, 16] next) {
                more = Identity(c)  [step] p = MatMul(v, w)  next = Tanh(p)
            }>
        }""",
        w=floats(16, 16) / 4,
    )
    result, written = quantized(model, rows(8), tmp_path, scheme=scheme, max_error=0.1)
    assert [(layer.name, layer.quantized) for layer in result.layers] == [("step", True)]
    assert 0 < distance(in_onnxruntime(written, rows(2)), in_onnxruntime(model, rows(2))) < ERRORS[scheme]
