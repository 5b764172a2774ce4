"""Rare parts of the ONNX format, on their way through the editable graph."""

import cProfile
import pstats

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support.onnx_graphs import floats, parse
from support.repairs import Refusing, without

import tensorglass as tg
from tensorglass.formats.onnx import OnnxModel
from tensorglass.formats.onnx.editing.messages import load_graph, to_message

CHOICE = """g (float[3] x, bool c) => (float[3] y) {
    r = If(c) <then_branch = t () => (float[SIZE] p) <float[3] k = {4, 5, 6}> { p = Mul(x, k) },
               else_branch = e () => (float[3] q) { q = Sin(x) }>
    y = Neg(r) }"""
SPARSE = helper.make_sparse_tensor(
    numpy_helper.from_array(np.float32([2]), "k"), numpy_helper.from_array(np.array([1])), [3]
)
MAP = helper.make_map_type_proto(onnx.TensorProto.INT64, helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, []))


@pytest.fixture(autouse=True)
def nothing_is_logged(caplog):
    yield
    assert not caplog.get_records("call")


def placed(model, target=None):
    return [(node.op_type, node.accepted) for node in tg.place(model, target or without("Neg")).nodes]


def garbled(model, text):
    """With bytes that are not UTF-8 in the place of `text`."""
    return onnx.ModelProto.FromString(model.SerializeToString().replace(text, b"\xff" * len(text)))


def assert_repaired(model, feeds, folder):
    assert tg.place(model, without("Neg"), fix=folder / "fixed.onnx").compute_share == 1
    fixed, original = (tg.compile(source, threads=1).run(feeds)["y"] for source in (folder / "fixed.onnx", model))
    np.testing.assert_array_equal(fixed, original)


def save_apart(model, path):
    """Every float tensor goes to the file weights.bin."""
    attributes = [attribute for node in model.graph.node for attribute in node.attribute]
    for tensor in (tensor for attribute in attributes for tensor in (attribute.t, *attribute.g.initializer)):
        if tensor.data_type == onnx.TensorProto.FLOAT:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0, convert_attribute=True)
    return path


def test_a_split_keeps_its_parts_when_the_last_are_left_out(tmp_path):
    model = parse("g (float[3] x) => (float[1] y) { a, b, c = Split(x)  y = Neg(a) }", opset=13)
    model.graph.node[0].output[1:] = ["", ""]
    assert placed(model, Refusing(lambda node: node.writes[0].shape != (1,))) == [("Split", True), ("Neg", True)]
    assert_repaired(model, {"x": floats(3)}, tmp_path)


@pytest.mark.parametrize(
    "value", [b"\xff", [b"\xff"], SPARSE, [SPARSE], MAP, [parse(CHOICE).graph.node[0].attribute[0].g]], ids=type
)
def test_any_attribute_is_placed_and_written_back_unchanged(value):
    model = parse("g (float[3] x) => (float[3] y) { [odd] y = local.Odd(x) }")
    model.graph.node[0].attribute.append(helper.make_attribute("value", value))
    assert placed(model) == [("Odd", False)]
    (written,) = to_message(load_graph(OnnxModel(model), {"x": None}, {})).graph.node
    assert written == model.graph.node[0]


@pytest.mark.parametrize("oddity", ["map", "no element type", "unknown element type", "nameless", "sparse", "garbled"])
def test_what_a_subgraph_declares_does_not_stop_a_repair(oddity, tmp_path):
    model = parse(CHOICE)
    body = model.graph.node[0].attribute[0].g
    match oddity:
        case "map":
            body.value_info.append(helper.make_value_info("k", MAP))
        case "no element type":
            body.output[0].type.tensor_type.ClearField("elem_type")
        case "unknown element type":
            body.output[0].type.tensor_type.elem_type = 99
        case "nameless":
            body.initializer.append(numpy_helper.from_array(floats(2)))
        case "sparse":
            del body.initializer[:]
            body.sparse_initializer.append(SPARSE)
        case "garbled":
            model = garbled(model, b"SIZE")
    assert_repaired(model, {"x": floats(3), "c": np.array(True)}, tmp_path)


def test_descriptions_and_strings_need_not_be_utf8(tmp_path):
    model = parse("""g (int64[3] x) => (float[3] y) <string[2] words = {"TEXT", "b"}, string[1] b = {"b"}> {
        found = Gather(words, x)  same = Equal(found, b)  f = Cast <to = 1> (same)  y = Neg(f) }""")
    model.doc_string = model.producer_name = "TEXT"
    tg.place(garbled(model, b"TEXT"), without("Neg"), fix=tmp_path / "fixed.onnx")
    assert onnx.load(tmp_path / "fixed.onnx").graph.initializer[0].string_data == [b"\xff" * 4, b"b"]


@pytest.mark.parametrize(
    ("stored", "nodes"),
    [
        ("float[3] w = {1, 2, 3}", "s = SequenceConstruct(w, w)  k = SequenceAt(s, i)"),
        ('string[2] w = {"a", "b"}', "s = Gather(w, i)  e = Equal(s, s)  k = Cast <to = 1> (e)"),
    ],
)
def test_constant_sequences_and_strings_are_placed(stored, nodes):
    model = parse(f"g (float[3] x) => (float[3] y) <{stored}, int64 i = {{0}}> {{ {nodes}  y = Add(x, k) }}")
    assert placed(model)[-1] == ("Add", True)


def test_the_weights_of_a_subgraph_are_needed_only_for_a_repair(tmp_path):
    path = save_apart(parse(CHOICE.replace("SIZE", "3")), tmp_path / "m.onnx")
    (folder := tmp_path / "elsewhere").mkdir()
    assert_repaired(path, {"x": floats(3), "c": np.array(True)}, folder)
    (tmp_path / "weights.bin").unlink()
    assert tg.place(path, "qnn", confirm=False).compute_share == 1


def test_a_missing_tensor_of_an_attribute_is_a_note(tmp_path):
    model = parse("g (int64[1] n) => (float[k] y) { y = ConstantOfShape <value = float[1] {2}> (n) }")
    path = save_apart(model, tmp_path / "m.onnx")
    (tmp_path / "weights.bin").unlink()
    assert "'weights.bin' is missing" in tg.place(path, without("Neg")).notes[0]


def test_a_tensor_in_an_attribute_may_have_the_name_of_a_weight(tmp_path):
    model = parse("""g (float[3] x) => (float[3] y) <float[3] w = {1, 2, 3}> {
        k = Constant <value = float[3] w {7, 8, 9}> ()  a = Add(x, w)  b = Mul(a, k)  y = Neg(b) }""")
    assert_repaired(model, {"x": floats(3)}, tmp_path)


@pytest.mark.parametrize("shared", ["w", "product"])
def test_the_work_grows_linearly_with_the_readers_of_a_tensor(shared):
    def calls(count):
        steps = " ".join(f"u{n} = Add(v{n}, {shared})  v{n + 1} = Erf(u{n})" for n in range(count))
        model = parse(
            f"g (float[1,1] v0) => (float[1,1] v{count}) <float w = {{2}}> {{ product = MatMul(v0, v0) {steps} }}"
        )
        with cProfile.Profile() as profile:
            tg.place(model, "qnn", confirm=False)
        return pstats.Stats(profile).total_calls

    calls(1)
    assert calls(400) < 4.2 * calls(100)


def test_metadata_that_is_not_utf8_is_read_as_text():
    model = parse("g (float[3] x) => (float[3] y) { y = Neg(x) }")
    model.metadata_props.add(key="garble", value="garble")
    assert tg.compile(garbled(model, b"garble")).metadata["custom_metadata_map"] == {"\ufffd" * 6: "\ufffd" * 6}
