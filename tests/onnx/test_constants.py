import numpy as np
import pytest
from onnx import helper, numpy_helper
from support.onnx_models import assert_matches_onnxruntime, assert_same, make_model, read, run
from support.single_nodes import check_node, floats, ints, noise, single_node

from tensorglass.errors import RunError
from tensorglass.ir import dims


@pytest.mark.parametrize("bounds", [(0, 7, 2), (7, 0, -2), (3, 3, 1), (5, 1, 1), (-4, 5, 3)])
@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float32])
def test_range(bounds, dtype):
    check_node("Range", *(np.array(bound, dtype) for bound in bounds))


def test_range_refuses_a_step_of_zero():
    with pytest.raises(RunError, match="step"):
        run(*single_node("Range", np.array(0), np.array(3), np.array(0)))


def test_float_range_up_to_a_size_keeps_its_symbol():
    nodes = [
        helper.make_node("Size", ["x"], ["n"]),
        helper.make_node("Cast", ["n"], ["limit"], to=1),
        helper.make_node("Range", ["zero", "limit", "one"], ["y"]),
    ]
    feeds = {"x": noise(5)}
    model = make_model(nodes, feeds, constants={"zero": np.float32(0), "one": np.float32(1)}, shapes={"x": ["n"]})
    assert read(model, feeds).outputs[0].shape == (dims.symbol("n"),)
    assert_matches_onnxruntime(model, feeds)


@pytest.mark.parametrize("indices", [ints(1, 5), ints([0, 1], [1, 2])])
def test_sparse_constant(indices):
    sparse = helper.make_sparse_tensor(numpy_helper.from_array(floats(7, 8)), numpy_helper.from_array(indices), (2, 3))
    assert_same(run(*single_node("Constant", sparse_value=sparse)), [floats([0, 7, 0], [0, 0, 8])])


@pytest.mark.parametrize(("opset", "last"), [(9, [0, 0, 0]), (11, [0, 0, 1])])
def test_one_hot_counts_from_the_end_since_opset_11(opset, last):
    got = run(*single_node("OneHot", ints(1, 3, -1), ints(3), floats(0, 1), opset=opset))
    assert_same(got, [floats([0, 1, 0], [0, 0, 0], last)])
