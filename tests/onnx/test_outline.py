"""A model's large weights are kept out of its parsed message."""

import numpy as np
import onnx
import pytest
from onnx import helper
from support.onnx_graphs import floats
from support.onnx_models import make_model

from tensorglass.errors import ModelError
from tensorglass.formats.onnx import OnnxModel
from tensorglass.ir.interpreter import Interpreter

WEIGHTS = {"odd": np.arange(70_001).astype(np.uint8), "small": floats(3), "large": floats(130, 130)}
MODEL = make_model(
    [helper.make_node("Identity", [x], [f"{x} out"]) for x in WEIGHTS], {}, [f"{x} out" for x in WEIGHTS], WEIGHTS
)


def outputs(model):
    return list(Interpreter().run(model.read({}, {}), {}).values())


def with_tensor(content):
    """A model whose only output is the tensor "w", which is stored as these bytes."""

    def field(number, data):
        encoded = onnx.TensorProto(raw_data=data).SerializeToString()
        return bytes([number << 3 | 2]) + encoded[1:]

    return make_model([helper.make_node("Identity", ["w"], ["y"])], {}).SerializeToString() + field(
        7, field(5, content)
    )


def test_weights_are_aligned_and_the_message_can_be_had_whole():
    model = OnnxModel(MODEL.SerializeToString())
    assert model.outline.ByteSize() < 1000
    assert all(
        x.flags.aligned and not x.flags.writeable for x in map(model.tensors.load, model.outline.graph.initializer)
    )
    for got, expected in zip(outputs(model), WEIGHTS.values(), strict=True):
        np.testing.assert_array_equal(got, expected)
    assert (model.proto, model.external_files) == (MODEL, [])


@pytest.mark.parametrize("sizes", [(20_000, 30_000), (20_000, 3), (3, 20_000)])
def test_of_two_contents_the_last_counts(sizes):
    first, last = map(floats, sizes)
    content = onnx.TensorProto(raw_data=first.tobytes()).SerializeToString()
    content = with_tensor(content + onnx.numpy_helper.from_array(last, "w").SerializeToString())
    np.testing.assert_array_equal(outputs(OnnxModel(content))[0], last)
    assert OnnxModel(content).proto == onnx.ModelProto.FromString(content)


def test_contents_of_the_wrong_size_are_refused():
    tensor = onnx.TensorProto(name="w", data_type=onnx.TensorProto.FLOAT, dims=[20_001], raw_data=bytes(80_000))
    with pytest.raises(ModelError, match="takes 80004 bytes, but it has 80000"):
        outputs(OnnxModel(with_tensor(tensor.SerializeToString())))


def test_a_file_that_ends_inside_a_weight_is_refused():
    with pytest.raises(ModelError, match="truncated"):
        OnnxModel(MODEL.SerializeToString()[:100_000])
