import numpy as np
import pytest
from support.single_nodes import check_node, floats, ints, noise


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize("limits", [(), (ints(5),), (ints(2**62), floats(0.2)), (ints(9), floats(0.4), floats(0.3))])
def test_non_max_suppression(centred, limits):
    boxes = np.abs(noise(2, 40, 4)) if centred else noise(2, 40, 4)
    check_node("NonMaxSuppression", boxes, noise(2, 3, 40), *limits, center_point_box=centred)
