"""MIL text and its weights file. None of this needs coremltools."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
from support.mil_texts import COUNTING, DENSE, X, Y, old_spelling, save_text, weights_file

import tensorglass as tg
from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.formats.coreml.model import CoreMlModel
from tensorglass.formats.coreml.parser import parse
from tensorglass.formats.parsed import IncompleteModelError

SPELLINGS = {
    "new": DENSE,
    "old": old_spelling(DENSE),
    "crlf": DENSE.replace("\n", "\r\n"),
    "mark": "\ufeff" + DENSE,
    "utf16": DENSE.encode("utf-16"),
    "one line": DENSE.replace("\n", " "),
    "comments": DENSE.replace(";\n", "; // note\n /* two\nlines */"),
    "decimal": DENSE.replace("0x1.8p+0", "15e-1").replace("0x1p-1", ".5"),
}


def giving(type, content):
    return f"program(1.3) {{ func main<ios18>() {{ {type} y = const()[val = {type}({content})]; }} -> (y); }}"


def constant(folder, type, content, weights=None):
    return CoreMlModel(save_text(folder, giving(type, content), weights)).read({}, {}).outputs[0].data


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings(tmp_path, spelling):
    model = tg.compile(save_text(tmp_path, SPELLINGS[spelling]))
    assert model.inputs[0].shape == ("x.0", 3)
    np.testing.assert_allclose(model.run({"x": X})["y"], Y, rtol=1e-3)


def test_a_compiled_folder_needs_no_heavy_package(tmp_path):
    folder = save_text(tmp_path / "m.mlmodelc").parent
    script = f"import sys, tensorglass as tg; tg.compile({str(folder)!r}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"coremltools", "torch", "google.protobuf"} & set(loaded)


@pytest.mark.parametrize(
    ("type", "content", "expected"),
    [
        ("tensor<fp32, [5]>", "[-inf, inf, nan, -0x0p+0, 0x1p-149]", [-np.inf, np.inf, np.nan, -0.0, 2.0**-149]),
        ("tensor<int4, [2, 2]>", "[[-8, 7], [0, -1]]", [[-8, 7], [0, -1]]),
        ("tensor<bool, [2]>", "[true, false]", [1, 0]),
        ("tensor<int32, [0]>", "[]", []),
    ],
)
def test_literals(tmp_path, type, content, expected):
    np.testing.assert_array_equal(constant(tmp_path, type, content).astype(np.float64), expected)


@pytest.mark.parametrize(
    ("element", "code", "bits"),
    [("int4", 8, 4), ("uint1", 9, 1), ("uint2", 10, 2), ("uint4", 11, 4), ("uint3", 12, 3), ("uint6", 13, 6)],
)
def test_narrow_blobs(tmp_path, element, code, bits):
    numbers = np.random.default_rng(bits).integers(0, 2**bits, 21) - (8 if element == "int4" else 0)
    stream = sum(int(n) % 2**bits << i * bits for i, n in enumerate(numbers))
    weights = weights_file(stream.to_bytes(-(-21 * bits // 8), "little"), code)
    blob = 'BLOBFILE(path = string("@model_path/weights/weight.bin"), offset = uint64(64))'
    data = constant(tmp_path, f"tensor<{element}, [3, 7]>", blob, weights)
    np.testing.assert_array_equal(data.astype(np.int8), numbers.reshape(3, 7))


@pytest.mark.parametrize("text", [COUNTING, old_spelling(COUNTING)], ids=["new", "old"])
def test_state_passes_through_loops_and_branches(tmp_path, text):
    model, x = tg.compile(save_text(tmp_path, text)), np.array([1, -3], np.float32)
    state, total = model.new_state(), 0 * x
    for n in (3, 0, 1, 5):
        total = total + 2 * x * max(n - 1, 0)
        outputs = model.run({"x": x, "n": np.int32(n)}, state)
        np.testing.assert_array_equal(outputs["y"], 2 * x if n else x)
        np.testing.assert_array_equal(outputs["sum"], total)
    np.testing.assert_array_equal(model.run({"x": x, "n": np.int32(2)})["sum"], 2 * x)


def test_functions_are_chosen_by_name(tmp_path):
    function = "func {0}<ios18>(fp32 x) {{ fp32 y = {0}(x = x); }} -> (y);".format
    path = save_text(tmp_path, f"program(1.3) {{ {function('abs')} {function('square')} }}")
    assert [tg.compile(f"{path}#{name}").run({"x": np.float32(-3)})["y"] for name in ("abs", "square")] == [3, 9]
    for source in (path, f"{path}#other"):
        with pytest.raises(ModelError, match="one of 'abs', 'square'"):
            tg.compile(source)


def test_enumerated_shapes_and_defaults(tmp_path):
    text = """program(1.3) { func main<ios18>(tensor<fp32, [2]> x, tensor<fp32, [1]> k) [
        CoreML_InputDefaultValues = dict<string, fp32>({{"k", 2.5}}),
        FlexibleShapeInformation = tuple<tuple<string, dict<string, dict<string, tensor<int32, [?]>>>>>(
            (("EnumeratedShapes", {{"a", {{"x", [2]}}}, {"b", {{"x", [3]}}}})))]
        { tensor<fp32, [2]> y = mul(x = x, y = k); } -> (y); }"""
    model, x = tg.compile(save_text(tmp_path, text)), np.arange(3, dtype=np.float32)
    np.testing.assert_array_equal(model.run({"x": x})["y"], 2.5 * x)
    np.testing.assert_array_equal(model.run({"x": x, "k": x[2:]})["y"], 2 * x)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("fp32 y = abs(x = x)", r"line 4, column 1: expected ';', but found '}'"),
        ("fp33 y = abs(x = x);", r"line 3, column 3: expected a type, but found 'fp33'"),
        ("fp32 y = abs(x = x, x = x);", r"line 3, column 23: 'x' is given twice"),
        ('fp32 y = abs(x = string("a));', r"line 3, column 27: expected a string"),
        ("fp32 y = abs(x = int8(128));", r"line 3, column 25: .* does not fit int8"),
        ("fp32 y = abs(x = tensor<fp32, [2]>([1]));", r"line 3, column 38: .* shape \[2\] has 1 elements"),
    ],
)
def test_syntax_errors_give_line_and_column(statement, message, line_end):
    lines = ["program(1.3) {", "func main<ios18>(fp32 x) {", f"  {statement}", "} -> (y); }"]
    with pytest.raises(ModelError, match=message):
        parse(line_end.join(lines).encode())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("uint64(64)", "uint64(6400)", "offset is outside the file"),
        ("uint64(64)", "uint64(0)", "sentinel"),
        ("@model_path/weights", "@model_path/../weights", "inside the model's folder"),
        ("@model_path/weights", "/weights", "inside the model's folder"),
        ("x = h", "x = g", "'g' is used, but nothing"),
        ("-> (y)", "-> (z)", "nothing defines the output 'z'"),
        ("bias = b", "offset = b", "'dense': the input 'offset' is not supported"),
        ("weight = w,", "", "the input 'weight' is required"),
        ("= mul(", "= custom_layer(", r"unknown operator: custom_layer \(node 'halve'\)"),
        ("[0x1.8p+0", "[" * 5000, "nested past the limit"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_programs(tmp_path, old, new, message):
    with pytest.raises(ModelError, match=message):
        tg.compile(save_text(tmp_path, DENSE.replace(old, new)))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"sentinel": 7}, "its sentinel is 0x00000007"),
        ({"size": 10}, r"its size is 10 bytes, but fp16\[2, 3\] takes 12"),
        ({"size": 2**63}, "runs past the file's end"),
        ({"start": 0}, "does not lie after its record"),
        ({"code": 2}, "it holds fp32, but the model declares fp16"),
    ],
)
def test_bad_blobs(tmp_path, fault, message):
    with pytest.raises(ModelError, match=message):
        tg.compile(save_text(tmp_path, DENSE, weights_file(**fault)))


def test_a_loop_may_end_on_a_carried_size(tmp_path):
    text = """program(1.3) { func main<ios18>(tensor<fp32, [1]> x) {
        tensor<fp32, [?]> y = while_loop(loop_vars = (x))
            (tensor<fp32, [?]> a) {
                tensor<int32, [1]> size = shape(x = a);
                tensor<bool, [1]> go_on = less(x = size, y = int32(4));
            } -> (go_on)
            (tensor<fp32, [?]> b) {
                tensor<fp32, [?]> c = concat(values = (b, x), axis = int32(0), interleave = bool(false));
            } -> (c);
    } -> (y); }"""
    assert tg.compile(save_text(tmp_path, text)).run({"x": np.float32([3])})["y"].tolist() == [3] * 4


def test_an_endless_loop_is_refused(tmp_path):
    with pytest.raises(ModelError, match="never ends"):
        tg.compile(save_text(tmp_path, COUNTING.replace("less(x = i_0, y = n)", "less(x = zero, y = int32(1))")))


def test_a_model_without_weights_can_be_described(tmp_path):
    path = save_text(tmp_path)
    (tmp_path / "weights/weight.bin").unlink()
    assert CoreMlModel(path).signature().outputs[0].shape == ("y.0", 2)
    with pytest.raises(IncompleteModelError, match=r"weight\.bin' is missing"):
        tg.compile(path)


@pytest.mark.parametrize("text", [DENSE, old_spelling(DENSE), COUNTING], ids=["new", "old", "blocks"])
def test_a_model_without_types_can_be_counted(tmp_path, text):
    whole = CoreMlModel(save_text(tmp_path, text)).op_counts()
    path = save_text(tmp_path, re.sub("<[^>]*>", "", text))
    assert CoreMlModel(path).op_counts() == whole
    with pytest.raises(IncompleteModelError, match="types are missing"):
        tg.compile(path)


@pytest.mark.parametrize(
    ("location", "message"),
    [("../../m.mlmodel", "inside the package"), ("/m.mlmodel", "inside the package"), ("m", "missing"), (3, "damaged")],
)
def test_bad_manifests(tmp_path, location, message):
    manifest = {"rootModelIdentifier": "a", "itemInfoEntries": {"a": {"path": location}}}
    (tmp_path / "Manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(ModelError, match=message):
        tg.compile(tmp_path)


def test_a_compiled_neural_network_is_refused(tmp_path):
    (folder := tmp_path / "m.mlmodelc").mkdir()
    (folder / "model.espresso.net").touch()
    with pytest.raises(UnsupportedError, match="NeuralNetwork"):
        tg.compile(folder)
