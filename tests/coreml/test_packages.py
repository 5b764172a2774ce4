"""Packages as coremltools writes them."""

import numpy as np
import pytest
from support.mil_programs import ct, mb, program_of, run, save, target, types

import tensorglass as tg
from tensorglass.errors import UnsupportedError

pytestmark = pytest.mark.slow

X = np.random.default_rng(0).standard_normal((2, 3), np.float32)


@pytest.mark.parametrize("opset", [15, 16, 17, 18])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int32])
def test_constants_inline_and_in_blobs(opset, dtype):
    small, large = ((np.arange(n * 3).reshape(n, 3) - 4).astype(dtype) for n in (1, 40))

    def body(x):
        joined = mb.concat(values=[mb.cast(x=x, dtype=types.builtin_to_string(element)), small, large], axis=0)
        return mb.cast(x=joined, dtype="fp32")

    element = types.numpy_type_to_builtin_type(dtype)
    np.testing.assert_array_equal(run(body, {"x": X}, opset, native=False)[0], np.r_[X.astype(dtype), small, large])


@pytest.mark.parametrize("flag", [0, 1])
def test_cond(flag):
    def body(x, flag):
        pred = mb.cast(x=mb.squeeze(x=flag), dtype="bool")
        return mb.cond(pred=pred, _true_fn=lambda: mb.add(x=x, y=1.0), _false_fn=lambda: mb.mul(x=x, y=3.0))

    np.testing.assert_array_equal(run(body, {"x": X, "flag": np.float32([flag])})[0], X + 1 if flag else X * 3)


@pytest.mark.parametrize("limit", [0, 100])
def test_while_loop(limit):
    def body(x, limit):
        def test(y):
            return mb.less(x=mb.reduce_max(x=y), y=mb.squeeze(x=limit))

        return mb.while_loop(_cond=test, _body=lambda y: mb.mul(x=y, y=2.0), loop_vars=(x,))

    expected = X
    while expected.max() < limit:
        expected = expected * 2
    np.testing.assert_array_equal(run(body, {"x": X, "limit": np.float32([limit])})[0], expected)


def test_state(tmp_path):
    specs = [mb.TensorSpec((2,), types.fp16), mb.StateTensorSpec((2,), types.fp16)]

    @mb.program(specs, opset_version=target(18))
    def program(x, total):
        updated = mb.coreml_update_state(state=total, value=mb.add(x=mb.read_state(input=total), y=x))
        return mb.mul(x=updated, y=np.float16(2), name="y")

    model, x = tg.compile(save(program, tmp_path / "m.mlpackage")), np.float16([1, -2])
    state = model.new_state()
    for calls in (1, 2, 3):
        np.testing.assert_array_equal(model.run({"x": x}, state)["y"], 2 * calls * x)


def test_several_functions(tmp_path):
    descriptor = ct.utils.MultiFunctionDescriptor()
    for name, body in {"up": lambda x: mb.ceil(x=x, name="y"), "down": lambda x: mb.floor(x=x, name="y")}.items():
        descriptor.add_function(str(save(program_of(body, {"x": X}), tmp_path / f"{name}.mlpackage")), "main", name)
    descriptor.default_function_name = "up"
    ct.utils.save_multifunction(descriptor, path := str(tmp_path / "both.mlpackage"))
    np.testing.assert_array_equal(tg.compile(path).run({"x": X})["y"], np.ceil(X))
    np.testing.assert_array_equal(tg.compile(f"{path}#down").run({"x": X})["y"], np.floor(X))


@pytest.mark.parametrize("kind", ["range", "enumerated"])
def test_flexible_shapes(tmp_path, kind):
    shape = (ct.RangeDim(1, 9), 3) if kind == "range" else ct.EnumeratedShapes([(1, 3), (2, 3)])
    program = program_of(lambda x: mb.relu(x=x, name="y"), {"x": X}, shapes={"x": ("n", 3)})
    model = tg.compile(save(program, tmp_path / "m.mlpackage", inputs=[ct.TensorType("x", shape)]))
    assert model.inputs[0].shape == ("x.0", 3)
    for x in (X, X[:1]):
        np.testing.assert_array_equal(model.run({"x": x})["y"], np.maximum(x, 0))


def test_a_description_that_was_edited_after_conversion(tmp_path):
    path = save(program_of(lambda x, k: mb.mul(x=x, y=k, name="y"), {"x": X, "k": X[0]}), tmp_path / "m.mlpackage")
    spec = ct.utils.load_spec(str(path))
    x, k = (feature.type for feature in spec.description.input)
    for low, high in ((1, -1), (3, 3)):
        x.multiArrayType.shapeRange.sizeRanges.add(lowerBound=low, upperBound=high)
    k.isOptional, k.multiArrayType.floatDefaultValue = True, 1.5
    (tmp_path / "m.mlmodel").write_bytes(spec.SerializeToString())
    np.testing.assert_array_equal(tg.compile(tmp_path / "m.mlmodel").run({"x": X[:1]})["y"], 1.5 * X[:1])


def test_an_image_is_a_tensor_of_pixels(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (1, 3, 4, 5)).astype(np.float32)
    image = ct.ImageType("x", pixels.shape, scale=1 / 64, bias=[-1, -2, 0])
    path = save(program_of(lambda x: mb.relu(x=x, name="y"), {"x": pixels}), tmp_path / "m.mlpackage", inputs=[image])
    expected = np.maximum(pixels / 64 + np.reshape([-1, -2, 0], (3, 1, 1)), 0)
    np.testing.assert_array_equal(tg.compile(path).run({"x": pixels})["y"], expected)


@pytest.mark.parametrize(("classes", "expected"), [(["a", "b", "c"], 1), ([10, -20, 30], -20)])
def test_a_classifier(tmp_path, classes, expected):
    x = np.float32([[1, 5, 2]])
    program = program_of(lambda x: mb.relu(x=x), {"x": x})
    model = tg.compile(save(program, tmp_path / "m.mlpackage", classifier_config=ct.ClassifierConfig(classes)))
    label, scores = model.run({"x": x}).values()
    assert (label, scores.tolist(), model.metadata["classes"]) == (expected, [1, 5, 2], classes)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("neuralNetwork", "NeuralNetwork"),
        ("neuralNetworkClassifier", "NeuralNetwork"),
        ("pipeline", "pipeline"),
        ("glmRegressor", "not an ML Program"),
    ],
)
def test_other_kinds_of_model_are_refused(tmp_path, kind, message):
    spec = ct.proto.Model_pb2.Model(specificationVersion=4)
    getattr(spec, kind).SetInParent()
    (tmp_path / "m.mlmodel").write_bytes(spec.SerializeToString())
    with pytest.raises(UnsupportedError, match=message):
        tg.compile(tmp_path / "m.mlmodel")
