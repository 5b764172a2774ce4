"""Large max pools, which go axis by axis, against NumPy."""

import numpy as np
import pytest
from support import native
from support.ir_graphs import tensor, trace

from tensorglass.ir import build as tb
from tensorglass.ir import ops


@pytest.mark.parametrize(
    ("kernel", "strides", "dilations", "passes"),
    [
        ((3, 3), (1, 1), (1, 1), 1),
        ((5, 5), (1, 1), (1, 1), 2),
        ((7, 9), (3, 2), (2, 1), 2),
        ((5, 6, 5), (1, 2, 1), (1, 1, 2), 2),
    ],
)
def test_a_max_pool(kernel, strides, dilations, passes):
    rank = len(kernel)
    x = np.random.default_rng(0).standard_normal((2, 3, *[17] * rank), np.float32) - 3
    x.flat[40] = np.nan
    window = ops.Window(strides, dilations, (2,) * rank, (1,) * rank)

    def graph():
        return trace(lambda x: tb.emit(ops.Pool("max", kernel, window), x), tensor(*x.shape))

    padded = np.pad(x, [(0, 0), (0, 0), *[(2, 1)] * rank], constant_values=-np.inf)
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    boxes = np.lib.stride_tricks.sliding_window_view(padded, spans, range(2, 2 + rank))
    want = boxes[(..., *(slice(None, None, step) for step in strides + dilations))].max(tuple(range(-rank, 0)))
    np.testing.assert_array_equal(native.compile_graph(graph(), native.target_for())(x)[0], want)
    launches = native.build(graph(), native.target_for()).schedule.launches()
    assert [launch.name for launch in launches].count("max pool") == passes
