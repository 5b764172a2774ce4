"""The qnn target's rules. Each case is also put to the real provider, where that is installed."""

import contextlib
import importlib

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import tensorglass as tg
from tensorglass.targets.prediction import predict
from tensorglass.targets.preprocessing import build_view
from tensorglass.targets.qnn import QnnTarget, plugin, vendor, worker
from tensorglass.targets.qnn.socs import SOCS
from tensorglass.targets.source import open_source
from tensorglass.targets.target import ProviderError

needs_qnn = pytest.mark.skipif(not plugin.is_installed(), reason="needs onnxruntime-qnn")
MEBIBYTE = 1 << 20


def model_of(text, opset=20, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> test {text}')
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def view_of(model):
    return build_view(open_source(model))


def causes_of(model):
    rejections = predict(view_of(model), QnnTarget()).rejections
    return {ground.rule.cause for grounds in rejections.values() for ground in grounds}


def unary(body, x="float[2,4]", y=None, constants=""):
    return f"({x} x) => ({y or x} y) {constants and f'<{constants}>'} {{ {body} }}"


IMAGE, RANK_5, RANK_6 = "float[1,2,4,4]", "float[2,2,2,2,2]", "float[2,2,2,2,2,2]"
GELU = "a = Div(x, r) b = Erf(a) c = Add(b, one) d = Mul(x, c) y = Mul(d, half)"
SHUFFLE = "a = Reshape(x, s) b = Transpose<perm=[0,1,4,2,5,3]>(a) y = Reshape(b, t)"
LSTM = "(float[3,1,2] x, float[1,8,2] w, float[1,8,2] r) => (float[3,1,1,2] y) {{ y = LSTM<hidden_size=2{}>(x, w, r) }}"
WEIGHTS = "int8[4,4] w = {1,2,3,4,5,6,7,8,9,1,2,3,4,5,6,7}, float[4] s = {1,2,3,4}, float k = {0.5}, uint8 z = {3}"
QUANTIZED = "q = QuantizeLinear(x, k, z) a = DequantizeLinear(q, k, z) b = DequantizeLinear(w, s) c = MatMul(a, b) "
DYNAMIC = "q, m, n = DynamicQuantizeLinear(x) a = MatMulInteger(q, w, n) b = Cast<to=1>(a) c = Mul(m, k) y = Mul(b, c)"


def shuffle(batch):
    constants = f"int64[6] s = {{{batch},4,2,2,4,4}}, int64[4] t = {{{batch},4,8,8}}"
    return unary(SHUFFLE, f"float[{batch},16,4,4]", f"float[{batch},4,8,8]", constants)


BRANCH = """y = If(c) <then_branch = t () => (float[2] p) {{ p = Add(x, {}) }},
    else_branch = e () => (float[2] q) {{ q = Neg(x) }}>"""


def branching(captured, before=""):
    return f"(float[2] x, bool c) => (float[2] y) <float[2] w = {{1, 2}}> {{ {before} {BRANCH.format(captured)} }}"


CASES = {
    "a branch reads an accepted node": (branching("a", "a = Tanh(x)"), None),
    "a branch reads a constant": (branching("w"), "subgraph"),
    "a branch reads a refused node": (branching("a", "a = Hardmax(x)"), "subgraph unsupported-operator"),
    "static": (unary("y = Relu(x)"), None),
    "symbolic": (unary("y = Relu(x)", "float[n,4]"), "symbolic-size"),
    "trilu": (unary("y = Trilu(x)"), "unsupported-operator"),
    "lone erf": (unary("y = Erf(x)"), "unsupported-operator"),
    "erf of a gelu": (unary(GELU, constants="float r = {1.4142135}, float one = {1}, float half = {0.5}"), None),
    "erf of no gelu": (unary("a = Erf(x) y = Mul(x, a)"), "unsupported-operator"),
    "rank 5": (unary("y = Relu(x)", RANK_5), None),
    "rank 6": (unary("y = Relu(x)", RANK_6), "rank"),
    "rank 5 tanh": (unary("y = Tanh(x)", RANK_5), "rank"),
    "rank 6 with a unit axis": (shuffle(1), None),
    "rank 6 without one": (shuffle(2), "rank"),
    "int64 sum": (unary("y = Add(x, x)", "int64[2]"), None),
    "int8 sum": (unary("y = Add(x, x)", "int8[2]"), "dtype"),
    "float64": (unary("y = Relu(x)", "double[2]"), "dtype"),
    "int64 inside": (unary("a = Cast<to=7>(x) b = Add(a, a) y = Cast<to=1>(b)"), None),
    "int64 output": (unary("y = Cast<to=7>(x)", y="int64[2,4]"), "dtype"),
    "constant bound": (unary("y = Clip(x, low)", constants="float low = {0.5}"), None),
    "varying bound": ("(float[2] x, float low) => (float[2] y) { y = Clip(x, low) }", "non-constant-input"),
    "first index": (unary("y = ArgMax(x)", y="int64[1,4]"), None),
    "last index": (unary("y = ArgMax<select_last_index=1>(x)", y="int64[1,4]"), "attribute"),
    "pool": (unary("y = MaxPool<kernel_shape=[3,3]>(x)", IMAGE, "float[1,2,2,2]"), None),
    "dilated": (unary("y = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(x)", IMAGE, "float[1,2,2,2]"), "attribute"),
    "einsum product": (unary('y = Einsum<equation="ij,kj->ik">(x, x)', y="float[2,2]"), None),
    "einsum sum": (unary('y = Einsum<equation="ij->i">(x)', y="float[2]"), "attribute"),
    "lstm": (LSTM.format(""), None),
    "lstm spelt out": (LSTM.format(', activations=["Sigmoid","Tanh","Tanh"]'), "attribute"),
    "weights alone": (unary("a = DequantizeLinear(w, s) y = MatMul(x, a)", constants=WEIGHTS), "quantization"),
    "quantized product": (
        unary(QUANTIZED + "d = QuantizeLinear(c, k, z) y = DequantizeLinear(d, k, z)", constants=WEIGHTS),
        "edge-quantization",
    ),
    "dynamic product": (unary(DYNAMIC, constants=WEIGHTS), None),
    "lone quantizer": (
        unary("a = Erf(x) y = QuantizeLinear(a, k, z)", y="uint8[2,4]", constants=WEIGHTS),
        "unsupported-operator trivial-partition",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_cause(name):
    text, causes = CASES[name]
    assert causes_of(model_of(text)) == set((causes or "").split())


@pytest.mark.slow
@needs_qnn
@pytest.mark.parametrize("name", CASES)
def test_the_provider_agrees_on_every_node(name, tmp_path):
    view = view_of(model_of(CASES[name][0]))
    with contextlib.chdir(tmp_path):
        answer = worker.open_session(str(view.source.save(tmp_path / "model.onnx")), "SM8650", "assign")
    accepted = predict(view, QnnTarget()).accepted
    assert vendor.read_assignment(view, answer).accepted == {node.name: node in accepted for node in view.nodes}


def test_a_repair_leaves_the_quantizers_at_the_edges_alone(tmp_path):
    text = "q = QuantizeLinear(x, k, z) a = DequantizeLinear(q, k, z) c = Relu(a) d = QuantizeLinear(c, k, z) "
    image = "float[1,3,4,4]"
    model = model_of(unary(text + "y = DequantizeLinear(d, k, z)", image, image, WEIGHTS))
    placement = tg.place(model, "qnn", confirm=False, fix=tmp_path / "fixed.onnx")
    assert [node.op_type for node in placement.nodes] == [node.op_type for node in model.graph.node]


def test_every_rule_has_a_reason_a_source_and_a_remedy():
    assert all(rule.reason and rule.source and rule.remedy for rule in QnnTarget.rules)


def test_an_unknown_soc_lists_the_known_ones():
    with pytest.raises(tg.InputError, match=", ".join(SOCS)):
        QnnTarget("SM1")


def convolution(side):
    text = unary("y = Conv<pads=[1,1,1,1]>(x, w)", f"float[1,64,{side},{side}]")
    return model_of(text, w=np.random.default_rng(0).normal(size=(64, 64, 3, 3)).astype(np.float32))


def traffic_of(model):
    (partition,) = predict(view_of(model), QnnTarget()).partitions
    return QnnTarget().traffic(partition)


@pytest.mark.parametrize(
    ("side", "read", "written", "spilled"),
    [(128, 4_272_128, 4_194_304, 0), (256, 25_976_832, 25_821_184, 9_043_968)],
)
def test_traffic_is_near_the_summary_of_onnxruntime_qnn_2_5(side, read, written, spilled):
    assert traffic_of(convolution(side)) == pytest.approx((read, written, spilled), rel=0.1)


def test_a_tensor_that_waits_is_spilled_once():
    # Each tensor takes 4 MiB as float16, and 6 MiB fit: `a` waits while b and c pass.
    text = unary("a = Exp(x) b = Sin(a) c = Cos(b) y = Add(a, c)", "float[2048,1024]")
    assert traffic_of(model_of(text)) == (10 * MEBIBYTE, 10 * MEBIBYTE, 2 * MEBIBYTE)


def test_a_table_costs_only_the_rows_looked_up():
    model = model_of(unary("y = Gather(w, x)", "int32[2]", "float[2,8]"), w=np.ones((1000, 8), np.float32))
    assert traffic_of(model).read == 2 * 4 + 2 * 8 * 2


def test_the_summaries_of_partitions_are_added():
    summary = "== DDR bandwidth summary ==\nspill_bytes=1\nfill_bytes=2\nwrite_total_bytes=3\nread_total_bytes=4\n"
    totals = {"spill_bytes": 2, "fill_bytes": 4, "write_total_bytes": 6, "read_total_bytes": 8}
    assert vendor.ddr_summary(summary * 2) == totals
    assert vendor.ddr_summary("Completed stage: Completion") is None


def test_verdicts_reach_renamed_and_fused_nodes():
    view = view_of(model_of(unary("[a] a = Exp(x) [b] b = Sin(a) [c] c = Cos(b) [d] y = Erf(c)")))
    answer = {
        "partitions": [["a_token_7", "fusion"]],
        "refused": ["d"],
        "outputs": {"a": ["a"], "fusion": ["c"], "d": ["y"]},
        "reasons": {"d": "no builder"},
        "provider": "",
    }
    assignment = vendor.read_assignment(view, answer)
    assert assignment.accepted == {"a": True, "b": True, "c": True, "d": False}
    assert assignment.reasons == {"d": "no builder"}


@needs_qnn
@pytest.mark.parametrize(
    ("program", "seconds", "message"),
    [("import os; os.abort()", 60, "crashed"), ("import time; time.sleep(60)", 0.2, "no answer in 0.2 s")],
)
def test_the_prediction_outlives_the_compiler(monkeypatch, tmp_path, program, seconds, message):
    (tmp_path / f"broken_{int(seconds)}.py").write_text(f"def open_session(model, soc, mode): {program}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(vendor, "worker", importlib.import_module(f"broken_{int(seconds)}"))
    monkeypatch.setattr(vendor, "ASSIGN_SECONDS", seconds)
    placement = tg.place(model_of(CASES["static"][0]), "qnn")
    assert message in placement.provider_error
    assert (placement.confirmed, placement.partitions) == (False, 1)


@pytest.mark.slow
@needs_qnn
@pytest.mark.parametrize("name", ["trilu", "lone erf", "rank 6 without one"])
def test_a_repaired_model_is_one_partition(name, tmp_path):
    placement = tg.place(model_of(CASES[name][0]), "qnn", fix=tmp_path / "fixed.onnx")
    assert placement.before.partitions == 0
    assert (placement.confirmed, placement.partitions) == (True, 1)
    assert all(node.accepted for node in placement.nodes)


@pytest.mark.slow
@needs_qnn
def test_a_context_binary_is_written_bare_or_in_a_model(tmp_path):
    view = view_of(convolution(8))
    bare = QnnTarget().compile_context(view, tmp_path / "model.bin")
    assert bare.file_bytes == (tmp_path / "model.bin").stat().st_size > 64 * 64 * 9 * 2
    QnnTarget("SM8550").compile_context(view, tmp_path / "model.onnx")
    assert [node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node] == ["EPContext"]


@pytest.mark.slow
@needs_qnn
def test_nothing_is_written_if_nothing_is_taken(tmp_path):
    with pytest.raises(ProviderError, match="takes no node"):
        QnnTarget().compile_context(view_of(model_of(CASES["trilu"][0])), tmp_path / "model.bin")
    assert not list(tmp_path.iterdir())
