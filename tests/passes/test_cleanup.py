"""Folding, algebra and views."""

import numpy as np
import pytest
from support.ir_graphs import tensor
from support.rewrites import assert_becomes, assert_stays, only, rewritten, weights

from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.dtypes import DType
from tensorglass.passes import pipeline

CLEANUP = only(*pipeline.CLEANUP)
X = tensor("n", 4, 6)
F16, F32, F64, I32 = DType.F16, DType.F32, DType.F64, DType.I32


def halves(*shape):
    return tb.constant(weights(*shape).data, F16)


FIRING = {
    "drop_unit": (lambda x: tb.power(1 * x / 1, 1), lambda x: x),
    "drop_zero": (lambda x: x + -0.0, lambda x: x),
    "subtract_by_adding": (lambda x: x - 3, lambda x: x + -3),
    "divide_by_multiplying": (lambda x: x / 8, lambda x: x * 0.125),
    "expand_power": (lambda x: [tb.power(x, 3), tb.power(x, -1)], lambda x: [x * x * x, 1 / x]),
    "cancel_negations": (lambda x: tb.apply("neg", -x), lambda x: x),
    "decide_select": (lambda x: tb.where(tb.constant([False] * 6), x, -x), lambda x: -x),
    "skip_lossless_cast": (lambda x: tb.cast(tb.cast(x, F64), I32), lambda x: tb.cast(x, I32)),
    "broadcast_last": (
        lambda x: tb.exp(tb.broadcast_to(x, (2, *x.shape))),
        lambda x: tb.broadcast_to(tb.exp(x), (2, *x.shape)),
    ),
    "drop_idle_view": (lambda x: tb.emit(ops.Reshape(x.shape), x), lambda x: x),
    "merge_reshapes": (lambda x: tb.reshape(tb.reshape(x, (-1, 24)), (-1, 2)), lambda x: tb.reshape(x, (-1, 2))),
    "merge_transposes": (
        lambda x: tb.transpose(tb.transpose(x, (1, 0, 2)), (0, 2, 1)),
        lambda x: tb.transpose(x, (1, 2, 0)),
    ),
    "merge_slices": (lambda x: tb.narrow(tb.flip(x, 2), 2, 1, 2, 2), lambda x: tb.narrow(x, 2, 4, 2, -2)),
    "merge_pads": (lambda x: tb.pad_axis(tb.pad_axis(x, 1, 1, 2), 1, 3, 0), lambda x: tb.pad_axis(x, 1, 4, 2)),
    "transpose_ones_by_reshaping": (lambda x: tb.move_axis(tb.unsqueeze(x, 0), 0, 2), lambda x: tb.unsqueeze(x, 2)),
    "gather_by_slicing": (lambda x: tb.gather(x, tb.constant([-1, 3, 1]), 2), lambda x: tb.narrow(x, 2, 5, 3, -2)),
    "drop_empty_parts": (lambda x: tb.concat([tb.narrow(x, 1, 0, 0), x], 1), lambda x: x),
    "slice_one_part": (lambda x: tb.narrow(tb.concat([-x, x], 1), 1, 5, 2), lambda x: tb.narrow(x, 1, 1, 2)),
    "fold_constants": (lambda x: x * (weights(6) + 1), lambda x: x * tb.constant(weights(6).data + 1)),
    "fold_shapes": (lambda x: tb.sizes(x.shape) * 2, lambda x: tb.sizes([2 * size for size in x.shape])),
    "view_narrow_weights": (
        lambda x: tb.transpose(tb.cast(halves(90, 50), F32), (1, 0)),
        lambda x: tb.cast(tb.constant(halves(90, 50).data.T), F32),
    ),
    "common_subexpression": (lambda x: tb.exp(x) * tb.exp(x), lambda x: tb.exp(x) * tb.exp(x)),
}

STAYING = {
    "adding +0 changes -0": lambda x: x + 0.0,
    "NaN times 0 is NaN": lambda x: x * 0,
    "a third is rounded": lambda x: x / 3,
    "an integer has no reciprocal": lambda x: tb.cast(x, I32) / 2,
    "the type can't hold the reciprocal": lambda x: tb.cast(x, DType.F4E2M1) / 4,
    "the type can't hold the negation": lambda x: tb.cast(x, DType.F8E8M0) - 2,
    "only some factors are 1": lambda x: x * tb.constant([1, 1, 1, 1, 1, 2], F32),
    "the condition varies": lambda x: tb.where(tb.constant([True, False] * 3), x, -x),
    "the inner cast rounds": lambda x: tb.cast(tb.cast(x, F16), F32),
    "the inner cast drops the sign": lambda x: tb.cast(tb.cast(tb.cast(x, I32), DType.U32), DType.I64),
    "a flip keeps the shape": lambda x: tb.flip(x, 1),
    "the fills differ": lambda x: tb.pad_axis(tb.pad_axis(x, 1, 1, 2), 1, 3, 0, fill=1),
    "the indices are uneven": lambda x: tb.gather(x, tb.constant([0, 1, 3]), 2),
    "an index is out of range": lambda x: tb.gather(x, tb.constant([5, 6]), 2),
    "the slice spans two parts": lambda x: tb.narrow(tb.concat([-x, x], 1), 1, 3, 2),
}


@pytest.mark.parametrize("rule", FIRING)
def test_fires(rule):
    assert rule in assert_becomes(CLEANUP, *FIRING[rule], X).fired()


@pytest.mark.parametrize("why", STAYING)
def test_does_not_fire(why):
    assert_stays(CLEANUP, STAYING[why], X)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda: tb.cast(halves(90, 50), F32), "stay narrow"),
        (lambda: weights(3000, 1) + weights(3000), "much larger"),
        (lambda: tb.gather(weights(100), tb.constant([100]), 0), "only if it runs"),
    ],
)
def test_folding_declines(function, reason):
    assert_stays(CLEANUP, function, reason=reason)


def test_a_body_sees_captured_constants():
    def branches(x):
        scale = tb.constant(np.ones(600, np.float32)) * 2
        return tb.if_(dims.equal(x.shape[0], 1), lambda: [x * scale], lambda: [x])

    graph, _ = rewritten(CLEANUP, branches, tensor("n", 600))
    (node,) = graph.nodes
    assert node.inputs == graph.inputs
    assert (node.op.if_true.nodes[0].inputs[1].data == 2).all()
