"""Faults that damaged models found. A seed would not do: mutators change what it draws."""

import numpy as np
import pytest
from support.onnx_graphs import parse
from support.onnx_models import interpret, read
from support.single_nodes import Stored, floats, ints, noise, single_node

import tensorglass as tg
from tensorglass.ir import build as tb
from tensorglass.ir import ops
from tensorglass.ir.graph import Graph
from tensorglass.passes import pipeline
from tensorglass.passes.driver import Driver

BOXES, SCORES = floats([[0, 0, 1, 1], [0, 0, 1, 1], [2, 2, 3, 3]]), floats([[0.5, 1, 0.25]])
IMAGE = Stored(noise(1, 1, 2, 2))


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (("NonMaxSuppression", BOXES > 0, SCORES, ints(2)), "must be floats"),
        (("NonMaxSuppression", BOXES, SCORES > 0, ints(2)), "must be floats"),
        (("NonMaxSuppression", BOXES, SCORES, floats(np.nan)), "must be an integer"),
        (("QuantizeLinear", noise(3), np.float32(1), np.float64(0)), "can't be float64"),
        (("Det", ints([2, 1], [1, 3])), "no matrices of floats"),
        (("ReduceSum", noise(2, 3), Stored(floats(np.nan))), "axes must be integers"),
        (("Unsqueeze", noise(2, 3), Stored(floats(0.5))), "axes must be integers"),
    ],
)
def test_an_operand_of_the_wrong_kind_is_refused(node, message):
    with pytest.raises(tg.ModelError, match=message):
        tg.compile(single_node(*node)[0])


def test_narrow_boxes_do_not_overflow():
    boxes, scores = (BOXES * 1000).astype(np.float16), SCORES.astype(np.float16)
    (kept,) = interpret(*single_node("NonMaxSuppression", boxes, scores, ints(3), floats(0.5)))
    np.testing.assert_array_equal(kept, [[0, 0, 1], [0, 0, 2]])


@pytest.mark.parametrize(
    ("node", "attributes"),
    [
        (("MaxPool", IMAGE), {"kernel_shape": [2**17, 1], "pads": [2**17 - 1, 0, 0, 0]}),
        (("Conv", IMAGE, IMAGE), {"strides": [2**25, 1], "pads": [2**25, 0, 0, 0]}),
    ],
)
def test_a_small_result_that_takes_much_work_is_not_folded(node, attributes):
    graph = read(*single_node(*node, **attributes))
    Driver().run(graph, pipeline.SIMPLIFY)
    assert any(isinstance(node.op, ops.Pool | ops.Conv) for node in graph.nodes)


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
def test_a_huge_window_that_slides_over_huge_padding_is_refused(op, symbolic):
    model, _ = single_node(op, noise(1, 1, 5), kernel_shape=[2**20], pads=[2**20 - 1] * 2, symbolic=symbolic)
    with pytest.raises(tg.UnsupportedError, match="check its pads"):
        tg.compile(model)


def test_a_huge_constant_is_not_made_to_find_a_list_of_axes():
    text = """g (float[2] x) => (float[?,?] y) <int64[1] size = {33554432}, int64 zero = {0}> {
        zeros = Expand(zero, size)  axes = ReduceSum(zeros)  y = Unsqueeze(x, axes)
    }"""
    with pytest.raises(tg.UnsupportedError, match="axes"):
        tg.compile(parse(text))


def test_a_large_weight_less_a_broadcast_zero_point_can_still_be_worked_out():
    with tb.Builder(Graph()):
        centered = tb.try_evaluate(tb.constant(np.full((4099, 4099), 5, np.int8)) - tb.constant(np.int8(3)))
    assert centered.shape == (4099, 4099) and (centered == 2).all()
