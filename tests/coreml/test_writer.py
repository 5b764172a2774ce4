"""What `convert` writes for Core ML: types, names, precision, state, and whole files or none."""

import json
import subprocess
import sys
from unittest import mock

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support.onnx_models import assert_same, run_onnxruntime
from support.written_coreml import check_types, run_written

import tensorglass as tg
from tensorglass.formats.coreml.writer.weights import WeightFile

SUFFIXES = [".mil", pytest.param(".mlpackage", marks=pytest.mark.slow)]
COUNTER = """program(1.3) { func main<ios18>(tensor<fp16, [2]> x, state<tensor<fp16, [2]>> total) {
    tensor<fp16, [2]> old = read_state(input = total)[name = string("old")];
    tensor<fp16, [2]> y = add(x = old, y = x)[name = string("y")];
    write_state(data = y, input = total)[name = string("keep")];
} -> (y); }"""


def random(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def model_of(text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return model


def dense(seed=0):
    return model_of("(float[n, 8] x) => (float[n, 4] y) { y = MatMul(x, w) }", w=random(8, 4, seed=seed))


@pytest.fixture(params=SUFFIXES)
def path(request, tmp_path):
    if request.param == ".mlpackage":
        pytest.importorskip("coremltools")
    return tmp_path / f"m{request.param}"


def round_trip(model, path, feeds, tolerance=1e-5, **options):
    conversion = tg.convert(model, path, **options)
    if path.suffix == ".mlpackage":
        check_types(path)
    assert_same(run_written(conversion, feeds), run_onnxruntime(model, feeds), tolerance)
    return conversion


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_layers_are_written_whole(path):
    model = model_of(
        """(float[n, 3, 8, 8] x) => (float[n, 4, 16, 5] y) {
            c = Conv <pads = [1, 1, 1, 1]> (x, k, b)  r = Relu(c)  u = Resize(r, , twice)
            p = MatMul(u, w)  q = Add(p, v)  g = Gelu(q)  y = LayerNormalization(g, v, v) }""",
        k=random(4, 3, 3, 3), b=random(4), w=random(16, 5), v=random(5), twice=np.float32([1, 1, 2, 2]),
    )  # fmt: skip
    ops = round_trip(model, path, {"x": random(2, 3, 8, 8)}).ops
    assert ops.keys() - {"reshape"} == {"conv", "relu", "upsample_nearest_neighbor", "linear", "gelu", "layer_norm"}


@pytest.mark.parametrize("mapping", ["half_pixel", "align_corners", "asymmetric"])
def test_bilinear_resize(path, mapping):
    node = f'Resize <mode = "linear", coordinate_transformation_mode = "{mapping}"> (x, , , size)'
    model = model_of(f"(float[1, 2, 5, 8] x) => (float[1, 2, 9, 3] y) {{ y = {node} }}", size=np.int64([1, 2, 9, 3]))
    assert round_trip(model, path, {"x": random(1, 2, 5, 8)}).ops == {"resize_bilinear": 1}


def test_six_axes_between_layers_become_fewer(path):
    model = model_of("(float[n, 8, h, 3] x) => (float[n, 2, H, 6] y) { y = DepthToSpace <blocksize = 2> (x) }")
    round_trip(model, path, {"x": random(2, 8, 5, 3)})


def test_quantized_weights_stay_compressed(path):
    model = model_of(
        "(float[2, 512] x) => (float[2, 256] y) { w = DequantizeLinear <axis = 1> (q, s)  y = MatMul(x, w) }",
        q=(random(512, 256) * 30).astype(np.int8),
        s=np.abs(random(256)) / 100,
    )
    conversion = round_trip(model, path, {"x": random(2, 512)})
    assert conversion.opset == 18 and conversion.file_bytes < 1.1 * 512 * 256


def test_float16_survives_masks_and_small_epsilons(path):
    model = model_of(
        """(float[2, 8] x, float[2, 8] hidden) => (float[2, 8] y, float[2, 8] z) {
            p = MatMul(x, w)  mask = Mul(hidden, lowest)  s = Add(p, mask)  y = Softmax(s)
            guard = Add(hidden, tiny)  z = Div(hidden, guard) }""",
        w=random(8, 8), lowest=np.finfo(np.float32).min, tiny=np.float32(1e-12),
    )  # fmt: skip
    feeds = {"x": random(2, 8), "hidden": np.float32([[0, 1] * 4, [1] * 8])}
    conversion = round_trip(model, path, feeds, 5e-3, precision="fp16")
    assert "stay in float32" in conversion.notes[-1]
    if path.suffix == ".mil":
        assert "tensor<fp16, [2, 8]> p = linear" in path.read_text()


def test_names_and_types_that_change_are_reported(tmp_path):
    model = model_of("(int64[2] a, int64[2] a_b, bool c) => (int64[2] tensor) { tensor = Where(c, a, a_b) }")
    model.graph.input[0].name = model.graph.node[0].input[1] = "a.b"
    conversion = tg.convert(model, tmp_path / "m.mil")
    assert conversion.renamed == {"a.b": "a_b_1", "tensor": "tensor_"}
    assert {"input 'a.b' is int32, not int64", "input 'c' is int32, not bool"} < set(conversion.notes)
    feeds = {"a_b_1": [1, 2], "a_b": [3, 4], "c": [1]}
    assert tg.compile(tmp_path / "m.mil").run(feeds)["tensor_"].tolist() == [1, 2]


@pytest.mark.slow
def test_symbolic_sizes_are_ranges_whose_default_is_valid(tmp_path):
    pytest.importorskip("coremltools")
    model = model_of("(float[1, 1, n] x) => (float[1, 1, m] y) { y = Conv(x, k) }", k=random(1, 1, 7))
    tg.convert(model, tmp_path / "m.mlpackage", max_size=100)
    array = check_types(tmp_path / "m.mlpackage").description.input[0].type.multiArrayType
    assert [(axis.lowerBound, axis.upperBound) for axis in array.shapeRange.sizeRanges] == [(1, 1), (1, 1), (1, 100)]
    assert list(array.shape) == [1, 1, 8]


def test_state_stays_state(path):
    (source := path.with_name("counter.mil")).write_text(COUNTER)
    assert tg.convert(source, path).notes == ()
    if path.suffix == ".mlpackage":
        assert [state.name for state in check_types(path).description.state] == ["total"]
    model = tg.compile(path)
    state = model.new_state()
    assert [model.run({"x": [1, 2]}, state)["y"].tolist() for _ in range(2)] == [[1, 2], [2, 4]]


def test_state_becomes_an_input_and_an_output_in_onnx(tmp_path):
    (tmp_path / "counter.mil").write_text(COUNTER)
    (note,) = tg.convert(tmp_path / "counter.mil", tmp_path / "m.onnx").notes
    results = run_onnxruntime(onnx.load(tmp_path / "m.onnx"), {"x": np.float16([1, 2]), "total": np.float16([5, 5])})
    assert [y.tolist() for y in results] == [[6, 7], [6, 7]] and "buffer 'total' is an input" in note


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("(int32[2] x) => (int32[2] y) { y = BitwiseNot(x) }", "bits"),
        ("(float[2, 2] x) => (float y) { y = Det(x) }", "determinant"),
        ("(int64[2] x) => (int64[2] y) <int64 c = {5000000000}> { y = Add(x, c) }", "5000000000 does not fit int32"),
        ("(float[2] x) => (float[1, 1, 1, 1, 1, 2] y) <int64[5] a = {0, 1, 2, 3, 4}> { y = Unsqueeze(x, a) }", "rank"),
    ],
)
def test_refusals_name_the_layer(tmp_path, text, cause):
    model = model_of(text)
    model.graph.node[0].name = "culprit"
    with pytest.raises(tg.UnsupportedError, match=f"'culprit'.*{cause}"):
        tg.convert(model, tmp_path / "m.mil")
    assert not contents(tmp_path)


@pytest.mark.parametrize(
    ("name", "options"),
    [("m.mil", {"precision": "int8"}), ("m.onnx", {"precision": "fp16"}), ("m.mil", {"max_size": 0}), ("no/m.mil", {})],
)
def test_bad_options(tmp_path, name, options):
    with pytest.raises(tg.InputError):
        tg.convert(dense(), tmp_path / name, **options)
    assert not contents(tmp_path)


def test_programs_in_one_folder_keep_their_own_weights(tmp_path):
    first, feeds = tg.convert(dense(1), tmp_path / "a.mil"), {"x": random(3, 8)}
    tg.convert(dense(2), tmp_path / "b.mil")
    assert_same(run_written(first, feeds), [feeds["x"] @ random(8, 4, seed=1)], 1e-5)


def test_an_interrupt_leaves_what_was_there(path):
    for _ in range(2):
        before = contents(path.parent)
        with mock.patch.object(WeightFile, "finish", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
            tg.convert(dense(1), path)
        assert contents(path.parent) == before
        round_trip(dense(2), path, {"x": random(3, 8)})


@pytest.mark.slow
def test_a_folder_that_is_no_package_is_not_replaced(tmp_path):
    pytest.importorskip("coremltools")
    (tmp_path / "m.mlpackage" / "notes").mkdir(parents=True)
    with pytest.raises(tg.InputError, match="not a Core ML package"):
        tg.convert(dense(), tmp_path / "m.mlpackage")


def test_only_a_package_needs_coremltools(tmp_path):
    with mock.patch.dict(sys.modules, coremltools=None):
        tg.convert(dense(), tmp_path / "m.mil")
        with pytest.raises(tg.Error, match=r"tensorglass\[coreml\]|no coremltools for this platform"):
            tg.convert(dense(), tmp_path / "m.mlpackage")


@pytest.mark.slow
def test_the_command_prints_json_and_nothing_else(tmp_path):
    pytest.importorskip("coremltools")
    onnx.save(dense(), tmp_path / "m.onnx")
    command = ["-m", "tensorglass", "convert", "m.onnx", "-o", "m.mlpackage", "--precision", "float16", "--json"]
    result = subprocess.run([sys.executable, *command], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert result.stderr == "" and json.loads(result.stdout)["files"] == ["m.mlpackage"]


WHILE_LOOP = """(float[2] x{inputs}) => (float[2] y, float[turns] tops) <float limit = {{100.0}}{stored}> {{
    first = ReduceMax<keepdims = 0>(x)  start = Less(first, limit)
    y, tops = Loop({count}, start, x)<body = b (int64 i, bool c, float[2] v) => (bool more, float[2] w, float top) {{
        w = Add(v, v)  top = ReduceMax<keepdims = 0>(w)  more = Less(top, limit)
    }}>
}}"""


@pytest.mark.parametrize("count", [None, 2**63 - 1, 2**40, 3, "given"])
def test_a_loop_that_tests_its_condition_first(path, count):
    inputs, stored = ", int64 most" * (count == "given"), f", int64 most = {{{count}}}" * isinstance(count, int)
    model = model_of(WHILE_LOOP.format(inputs=inputs, stored=stored, count="most" if count else '""'))
    conversion = tg.convert(model, path)
    if path.suffix == ".mlpackage":
        check_types(conversion.files[0])
    for x in ([1, 2], [1, 200]):
        feeds = {"x": np.float32(x)} | ({"most": np.array(4)} if inputs else {})
        for got, want in zip(run_written(conversion, feeds), run_onnxruntime(model, feeds), strict=True):
            np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize(
    "layer",
    [
        "RoiAlign<output_height = 2, output_width = 3>(x, boxes, image)",
        pytest.param("RoiAlign<sampling_ratio = 2, spatial_scale = 0.5>(x, boxes, image)", marks=pytest.mark.slow),
        pytest.param('RoiAlign<mode = "max", output_height = 2>(x, boxes, image)', marks=pytest.mark.slow),
        pytest.param("MaxRoiPool<pooled_shape = [2, 2]>(x, rois)", marks=pytest.mark.slow),
    ],
)
def test_regions_of_interest(path, layer):
    model = model_of(
        f"(float[3, 2, 7, 8] x, float[n, 4] boxes, int64[n] image, float[n, 5] rois) => (y) {{ y = {layer} }}"
    )
    rois = np.float32([[2, 0, 0, 6, 5], [1, 1, 2, 3, 6]])
    feeds = {"x": random(3, 2, 7, 8), "boxes": rois[:, 1:].copy(), "image": np.int64(rois[:, 0]), "rois": rois}
    conversion = tg.convert(model, path)
    if path.suffix == ".mlpackage":
        check_types(conversion.files[0])
    assert_same(run_written(conversion, feeds), run_onnxruntime(model, feeds), 1e-5)


def test_a_fourier_transform_of_any_length(path):
    conversion = tg.convert(model_of("(float[2, n, 2] x) => (float[2, n, 2] y) { y = DFT(x) }"), path)
    for x in (random(2, length, 2) for length in (7, 67, 512)):
        want = np.fft.fft(x[..., 0] + 1j * x[..., 1])
        assert_same(run_written(conversion, {"x": x}), [np.stack([want.real, want.imag], -1).astype(np.float32)])
