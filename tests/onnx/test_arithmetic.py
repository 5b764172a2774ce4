import ml_dtypes
import numpy as np
import pytest
from onnx import helper
from support.onnx_models import assert_same, make_model, read, run
from support.single_nodes import check_node, compute, noise

from tensorglass.errors import ModelError


@pytest.mark.parametrize(
    ("base", "exponent", "want"),
    [
        (np.float32([-1, -1]), np.int64([2**40 + 1, 2**40]), [-1, 1]),
        (np.int64([3, -2]), np.int32([39, 3]), [3**39, -8]),
        (np.int32([9, 2]), np.float32([0.5, -1]), [3, 0]),
        (np.float16([-1, 4]), np.float32([2049, 0.5]), [-1, 2]),
    ],
)
def test_pow_loses_nothing_of_either_type(base, exponent, want):
    assert_same(compute("Pow", base, exponent), [np.array(want, base.dtype)], 0)


def test_pow_by_a_small_constant_needs_no_conversion():
    feeds = {"x": noise(3)}
    model = make_model([helper.make_node("Pow", ["x", "two"], ["y"])], feeds, constants={"two": np.int64(2)})
    assert {node.output.dtype.label for node in read(model, feeds).nodes} == {"float32"}
    assert_same(run(model, feeds), [feeds["x"] ** 2])


@pytest.mark.parametrize("bounds", [{"min": -0.5}, {"max": 0.5}, {"min": -0.5, "max": 0.25}, {}])
def test_clip_with_attributes(bounds):
    check_node("Clip", noise(3, 4), opset=7, **bounds)


@pytest.mark.parametrize("op_type", ["Sum", "Mean", "Min", "Max"])
@pytest.mark.parametrize("rows", [0, 3])
def test_folds_broadcast_at_run_time(op_type, rows):
    inputs = noise(rows, 1), noise(1, 4), noise(2, 1, 1)
    want = getattr(np, op_type.lower())(np.broadcast_arrays(*inputs), axis=0)
    assert_same(compute(op_type, *inputs), [want])


def test_the_largest_value_of_a_type_without_infinity_is_finite():
    x = np.array([448, -448, np.nan], ml_dtypes.float8_e4m3fn)
    assert not compute("IsInf", x)[0].any()


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("Add", [noise(2)], {}),
        ("Add", [noise(2), noise(3)], {}),
        ("Add", [noise(2), noise(2, dtype=np.int32)], {}),
        ("Sum", [], {}),
        ("Clip", [noise(2), noise(2)], {}),
        ("BitShift", [np.uint8([1]), np.uint8([1])], {"direction": "UP"}),
    ],
)
def test_invalid_nodes_are_refused(op_type, inputs, attributes):
    with pytest.raises(ModelError):
        compute(op_type, *inputs, symbolic=False, **attributes)
