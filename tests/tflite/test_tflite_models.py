"""Whole files: what they declare, what they compile to, and what is refused."""

from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from fuzz import tflite as mutations
from support.command_line import save_dense_model
from support.tflite_cases import CASES
from support.tflite_cases.case import RANDOM, normal, real
from support.tflite_cases.programs import image_network
from support.tflite_cases.quantized import INTEGER_NETWORKS
from support.tflite_models import Op, Subgraph, Tensor, build, constant, fed, interpreted, pack, unpack

import tensorglass as tg
from tensorglass.formats.tflite.model import TfliteModel
from tensorglass.ir import ops
from tensorglass.ir.types import TensorType

SHARED = Path(__file__).parents[3] / "shared" / "tensorflow"
X = normal(3)


def named(name):
    (case,) = (case for case in CASES if case.name == name)
    return case


def imported(content):
    model = TfliteModel(content)
    return model.read({x.name: TensorType(x.element, x.shape) for x in model.signature().inputs}, {})


@pytest.mark.slow
@pytest.mark.parametrize("name", ["basic_pitch", "dtln_1", "dtln_1_quantized", "ultraface_slim"])
def test_published_model(name):
    folder = SHARED / name
    if not folder.exists():
        pytest.skip(f"{folder} is absent")
    outputs = tg.compile(folder / "model.tflite").run(dict(np.load(folder / "inputs.npz")))
    expected = dict(np.load(folder / "expected.npz"))
    assert outputs.keys() == expected.keys()
    for output, wanted in expected.items():
        np.testing.assert_allclose(outputs[output], wanted, 0, 0.05 if "quantized" in name else 1e-3)


def two_signatures():
    x, y, a, b = fed(X, name="in:0"), Tensor(name="out:0"), fed(X), fed(X)
    difference = Op("SUB", [a, b], [Tensor()])
    signatures = {"negate": (0, {"x": x}, {"y": y}), "subtract": (1, {"b": a, "a": b}, {"z": difference.outputs[0]})}
    return build(Subgraph([Op("NEG", [x], [y])]), Subgraph([difference]), signatures=signatures)


def test_names_are_the_tensors_unless_a_signature_is_named(tmp_path):
    (path := tmp_path / "m.tflite").write_bytes(two_signatures())
    model = tg.compile(path)
    assert model.metadata["signatures"] == ["negate", "subtract"]
    np.testing.assert_array_equal(model.run({"in:0": X})["out:0"], -X)
    np.testing.assert_array_equal(tg.compile(f"{path}#negate").run({"x": X})["y"], -X)
    np.testing.assert_array_equal(tg.compile(f"{path}#subtract").run({"a": X, "b": 3 * X})["z"], 3 * X - X)
    assert tg.verify(f"{path}#subtract", engine="litert").passed
    with pytest.raises(tg.ModelError, match="no signature 'other'; choose one of 'negate', 'subtract'"):
        tg.compile(f"{path}#other")


def test_the_content_decides_whether_a_signature_can_be_named(tmp_path):
    (tmp_path / "m.lite").write_bytes(two_signatures())
    np.testing.assert_array_equal(tg.compile(f"{tmp_path}/m.lite#negate").run({"x": X})["y"], -X)
    misnamed = save_dense_model(tmp_path / "m.onnx").rename(tmp_path / "m.tflite")
    with pytest.raises(tg.ModelError, match="has no parts; leave out #negate"):
        tg.compile(f"{misnamed}#negate")


def test_repeated_names_are_told_apart_and_name_the_layers():
    x, middle, y = fed(X, name="a"), Tensor(name="a"), Tensor(name="a\0")
    graph = imported(build(Subgraph([Op("NEG", [x], [middle]), Op("ABS", [middle], [y])], outputs=[y, y, middle])))
    assert graph.input_names + graph.output_names == ["a", "a\ufffd", "a\ufffd_1", "a_1"]
    assert [layer[:2] for node in graph.nodes for layer in node.provenance] == [("a_1", "NEG"), ("a\ufffd", "ABS")]


def test_one_compilation_serves_every_size():
    model = tg.compile(build(*named("sizes-0").subgraphs))
    assert model.inputs[0].shape == ("t0.0.0", 6)
    assert model.outputs[0].shape == (6, "t0.0.0")
    for rows in (2, 5):
        (y,) = model.run({"t0.0": (x := normal(rows, 6))}).values()
        np.testing.assert_array_equal(y, x.reshape(-1, rows))


def test_a_variable_is_state_and_a_call_without_state_starts_afresh():
    model = tg.compile(build(*named("variable-0").subgraphs))
    feeds, state = {model.inputs[0].name: X}, model.new_state()
    for _ in range(2):
        model.run(feeds, state)
    np.testing.assert_array_equal(state["total"], np.float32([1, 2, 3]) + X + X)
    np.testing.assert_array_equal(*model.run(feeds).values(), np.float32([1, 2, 3]) + X)


def test_a_variable_that_no_call_writes_is_a_constant():
    main, init = named("variable-0").subgraphs
    content = build(Subgraph([*main.ops[:2], main.ops[-1]]), init)
    assert TfliteModel(content).signature().buffers == ()
    np.testing.assert_array_equal(*interpreted(content), [1, 2, 3])


def test_weights_are_views_of_the_file():
    dense = Op("FULLY_CONNECTED", [real(1, 64), constant(normal(32, 64))], [Tensor()])
    content = build(Subgraph([dense]))
    (weights,) = imported(content).constants()
    assert np.shares_memory(weights.data, np.frombuffer(content, np.uint8))


def test_weights_may_follow_the_flatbuffer():
    model = unpack(build(Subgraph([Op("ADD", [fed(X), constant(X)], [Tensor()])])))
    model.buffers[1] = schema.BufferT(offset=4096, size=X.nbytes)
    np.testing.assert_array_equal(*interpreted(pack(model).ljust(4096) + X.tobytes(), X), X + X)


def test_weights_may_have_a_scale_for_each_block():
    codes, scales, x = RANDOM.integers(-8, 8, (4, 64)), np.abs(normal(4, 2)).astype("float16"), normal(1, 64)
    nibbles = (codes & 15).astype(np.uint8).reshape(-1, 2)
    blocks = schema.QuantizationParametersT(detailsType=2, details=schema.BlockwiseQuantizationT(0, -1, 32))
    weights = Tensor("int4", (4, 64), nibbles[:, 0] | nibbles[:, 1] << 4, fields={"quantization": blocks})
    steps = [Op("DEQUANTIZE", [constant(scales)], [Tensor()]), Op("FULLY_CONNECTED", [fed(x), weights], [Tensor()])]
    blocks.details.scales = 1
    (y,) = tg.compile(build(Subgraph(steps))).run({"t0.0": x}).values()
    np.testing.assert_allclose(y, x @ (codes * scales.repeat(32, 1).astype(float)).T, atol=1e-4)


def test_images_are_transposed_only_on_the_way_in_and_out():
    graph = imported(build(image_network(real(2, 6, 7, 3))))
    assert sum(isinstance(node.op, ops.Transpose) for node in graph.nodes) == 2


@pytest.mark.parametrize("type", ["int8", "uint8"])
def test_a_quantized_model_runs_on_the_integer_kernels(type):
    content = build(subgraph := INTEGER_NETWORKS[type])
    fused = tg.inspect(content, stage="fused").stage_text.splitlines()
    products = [line for line in fused if " conv<" in line or " mat_mul" in line]
    assert len(products) >= 4 and all(": int32[" in line or "widens=True" in line for line in products)
    assert not [line for line in fused if ": float32[" in line and "= pointwise" in line]
    (x,) = subgraph.inputs
    assert tg.compile(content).metadata["quantization"]["t0.0"] == {"scale": x.scale, "zero_point": x.zero}


def one(op):
    return build(Subgraph([op]))


def sharing_a_table():
    """A thousand subgraphs that are all one, with a thousand tensors that are all one."""
    builder = flatbuffers.Builder()
    table = schema.TensorT().Pack(builder)
    for field in (0, 2):  # the tensors of a subgraph, and then the subgraphs of the model
        builder.StartVector(4, 1000, 4)
        for _ in range(1000):
            builder.PrependUOffsetTRelative(table)
        vector = builder.EndVector()
        builder.StartObject(3)
        builder.PrependUOffsetTRelativeSlot(field, vector, 0)
        if field:
            builder.PrependUint32Slot(0, 3, 0)
        table = builder.EndObject()
    builder.Finish(table, b"TFL3")
    return bytes(builder.Output())


def vast_and_sparse():
    sparsity = schema.SparsityParametersT([0], None, [schema.DimensionMetadataT(0, 2**28)])
    return one(Op("DENSIFY", [Tensor(shape=(2**28,), data=X, fields={"sparsity": sparsity})], [Tensor()]))


REFUSALS = {
    "many times the size of the file": sharing_a_table,
    "the indices of a sparse tensor do not fit": vast_and_sparse,
    r"unknown operators: FlexErf \(node 'y'\); SKIP_GRAM .* use the SavedModel": lambda: build(
        Subgraph([Op("FlexErf", [fed(X)], [Tensor(name="y")]), Op("SKIP_GRAM", [fed(X)], [Tensor()])])
    ),
    "compiled for an accelerator": lambda: one(Op("edgetpu-custom-op", [fed(X)], [Tensor()])),
    "'text' is of type string": lambda: one(Op("SHAPE", [Tensor("string", feed=X, name="text")], [Tensor("int32")])),
    "ADD node 'y': its input 1 is required": lambda: one(Op("ADD", [fed(X), None], [Tensor(name="y")])),
    "'z' is used, but nothing before that defines it": lambda: one(Op("NEG", [Tensor(name="z")], [Tensor()])),
    "needs 40 bytes, but has 12": lambda: one(Op("NEG", [Tensor(shape=(10,), data=X)], [Tensor()])),
    "is float32, but is declared as int32": lambda: one(Op("NEG", [fed(X)], [Tensor("int32")])),
    "subgraphs call themselves": lambda: one(Op("STABLEHLO_COMPOSITE", [fed(X)], [Tensor()])),
    "truncated or damaged": lambda: two_signatures()[:200],
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_refusal_says_why(message):
    with pytest.raises(tg.ModelError, match=message):
        tg.compile(REFUSALS[message]())


@pytest.mark.slow
def test_mutants_give_a_result_or_an_error():
    results = list(mutations.outcomes(range(500)))
    assert not (reports := [report for _, _, report in results if report]), "\n".join(reports)
    assert 100 < sum(outcome == "gave a result" for _, outcome, _ in results) < 400
