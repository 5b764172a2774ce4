import numpy as np
import pytest
from support.single_nodes import check_node, compute, floats, ints, noise


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize("limits", [(), (ints(5),), (ints(2**62), floats(0.2)), (ints(9), floats(0.4), floats(0.3))])
def test_non_max_suppression(centred, limits):
    boxes = np.abs(noise(2, 40, 4)) if centred else noise(2, 40, 4)
    check_node("NonMaxSuppression", boxes, noise(2, 3, 40), *limits, center_point_box=centred)


@pytest.mark.parametrize("symbolic", [False, True])
def test_ties_go_to_the_lower_box_as_in_onnxruntime(symbolic):
    boxes, scores = np.rint(noise(2, 300, 4) * 3), np.rint(noise(2, 40, 300) * 2)
    check_node("NonMaxSuppression", boxes, scores, ints(50), floats(0.25), floats(-1), symbolic=symbolic)


def test_float64_boxes_are_chosen_alike():
    boxes, scores = np.rint(noise(1, 30, 4) * 3), noise(1, 2, 30)
    narrow = compute("NonMaxSuppression", boxes, scores, ints(9), floats(0.25))
    wide = compute("NonMaxSuppression", boxes.astype(np.float64), scores.astype(np.float64), ints(9), floats(0.25))
    np.testing.assert_array_equal(wide, narrow)
