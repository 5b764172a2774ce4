import numpy as np
import pytest
from support.onnx_models import assert_same, read, run
from support.single_nodes import Stored, check_node, floats, ints, noise, single_node

from tensorglass.errors import RunError
from tensorglass.ir import ops


def test_gather_of_one_known_index_is_a_view():
    graph = read(*single_node("Gather", noise(3, 4), Stored(np.array(-1)), axis=1, symbolic=True))
    assert all(isinstance(node.op, ops.View | ops.Check) for node in graph.nodes)
    check_node("Gather", noise(3, 4), Stored(ints([-2])), axis=1)


def test_indices_smaller_than_the_data():
    indices = np.array([[-1, 0], [2, -4]], np.int32)
    check_node("GatherElements", noise(3, 4), indices, axis=1)
    check_node("ScatterElements", noise(3, 4), indices, noise(2, 2), axis=1, reduction="add")


@pytest.mark.parametrize("index", [4, -5, 2**62])
def test_an_index_past_its_own_axis_is_an_error(index):
    x = noise(3, 4)
    for operands, attributes in [
        (("GatherElements", x, ints([0], [index])), {"axis": 1}),
        (("ScatterElements", x, ints([0], [index]), noise(2, 1)), {"axis": 1}),
        (("GatherND", x, ints([1, index])), {}),
        (("ScatterND", x, ints([1, index]), noise(1)), {}),
    ]:
        with pytest.raises(RunError, match=f"index {index} is out of range"):
            run(*single_node(*operands, **attributes))


@pytest.mark.parametrize("x", [noise(2, 3, 4) > 0, np.zeros((2, 3), np.float32), noise(0, 3), floats(np.nan, -0.0, 2)])
def test_non_zero(x):
    assert_same(run(*single_node("NonZero", x, symbolic=True)), [np.array(np.nonzero(x))])


@pytest.mark.parametrize("x", [ints([3, 1], [0, 2], [3, 1], [0, 1]), np.zeros((0, 2), np.int64)])
@pytest.mark.parametrize("ascending", [0, 1])
def test_unique(x, ascending):
    check_node("Unique", x, sorted=ascending, outputs=4)
    check_node("Unique", x, sorted=ascending, axis=0, outputs=4)


def test_reverse_sequence():
    check_node("ReverseSequence", noise(3, 4, 2), ints(4, 0, 2), batch_axis=0, time_axis=1)
