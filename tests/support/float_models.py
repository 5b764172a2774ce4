"""Small float models to quantize, each with a function that draws samples for it."""

import numpy as np
from onnx import numpy_helper

from support.onnx_graphs import floats, parse


def with_weights(text, **weights):
    model = parse(text)
    model.graph.initializer.extend(numpy_helper.from_array(np.float32(x), name) for name, x in weights.items())
    return model


def cnn():
    """Has a clip, pooling, a residual sum, a depthwise layer with no bias, and a join."""
    return with_weights(
        """cnn (float[batch, 3, 12, 12] x) => (float[batch, 10] y) <float lo = {0}, float hi = {6}> {
            [stem] a = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)
            b = Relu(a)
            c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
            [residual] d = Conv<pads = [1, 1, 1, 1]>(c, w2, b2)
            e = Add(d, c)
            f = Relu(e)
            [depthwise] g = Conv<pads = [1, 1, 1, 1], group = 32>(f, w3)
            h = Clip(g, lo, hi)
            i = Concat<axis = 1>(f, h)
            j = GlobalAveragePool(i)
            k = Flatten(j)
            [head] y = Gemm<transB = 1>(k, w4, b4)
        }""",
        w1=floats(32, 3, 3, 3) / 5,
        b1=floats(32, seed=1) / 5,
        w2=floats(32, 32, 3, 3) / 17,
        b2=floats(32, seed=2) / 5,
        w3=floats(32, 1, 3, 3) / 3,
        w4=floats(10, 64) / 8,
        b4=floats(10),
    )


def pictures(count, seed=0):
    return [{"x": floats(1, 3, 12, 12, seed=1000 * seed + i)} for i in range(count)]


def encoder():
    return with_weights(
        """encoder (int64[1, length] ids) => (float[1, length, 64] y) {
            [embed] a = Gather(table, ids)
            b = LayerNormalization(a, gain, shift)
            [up] c = MatMul(b, w1)
            d = Add(c, b1)
            e = Sigmoid(d)
            [down] f = MatMul(e, w2)
            y = Add(f, b)
        }""",
        table=floats(100, 64),
        gain=1 + floats(64) / 9,
        shift=floats(64, seed=1) / 9,
        w1=floats(64, 96) / 8,
        b1=floats(96) / 4,
        w2=floats(96, 64) / 10,
    )


def texts(count, seed=0):
    random = np.random.default_rng(seed)
    return [{"ids": random.integers(100, size=(1, 8 + i % 5))} for i in range(count)]


def fragile():
    """One feature that `middle` reads is a hundred times the others, which then round to almost nothing."""
    w1, w2 = floats(16, 16) / 4, floats(16, 16, seed=1) / 4
    w1[:, 0] *= 100
    w2[0] /= 100
    return with_weights(
        """fragile (float[batch, 16] x) => (float[batch, 16] y) {
            [first] a = MatMul(x, w1)
            [middle] b = MatMul(a, w2)
            c = Tanh(b)
            [last] y = MatMul(c, w3)
        }""",
        w1=w1,
        w2=w2,
        w3=floats(16, 16, seed=2),
    )


def rows(count, seed=0):
    return [{"x": floats(8, 16, seed=1000 * seed + i)} for i in range(count)]
