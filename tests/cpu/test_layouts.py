"""Which axis order results get, and that nothing is copied to get it."""

import functools

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import native
from support.ir_graphs import tensor, trace
from support.onnx_graphs import floats
from support.rewrites import weights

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


@pytest.mark.parametrize(("size", "columns", "copies"), [(1024, 128, 1), (1024, 32, 0), (64, 128, 0)])
def test_a_transposed_left_operand_is_copied_if_it_is_large_and_read_often(size, columns, copies):
    def graph():
        return trace(lambda x: tb.matmul(tb.swap_last_axes(x), weights(size, columns)), tensor(size, size))

    x = floats(size, size)
    assert [launch.name for launch in native.schedule(graph()).launches()].count("layout copy") == copies
    native.assert_close(*native.compile_graph(graph())(x), *native.interpret(graph(), x), 1e-4)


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


def dense_block(x):
    features = [conv(x, 16, 1)]
    for _ in range(5):
        features.append(conv(relu(tb.concat(features, 1)), 8, 3) * 0.01)
    return conv(tb.concat(features, 1), 8, 1)


def longer_concat_first(x):
    a, b, c = (conv(x, width, 1) for width in (8, 16, 24))
    return conv(tb.concat([a, b, c], 1), 8, 1) + conv(tb.concat([a, b], 1), 8, 1)


@pytest.mark.parametrize("network", [dense_block, longer_concat_first])
def test_concats_that_start_alike_share_a_buffer(network):
    graph = functools.partial(trace, network, tensor("n", 16, 6, 6))
    assert "concat" not in [launch.name for launch in native.schedule(graph()).launches()]
    x = floats(2, 16, 6, 6)
    native.assert_close(*native.compile_graph(graph())(x), *native.interpret(graph(), x), 1e-5)


def assert_no_copy_between_convolutions(graph):
    names = [launch.name for launch in native.schedule(graph).launches()]
    first, *_, last = (position for position, name in enumerate(names) if "conv" in name)
    assert not {"layout copy", "pad copy", "copy"} & set(names[first:last]), names
    return names


@pytest.mark.parametrize("shape", [(1, 3, 64, 64), ("batch", 3, "height", "width")])
def test_a_residual_network_needs_no_copy(shape):
    assert_no_copy_between_convolutions(trace(residual_network, tensor(*shape)))


class ResNet50:
    """As an exporter writes it in ONNX, with batch norms apart from their convolutions, at a quarter of the width."""

    def __init__(self):
        self.nodes, self.initializers = [], []
        x = self.add("Relu", self.conv("image", 3, 16, 7, stride=2))
        x, channels = self.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 16
        for width, blocks, stride in ((16, 3, 1), (32, 4, 2), (64, 6, 2), (128, 3, 2)):
            for block in range(blocks):
                x, channels = self.bottleneck(x, channels, width, 1 if block else stride), 4 * width
        pooled = self.add("Flatten", self.add("GlobalAveragePool", x))
        self.output = self.add("Gemm", pooled, self.weights(10, channels), self.weights(10), transB=1)

    def add(self, op_type, *inputs, **attributes):
        self.nodes.append(helper.make_node(op_type, inputs, [f"value{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def weights(self, *shape):
        data = np.random.default_rng(len(self.initializers)).uniform(0.1, 1, shape).astype(np.float32)
        self.initializers.append(numpy_helper.from_array(data, f"weights{len(self.initializers)}"))
        return self.initializers[-1].name

    def conv(self, x, channels, filters, size, stride=1):
        y = self.add("Conv", x, self.weights(filters, channels, size, size), strides=[stride] * 2, pads=[size // 2] * 4)
        return self.add("BatchNormalization", y, *(self.weights(filters) for _ in range(4)))

    def bottleneck(self, x, channels, width, stride):
        y = self.add("Relu", self.conv(x, channels, width, 1))
        y = self.add("Relu", self.conv(y, width, width, 3, stride))
        shortcut = x if channels == 4 * width else self.conv(x, channels, 4 * width, 1, stride)
        return self.add("Relu", self.add("Add", self.conv(y, width, 4 * width, 1), shortcut))

    def serialized(self):
        image = helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, 224, 224])
        logits = helper.make_tensor_value_info(self.output, TensorProto.FLOAT, [1, 10])
        graph = helper.make_graph(self.nodes, "resnet50", [image], [logits], self.initializers)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()


def test_resnet50_needs_no_copy():
    source = ModelSource(ResNet50().serialized(), Cache(False))
    names = assert_no_copy_between_convolutions(source.read(Variant(source.signature().inputs, {})))
    assert sum("conv" in name for name in names) == 53
    assert any("winograd" in name for name in names)
