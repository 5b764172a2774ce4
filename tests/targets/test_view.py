"""The graph as a provider sees it, held to what ONNX Runtime itself makes of the same models."""

from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.helper import make_node as node
from support.onnx_models import make_model

import tensorglass as tg
from tensorglass.targets.preprocessing import build_view
from tensorglass.targets.source import open_source

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.uniform(0.5, 1.5, shape).astype(np.float32)


def chain(*steps, x=(1, 4, 6, 6), opset=21, shapes=None):
    """Each step is an op type, its operands after the previous result, and perhaps attributes. A number among the
    operands is the result of that step, with 0 for the input. A leading None leaves the previous result out."""
    nodes, constants, names = [], {}, ["x", *(f"t{n}" for n in range(1, len(steps))), "y"]
    for number, (op_type, *operands) in enumerate(steps):
        attributes = operands.pop() if operands and isinstance(operands[-1], dict) else {}
        inputs = [] if operands and operands[0] is None else [names[number]]
        for operand in operands:
            if isinstance(operand, int):
                inputs.append(names[operand])
            elif operand is not None:
                inputs.append(f"c{len(constants)}")
                constants[inputs[-1]] = operand
        nodes.append(node(op_type, inputs, [names[number + 1]], f"{op_type}{number + 1}", **attributes))
    return make_model(nodes, {"x": floats(*x)}, ["y"], constants, opset, shapes)


def view_of(model, version=None, **pins):
    return build_view(open_source(model, **pins), version)


f32, ints = np.float32, np.array
NORM = ("BatchNormalization", floats(4), floats(4), floats(4), floats(4))
GELU = ("Div", f32(2**0.5)), ("Erf",), ("Add", f32(1)), ("Mul", 0), ("Mul", f32(0.5))
LAYER_NORM = (
    *(("ReduceMean", {"axes": [-1]}), ("Sub", None, 0, 1), ("Pow", f32(2)), ("ReduceMean", {"axes": [-1]})),
    *(("Add", f32(1e-5)), ("Sqrt",), ("Div", None, 2, 6), ("Mul", floats(6)), ("Add", floats(6))),
)
FLATTEN = ("Shape",), ("Gather", ints(0)), ("Unsqueeze", ints([0])), ("Concat", ints([-1]), {"axis": 0})
MODELS = {
    "conv_norm": chain(("Conv", floats(4, 4, 3, 3)), NORM, ("Mul", floats(4, 1, 1)), ("Add", floats(1, 4, 1, 1))),
    "transposed_conv_norm": chain(("ConvTranspose", floats(4, 2, 3, 3), {"group": 2}), NORM),
    "conv_used_twice": chain(("Conv", floats(4, 4, 1, 1)), NORM, ("Add", 1)),
    "pad_conv": chain(("Pad", ints([0, 0, 1, 1, 0, 0, 1, 1])), ("Conv", floats(4, 4, 3, 3))),
    "no_ops": chain(("Relu",), ("Identity",), ("Cast", {"to": 1}), ("Mul", f32(1)), ("Tanh",), ("Identity",)),
    "relu_clip": chain(("Relu",), ("Clip", f32(-1), f32(6))),
    "equal_nodes": chain(("Tanh",), ("Tanh", None, 0), ("Add", 1)),
    "gemm": chain(("MatMul", floats(6, 3)), ("Add", floats(3)), x=(2, 6)),
    "batched_gemm": chain(("MatMul", floats(6, 3)), ("Add", floats(3))),
    "symbolic_matmul": chain(("MatMul", floats(6, 3)), ("Add", floats(3)), shapes={"x": ("n", "m", 6, 6)}),
    "static_shape": chain(*FLATTEN, ("Reshape", None, 0, 4)),
    "symbolic_shape": chain(*FLATTEN, ("Reshape", None, 0, 4), shapes={"x": ("n", 4, 6, 6)}),
    "gelu": chain(*GELU),
    "old_gelu": chain(*GELU, opset=17),
    "layer_norm": chain(*LAYER_NORM, opset=17),
    "old_layer_norm": chain(*LAYER_NORM, opset=13),
    "shared_dequantize": chain(
        *(("QuantizeLinear", f32(0.1)), ("DequantizeLinear", f32(0.1)), ("Tanh",), ("Sin", None, 2), ("Add", 3))
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_view_is_what_onnxruntime_makes(name, tmp_path):
    ort = pytest.importorskip("onnxruntime", "1.32")
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "basic.onnx"), 3
    ort.InferenceSession(MODELS[name].SerializeToString(), options, providers=["CPUExecutionProvider"])
    theirs, ours = onnx.load(tmp_path / "basic.onnx").graph, view_of(MODELS[name])

    assert Counter(n.op_type for n in ours.nodes) == Counter(n.op_type for n in theirs.node)
    if len(ours.nodes) == 1:
        stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in theirs.initializer}
        for tensor, their_name in zip(ours.nodes[0].reads[1:], theirs.node[0].input[1:], strict=True):
            np.testing.assert_allclose(tensor.value, stored[their_name], rtol=1e-5, atol=1e-6)


def test_a_fused_node_stands_for_its_layers_and_their_work():
    (conv,) = view_of(MODELS["conv_norm"]).nodes
    assert conv.layers == ("Conv1", "BatchNormalization2", "Mul3", "Add4")
    assert conv.flops == 2 * (4 * 4 * 4) * (4 * 3 * 3)


def test_an_older_runtime_fuses_less():
    assert [n.op_type for n in view_of(MODELS["batched_gemm"], (1, 22)).nodes] == ["MatMul", "Add"]


def test_a_shape_that_inference_loses_is_traced_to_the_sizes_upstream():
    model = chain(("Reshape", ints([-1, 6])), ("Relu",), shapes={"x": ("batch", 4, "rows", 6)})
    (y,) = view_of(model).outputs
    assert (y.shape, y.symbols) == (("?", 6), ("batch", "rows"))
    assert view_of(model, dims={"batch": 2}).outputs[0].symbols == ("rows",)
    assert view_of(model, dims={"batch": 2, "rows": 3}).outputs[0].shape == (24, 6)


def test_a_size_pinned_to_zero_is_static():
    model = chain(("Relu",), x=(1, 2), shapes={"x": ("past", 2)})
    assert view_of(model, dims={"past": 0}).outputs[0].shape == (0, 2)


def test_a_contributed_operator_has_a_shape_and_an_unknown_one_has_none():
    model = chain(("FastGelu", {"domain": "com.microsoft"}), ("Relu",))
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    assert view_of(model).outputs[0].shape == (1, 4, 6, 6)

    model = chain(("MatMul", floats(6, 3)), ("Mystery", {"domain": "mine"}))
    model.opset_import.append(helper.make_opsetid("mine", 1))
    view = view_of(model)
    assert view.outputs[0].shape is None and "Mystery" in view.notes[0]
    assert view.nodes[0].flops == 2 * 24 * 6 * 3


def test_a_subgraph_is_one_node_until_its_condition_is_pinned():
    def branch(op_type):
        return helper.make_graph([node(op_type, ["h"], [op_type])], op_type, [], [onnx.ValueInfoProto(name=op_type)])

    nodes = [node("Relu", ["x"], ["h"]), node("If", ["c"], ["y"], then_branch=branch("Sin"), else_branch=branch("Cos"))]
    model = make_model(nodes, {"x": floats(3), "c": np.array(True)})
    relu, choice = view_of(model).nodes
    assert choice.captures == relu.outputs and relu.outputs[0].consumers == [choice] and choice.flops > 0
    assert [n.op_type for n in view_of(model, values={"c": False}).nodes] == ["Relu", "Cos"]


def test_functions_are_inlined_and_every_node_gets_a_name():
    body = [node("Sin", ["a"], ["b"]), node("Cos", ["b"], ["c"])]
    function = helper.make_function("mine", "F", ["a"], ["c"], body, [helper.make_opsetid("", 21)])
    calls = [node("F", ["x"], ["h"], domain="mine"), node("F", ["h"], ["y"], domain="mine")]
    view = view_of(make_model(calls, {"x": floats(3)}, functions=[function]))
    assert [n.op_type for n in view.nodes] == ["Sin", "Cos"] * 2
    assert [n.name for n in view.nodes] == [n.name for n in view.source.proto.graph.node] == list(view.layers)


@pytest.mark.parametrize("external", [False, True])
def test_large_weights_stay_in_their_file(tmp_path, external):
    weights = floats(6, 5000)
    model = chain(("MatMul", weights))
    model.graph.initializer[0].data_location = onnx.TensorProto.DEFAULT
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=external)
    view = view_of(tmp_path / "m.onnx")

    assert view.source.proto.ByteSize() < 1000
    assert view.nodes[0].inputs[1].is_external == external
    np.testing.assert_array_equal(view.nodes[0].constant(1), weights)
    np.testing.assert_array_equal(numpy_helper.to_array(view.source.complete().graph.initializer[0]), weights)


def test_a_truncated_file_and_an_invalid_model_are_errors(tmp_path):
    (tmp_path / "m.onnx").write_bytes(chain(("MatMul", floats(6, 5000))).SerializeToString()[:-9000])
    with pytest.raises(tg.ModelError, match=r"m\.onnx: it is truncated"):
        view_of(tmp_path / "m.onnx")
    with pytest.raises(tg.ShapeError, match="MatMul1"):
        view_of(chain(("MatMul", floats(7, 3))))
