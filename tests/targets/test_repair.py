"""Whole models through the repair: what it pins, keeps, refuses and reports."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support import decoders
from support.onnx_models import assert_same, make_model, run_onnxruntime
from support.repairs import Refusing, reals, refused_ops, repair_and_compare, single, up_to_rank, without

import tensorglass as tg
from tensorglass.formats.onnx.writer import saving
from tensorglass.targets.coreml import CoreMlTarget
from tensorglass.targets.prediction import predict
from tensorglass.targets.preprocessing import build_view
from tensorglass.targets.qnn import QnnTarget
from tensorglass.targets.repair import repair
from tensorglass.targets.source import open_source

MAY_2025 = CoreMlTarget(model_format="MLProgram", ort_version="1.22", static_shapes=True)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.onnx"


def node(op, inputs, output, **attributes):
    return helper.make_node(op, inputs.split(), output.split(), output.split()[0] + "_node", **attributes)


def compute_share(source, target):
    view = build_view(open_source(source), target.runtime_version)
    return sum(n.flops for n in predict(view, target).accepted) / sum(n.flops for n in view.nodes)


def language_model():
    """Symbolic sizes, shape arithmetic, and a vocabulary past Core ML's limit."""
    nodes = [
        node("Gather", "table ids", "x"),
        node("Neg", "x", "n"),
        node("Shape", "ids", "sizes"),
        node("Concat", "sizes rest", "shape", axis=0),
        node("Reshape", "n shape", "h"),
        node("MatMul", "h head", "y"),
    ]
    feeds = {"ids": np.array([[0, 16383, 16384, 19999, -1]])}
    constants = {"table": reals(20000, 32), "head": reals(32, 20000), "rest": [-1]}
    return make_model(nodes, feeds, constants=constants, opset=17, shapes={"ids": ("batch", "length")}), feeds


def test_large_vocabulary_reaches_core_ml(out):
    model, feeds = language_model()
    assert compute_share(model, MAY_2025) < 0.01
    report = repair(open_source(model, dims={"batch": 1, "length": 5}), MAY_2025, out)
    assert compute_share(out, MAY_2025) > 0.999
    assert_same(run_onnxruntime(onnx.load(out), feeds), run_onnxruntime(model, feeds))
    assert report.needed_sizes == ()
    assert report.changes["folded shape arithmetic and constants"] == 2
    assert json.loads(json.dumps(report.to_json()))["files"] == [str(out)]


def test_sizes_that_are_still_needed_are_named(out):
    model, feeds = language_model()
    assert repair(open_source(model, dims={"batch": 1}), MAY_2025, out).needed_sizes == ("length",)
    assert_same(run_onnxruntime(onnx.load(out), feeds), run_onnxruntime(model, feeds))


@pytest.mark.parametrize("values", [{}, {"use_cache_branch": [True]}], ids=["branching", "pinned"])
def test_decoder_with_a_branch(out, values):
    model = decoders.decoder("merged")
    feeds = {"input_ids": np.array([[7, 259]]), "attention_mask": np.ones((1, 5), np.int64)}
    feeds |= {"position_ids": np.array([[3, 4]])} | {x: reals(1, 1, 3, 8, seed=len(x)) for x in decoders.PASTS}
    branch = {"use_cache_branch": np.array([True])}
    given = feeds if values else feeds | branch
    repair(open_source(model, {name: x.shape for name, x in feeds.items()}, values=values), MAY_2025, out, given)
    assert_same(run_onnxruntime(onnx.load(out), given), run_onnxruntime(model, feeds | branch))
    assert ("If" in {n.op_type for n in onnx.load(out).graph.node}) == (not values)


def test_accepted_nodes_and_all_names_stay(out):
    nodes = [node("Relu", "x", "a"), node("Neg", "a", "b"), node("Tanh", "b", "y")]
    model = make_model(nodes, feeds := {"x": reals(3)})
    model.metadata_props.add(key="author", value="someone")
    result, report, _ = repair_and_compare(out, model, feeds, without("Neg"))
    first, middle, last = result.graph.node
    assert [first, last] == nodes[::2]
    assert (middle.name, middle.op_type, middle.output) == ("b_node", "Mul", ["b"])
    assert result.metadata_props == model.metadata_props
    assert (report.changes, report.notes) == ({"wrote Neg as a product with -1": 1}, ())


def test_rewrite_that_is_no_better_is_dropped(out):
    model, feeds = single("Neg", [reals(3)])
    result, report, refused = repair_and_compare(out, model, feeds, Refusing(lambda _: True))
    assert (result.graph.node, report.changes, refused) == (model.graph.node, {}, ["Neg"])


def windows(between=()):
    """An image cut into windows by way of six axes."""
    nodes = [
        node("Reshape", "x six", "a"),
        *between,
        node("Transpose", "e" if between else "a", "b", perm=[0, 2, 4, 1, 3, 5]),
        node("Relu", "b", "c"),
        node("Reshape", "c four", "y"),
    ]
    constants = {"six": [2, 3, 2, 2, 2, 2], "four": [8, 3, 2, 2], "scale": np.float32(0.05), "zero": np.uint8(128)}
    feeds = {"x": reals(2, 3, 4, 4)}
    return make_model(nodes, feeds, constants=constants), feeds


def test_reshapes_between_lowered_nodes_cancel(out):
    assert not repair_and_compare(out, *windows(), up_to_rank(4))[2]


def test_quantizers_stay(out):
    rounding = [node("QuantizeLinear", "a scale zero", "q"), node("DequantizeLinear", "q scale zero", "e")]
    result, _, refused = repair_and_compare(out, *windows(rounding), up_to_rank(4))
    assert not refused
    assert [n.op_type for n in result.graph.node if "Linear" in n.op_type] == ["QuantizeLinear", "DequantizeLinear"]


def test_weights_of_a_quantized_model_stay_quantized(out):
    nodes = [
        node("QuantizeLinear", "x scale", "q"),
        node("DequantizeLinear", "q scale", "a"),
        node("DequantizeLinear", "w scale", "b"),
        node("MatMul", "a b", "y"),
    ]
    constants = {"scale": np.float32(0.1), "w": np.arange(12, dtype=np.uint8).reshape(3, 4)}
    model = make_model(nodes, feeds := {"x": reals(2, 3)}, constants=constants)
    assert list(repair_and_compare(out, model, feeds, without("DequantizeLinear"))[0].graph.node) == nodes


def has_int64(n):
    return any(x.dtype == "int64" for x in (*n.reads, *n.writes))


def integer_model():
    nodes = [node("Add", "x three", "a"), node("Mul", "a a", "y")]
    return make_model(nodes, feeds := {"x": np.array([-5, 0, 9])}, constants={"three": 3}), feeds


def test_int64_is_narrowed_inside_the_graph(out):
    target = Refusing(lambda n: n.op_type != "Cast" and has_int64(n))
    result, report, refused = repair_and_compare(out, *integer_model(), target)
    assert ([n.op_type for n in result.graph.node], refused) == (["Cast", "Add", "Mul", "Cast"], [])
    assert all("fit in 32 bits" in note for note in report.notes)


def test_inputs_and_outputs_are_narrowed_only_if_the_target_needs_it(out):
    report = repair(open_source(integer_model()[0]), target := Refusing(has_int64), out)
    result = onnx.load(out)
    assert not refused_ops(result, target)
    assert [(x.name, x.type.tensor_type.elem_type) for x in (*result.graph.input, *result.graph.output)] == [
        ("x", TensorProto.INT32),
        ("y", TensorProto.INT32),
    ]
    assert any("input 'x' int32" in note for note in report.notes)
    assert run_onnxruntime(result, {"x": np.array([-5, 0, 9], np.int32)})[0].tolist() == [4, 9, 144]


def test_nothing_is_written_if_the_results_differ(out):
    out.write_bytes(b"earlier")
    with pytest.raises(tg.ModelError, match=r"(?s)output 'y' differs.*nothing was written.*fit in 32 bits"):
        repair(open_source(integer_model()[0]), Refusing(has_int64), out, {"x": np.array([1, 2, 2**20])})
    assert [path.read_bytes() for path in out.parent.iterdir()] == [b"earlier"]


@pytest.mark.parametrize(
    ("op", "operands", "options"),
    [
        ("Softmax", [reals(2, 3, 4)], {"opset": 11}),
        ("Softmax", [reals(2, 3)], {"opset": 11}),
        ("ReduceSum", [reals(2, 3)], {"opset": 11, "axes": [-1], "keepdims": 0}),
        ("Split", [reals(4, 3)], {"opset": 13, "outputs": 2}),
        ("Split", [reals(4, 3)], {"opset": 11, "outputs": 2, "split": [1, 3]}),
        ("Clip", [reals(9)], {"opset": 9, "min": -0.5}),
        ("Slice", [reals(9)], {"opset": 9, "starts": [1], "ends": [4]}),
        ("Pad", [reals(4)], {"opset": 9, "pads": [1, 2], "value": 3.0}),
        ("Upsample", [reals(1, 1, 2, 2), np.float32([1, 1, 2, 2])], {"opset": 9}),
        ("TopK", [reals(9)], {"opset": 9, "k": 2, "outputs": 2}),
    ],
)
def test_old_opsets_keep_their_meaning(out, op, operands, options):
    repair_and_compare(out, *single(op, operands, **options), without(""))


def test_normalization_is_kept_from_fusing_into_what_the_target_lacks(out):
    nodes = [
        node("ReduceMean", "x", "mean", axes=[-1]),
        node("Sub", "x mean", "d"),
        node("Pow", "d two", "squares"),
        node("ReduceMean", "squares", "variance", axes=[-1]),
        node("Add", "variance epsilon", "v"),
        node("Sqrt", "v", "spread"),
        node("Div", "d spread", "n"),
        node("Mul", "n gain", "m"),
        node("Add", "m bias", "y"),
    ]
    constants = {"two": np.float32(2), "epsilon": np.float32(1e-5), "gain": reals(4), "bias": reals(4, seed=1)}
    model = make_model(nodes, feeds := {"x": reals(2, 4)}, constants=constants, opset=11)
    assert not repair_and_compare(out, model, feeds, without("LayerNormalization"))[2]


def test_weights_past_the_limit_go_beside_the_model(out, monkeypatch):
    monkeypatch.setattr(saving, "INLINE_LIMIT", 100)
    model, feeds = single("MatMul", [reals(2, 64), reals(64, 64)])
    _, report, _ = repair_and_compare(out, model, feeds, without(""))
    assert report.files == (str(out), f"{out}.data")


@pytest.mark.parametrize(
    ("name", "inputs", "message"),
    [
        ("out.mil", {}, "ends in .onnx"),
        ("absent/out.onnx", {}, "there is no folder"),
        ("model.onnx", {}, "the model itself"),
        ("out.onnx", {"z": np.zeros(1)}, "no input named 'z'"),
        ("out.onnx", {"x1": np.array([5])}, "Pass inputs that it runs on"),
    ],
)
def test_bad_requests(tmp_path, name, inputs, message):
    onnx.save(single("Gather", [reals(3), [0]], fed=[1])[0], tmp_path / "model.onnx")
    with pytest.raises(tg.InputError, match=message):
        repair(open_source(tmp_path / "model.onnx"), without(""), tmp_path / name, inputs)
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


def between_products(op):
    nodes = [node("MatMul", "x w", "a"), node(op, "a", "b"), node("MatMul", "b w", "y")]
    return make_model(nodes, feeds := {"x": reals(2, 8, 8)}, constants={"w": reals(8, 8)}, opset=17), feeds


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", [between_products("Trilu"), between_products("Erf"), windows()], ids=["Trilu", "Erf", "rank"]
)
def test_the_real_qnn_provider_takes_the_result_whole(out, case):
    target = QnnTarget()
    if reason := target.unavailable():
        pytest.skip(reason)
    assert refused_ops(case[0], target)
    repair_and_compare(out, *case, target)
    answer = target.confirm(build_view(open_source(out)))
    assert answer.partitions == 1
    assert answer.accepted
    assert all(answer.accepted.values())
