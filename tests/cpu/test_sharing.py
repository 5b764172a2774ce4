"""Kernels cut their work by the thread count, and compute the same however it is cut."""

import numpy as np
import pytest
from support import native
from support.ir_graphs import tensor, trace
from support.weights import normal

from tensorglass.ir import build as tb
from tensorglass.ir import ops
from tensorglass.ir.dtypes import DType

SAME = ops.Window((1, 1), (1, 1), (1, 1), (1, 1))


def dense(dtype):
    weights = normal(700, 500).astype(dtype.numpy).astype(np.float32) / 32
    return lambda x: tb.matmul(x, tb.constant(weights))


LAYERS = {
    "matmul": (dense(DType.F32), (131, 700)),
    "matmul of float16 weights": (dense(DType.F16), (131, 700)),
    "matmul of bfloat16 weights": (dense(DType.BF16), (131, 700)),
    "winograd": (lambda x: tb.conv(x, tb.constant(normal(100, 64, 3, 3)), SAME), (1, 64, 30, 30)),
    "depthwise": (lambda x: tb.conv(x, tb.constant(normal(200, 1, 3, 3)), SAME, groups=200), (1, 200, 7, 7)),
    "attention": (lambda x: tb.matmul(tb.softmax(tb.matmul(x, tb.swap_last_axes(x)), 2), x), (6, 150, 16)),
}


@pytest.mark.parametrize("threads", [1, 24])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_has_a_tile_for_each_thread(name, threads):
    function, shape = LAYERS[name]
    x, target = normal(*shape), native.target_for(threads=threads)
    (got,) = native.compile_graph(trace(function, tensor(*shape)), target)(x)
    native.assert_close(got, *native.interpret(trace(function, tensor(*shape)), x), 2e-5)
    launches = native.schedule(trace(function, tensor(*shape)), target).launches()
    assert max(launches, key=lambda launch: launch.flops).tiles >= threads


@native.isas("sse4", slow=["cortex-a53"])
@pytest.mark.parametrize("dtype", [DType.F16, DType.BF16])
def test_narrow_weights_with_few_rows_and_with_many(dtype, isa):
    run = native.compile_graph(trace(dense(dtype), tensor("rows", 700)), native.target_for(isa, threads=2))
    for x in (normal(1, 700), normal(13, 700), normal(131, 700)):
        native.assert_close(*run(x), *native.interpret(trace(dense(dtype), tensor(*x.shape)), x), 2e-5)
