import numpy as np
import pytest
from onnx import helper
from support.onnx_models import assert_matches_onnxruntime, make_model, read, run
from support.single_nodes import Stored, check_node, floats, ints, noise, single_node

from tensorglass.errors import ModelError
from tensorglass.ir import dims, ops

MAPPINGS = ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners", "asymmetric"]


@pytest.mark.parametrize("mapping", MAPPINGS)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_modes(mode, mapping):
    x, attributes = noise(1, 2, 5, 8), {"mode": mode, "coordinate_transformation_mode": mapping}
    check_node("Resize", x, None, Stored(floats(1, 1, 3, 0.7)), **attributes)
    check_node("Resize", x, None, None, ints(1, 2, 7, 1), **attributes)


@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize("mapping", ["half_pixel", "asymmetric", "tf_half_pixel_for_nn"])
def test_nearest_by_whole_factors(mapping, rounding):
    attributes = {"nearest_mode": rounding, "coordinate_transformation_mode": mapping, "opset": 11}
    check_node("Resize", noise(1, 2, 3, 4), Stored(floats()), Stored(floats(1, 1, 2, 3)), **attributes)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("exclude", [0, 1])
def test_antialias(mode, exclude):
    check_node(
        "Resize", noise(1, 2, 17, 9), None, None, ints(1, 2, 4, 6), mode=mode, antialias=1, exclude_outside=exclude
    )


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_opsets(mode):
    check_node("Upsample", noise(1, 2, 3, 4), scales=[1.0, 1.0, 2.0, 1.5], mode=mode, opset=7)
    check_node("Resize", noise(1, 2, 10, 4), floats(1, 1, 0.7, 2.5), mode=mode, opset=10)


def test_simple_scales_keep_sizes_symbolic_and_repeat_by_a_view():
    graph = read(*single_node("Resize", noise(2, 4), None, Stored(floats(2, 0.5)), symbolic=True))
    assert graph.outputs[0].shape == (2 * dims.symbol("x0_0"), dims.symbol("x0_1") // 2)
    assert sum(isinstance(node.op, ops.Gather) for node in graph.nodes) == 1


def test_run_time_scales_leave_constant_axes_static():
    nodes = [
        helper.make_node("Concat", ["ones", "spatial"], ["scales"], axis=0),
        helper.make_node("Resize", ["x", "", "scales"], ["y"], mode="linear"),
    ]
    feeds = {"x": noise(1, 3, 4, 4), "spatial": floats(1.5, 2)}
    model = make_model(nodes, feeds, constants={"ones": floats(1, 1)})
    assert read(model, feeds).outputs[0].shape[:2] == (1, 3)
    assert_matches_onnxruntime(model, feeds)


def test_nan_stays_in_its_own_image():
    x = noise(2, 1, 3, 3)
    x[1] = np.nan
    (y,) = run(*single_node("Resize", x, None, None, ints(2, 1, 5, 5), mode="linear"))
    assert np.isfinite(y[0]).all()


@pytest.mark.parametrize("scales", [floats(1, 0), floats(1, np.nan), floats(1, 1e30), floats(2), floats()])
def test_invalid_scales(scales):
    with pytest.raises(ModelError):
        read(*single_node("Resize", noise(2, 3), None, Stored(scales)))
