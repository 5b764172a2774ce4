import numpy as np
import pytest
from support.onnx_models import run
from support.single_nodes import check_node, floats, ints, noise, single_node

from tensorglass.errors import RunError

BOXES = floats([1, 2, 9, 7], [-6, -3, 30, 40], [4, 4, 4, 4], [8.5, 3.2, 2, 1], [50, 50, 60, 60])


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align", [0, 1])
def test_grid_sample(mode, padding, align):
    check_node("GridSample", noise(2, 3, 4, 5), noise(2, 6, 7, 2), mode=mode, padding_mode=padding, align_corners=align)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("opset", [10, 16])
def test_roi_align(mode, ratio, opset):
    attributes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "sampling_ratio": ratio}
    check_node("RoiAlign", noise(2, 3, 8, 9), BOXES, ints(0, 1, 1, 0, 0), mode=mode, opset=opset, **attributes)


def test_roi_align_of_no_boxes():
    (y,) = run(*single_node("RoiAlign", noise(1, 3, 8, 9), BOXES[:0], ints(), output_height=2))
    assert y.shape == (0, 3, 2, 1)


def test_roi_align_checks_the_image_index():
    with pytest.raises(RunError, match="out of range"):
        run(*single_node("RoiAlign", noise(1, 3, 8, 9), BOXES[:1], ints(1)))


def test_max_roi_pool():
    rois = np.hstack([floats([0], [1], [1], [0], [0]), BOXES])
    check_node("MaxRoiPool", noise(2, 3, 8, 9), rois, pooled_shape=[2, 3], spatial_scale=0.5)
