"""Which axis order results get, and that nothing is copied to get it."""

from pathlib import Path

import pytest
from support import native
from support.ir_graphs import tensor, trace
from support.rewrites import weights

import tensorglass as tg
from tensorglass.ir import build as tb
from tensorglass.ir import ops
from tensorglass.runtime.cache import Cache
from tensorglass.sources.model_source import ModelSource
from tensorglass.sources.pins import Variant


@pytest.mark.parametrize("stretch", [lambda x: x, lambda x: tb.broadcast_to(x, (2, 3))], ids=["implicit", "explicit"])
@pytest.mark.parametrize("add", [lambda a, b: a + b, lambda a, b: b + a], ids=["x first", "x last"])
def test_a_fused_group_keeps_the_order_of_the_operand_that_is_not_broadcast(add, stretch):
    def function(stored, y, z):
        total = add(tb.transpose(stored, (1, 0)), stretch(y) * stretch(z))
        # An output is always row-major, and a value with one reader may be written as that reader likes.
        return tb.cumulative("add", total, 0), tb.cumulative("add", total, 1)

    first, *rest = native.schedule(trace(function, tensor(3, 2), tensor(2, 1), tensor(3))).launches()
    assert (first.result.strides, len(rest)) == ((1, 2), 2)


def conv(x, filters, size, stride=1):
    window = ops.Window((stride, stride), (1, 1), (size // 2,) * 2, (size // 2,) * 2)
    return tb.conv(x, weights(filters, x.shape[1], size, size), window) + weights(filters, 1, 1)


def relu(x):
    return tb.maximum(x, 0)


def residual_network(x):
    x = tb.pool("max", relu(conv(x, 16, 7, 2)), (3, 3), ops.Window((2, 2), (1, 1), (1, 1), (1, 1)))
    for width, stride in ((16, 1), (32, 2)):
        bottleneck = conv(relu(conv(relu(conv(x, width, 1)), width, 3, stride)), 4 * width, 1)
        x = relu(bottleneck + conv(x, 4 * width, 1, stride))
        x = relu(conv(relu(conv(x, width, 3)), 4 * width, 3) + x)
    return tb.matmul(tb.reduce("mean", x, [2, 3], keep=False), weights(128, 10))


def assert_no_copy_between_convolutions(graph):
    names = [launch.name for launch in native.schedule(graph).launches()]
    first, *_, last = (position for position, name in enumerate(names) if "conv" in name)
    assert not {"layout copy", "pad copy", "copy"} & set(names[first:last]), names


@pytest.mark.parametrize("shape", [(1, 3, 64, 64), ("batch", 3, "height", "width")])
def test_a_residual_network_needs_no_copy(shape):
    assert_no_copy_between_convolutions(trace(residual_network, tensor(*shape)))


@pytest.mark.slow
def test_resnet50_needs_no_copy():
    try:
        source = ModelSource(Path.home() / ".cache/tensorglass-zoo/resnet50.onnx", Cache(False))
    except tg.ModelError:
        pytest.skip("the benchmark models have not been made")
    assert_no_copy_between_convolutions(source.read(Variant(source.signature().inputs, {})))
