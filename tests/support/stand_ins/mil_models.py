"""Stand-ins for published Core ML models. Each returns a program and its outputs, which NumPy computes in float64."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from support.stand_ins.mil_files import Program

_BINARY = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "real_div": np.divide, "pow": np.power}
_UNARY = {"sqrt": np.sqrt, "relu": lambda x: np.maximum(x, 0), "sigmoid": lambda x: 1 / (1 + np.exp(-x))}


class _Layers(Program):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._random = np.random.default_rng(0)

    def weights(self, *shape, mean=0):
        return self.constant(mean + self._random.standard_normal(shape) / np.sqrt(np.prod(shape[1:] or 10)))

    def unary(self, op_type, x, name=None):
        return self.op(op_type, _UNARY[op_type](x.value), name, x=x)

    def binary(self, op_type, x, y):
        y = self.constant(y) if isinstance(y, float) else y
        return self.op(op_type, _BINARY[op_type](x.value, y.value), x=x, y=y)

    def reduce(self, kind, x, axes, keep_dims):
        value = getattr(x.value, kind)(tuple(axes), keepdims=keep_dims)
        return self.op(f"reduce_{kind}", value, x=x, axes=axes, keep_dims=keep_dims)

    def reshape(self, x, *shape, name=None):
        return self.op("reshape", x.value.reshape(shape), name, x=x, shape=list(shape))

    def transpose(self, x, *order):
        return self.op("transpose", x.value.transpose(order), x=x, perm=list(order))

    def join(self, op_type, axis, *xs):
        join, extra = (np.stack, {}) if op_type == "stack" else (np.concatenate, {"interleave": False})
        return self.op(op_type, join([x.value for x in xs], axis), values=xs, axis=axis, **extra)

    def pad_last(self, x, before, after, mode):
        widths = [(0, 0)] * (x.value.ndim - 1) + [(before, after)]
        return self.op("pad", np.pad(x.value, widths, mode), x=x, pad=np.ravel(widths), mode=mode, constant_val=0.0)

    def slice_last(self, x, start, stop):
        """An end of None is masked, as TensorFlow's converter writes it."""
        rest = x.value.ndim - 1
        bounds = {"begin": [0] * rest + [start], "end": [0] * rest + [stop or 0]}
        masks = {"begin_mask": [True] * rest + [False], "end_mask": [True] * rest + [stop is None]}
        return self.op("slice_by_index", x.value[..., start:stop], x=x, **bounds, **masks)

    def conv(self, x, channels, kernel, strides, pad_type):
        w, b, padded = self.weights(channels, x.value.shape[1], *kernel), self.weights(channels), x.value
        if pad_type == "same":
            totals = [max(k - (n % s or s), 0) for n, k, s in zip(padded.shape[2:], kernel, strides, strict=True)]
            padded = np.pad(padded, [(0, 0), (0, 0), *((n // 2, n - n // 2) for n in totals)])
        windows = sliding_window_view(padded, kernel, (2, 3))[:, :, :: strides[0], :: strides[1]]
        value = np.einsum("nihwyx,oiyx->nohw", windows, w.value) + b.value[:, None, None]
        options = {"strides": strides, "pad_type": pad_type, "pad": [0] * 4, "dilations": [1, 1], "groups": 1}
        return self.op("conv", value, x=x, weight=w, bias=b, **options)

    def batch_norm(self, x):
        parameters = {"mean": self.weights(1), "variance": self.constant([0.3])}
        parameters |= {"gamma": self.weights(1, mean=1), "beta": self.weights(1)}
        mean, variance, gain, shift = (p.value for p in parameters.values())
        value = (x.value - mean) / np.sqrt(variance + 1e-3) * gain + shift
        return self.op("batch_norm", value, x=x, epsilon=1e-3, **parameters)

    def linear(self, x, width, name=None):
        w, b = self.weights(width, x.value.shape[-1]), self.weights(width)
        return self.op("linear", x.value @ w.value.T + b.value, name, x=x, weight=w, bias=b)

    def layer_norm(self, x):
        gain, shift = (self.weights(x.value.shape[-1], mean=mean) for mean in (1, 0))
        normal = (x.value - x.value.mean(-1, keepdims=True)) / np.sqrt(x.value.var(-1, keepdims=True) + 1e-5)
        value = normal * gain.value + shift.value
        return self.op("layer_norm", value, x=x, axes=[-1], gamma=gain, beta=shift, epsilon=1e-5)

    def matmul(self, x, y):
        return self.op("matmul", x.value @ y.value, x=x, y=y, transpose_x=False, transpose_y=False)


def clip_text_encoder():
    """Float16, with ids given as floats, a causal mask of -inf between reshapes, and pooling at the largest id."""
    length, heads, depth, width = 7, 2, 8, 16
    p = _Layers("fp16", "input_ids", np.float32([[38, 5, 17, 2, 39, 0, 0]]))

    def split_heads(x):
        return p.reshape(p.transpose(p.reshape(x, 1, -1, heads, depth), 0, 2, 1, 3), heads, -1, depth)

    ids, table = p.op("cast", p.input.value.astype(int), x=p.input, dtype="int32"), p.weights(40, width)
    x = p.op("gather", table.value[ids.value], x=table, indices=ids, axis=0, batch_dims=0)
    x = p.binary("add", x, p.weights(1, length, width))
    mask = p.constant(np.triu(np.full((1, 1, length, length), -np.inf), 1))
    for _ in range(2):
        hidden, normal = x, p.layer_norm(x)
        q = split_heads(p.binary("mul", p.linear(normal, width), depth**-0.5))
        k, v = (split_heads(p.linear(normal, width)) for _ in range(2))
        scores = p.reshape(p.matmul(q, p.transpose(k, 0, 2, 1)), 1, heads, length, length)
        scores = p.reshape(p.binary("add", scores, mask), heads, length, length)
        powers = np.exp(scores.value)
        read = p.matmul(p.op("softmax", powers / powers.sum(-1, keepdims=True), x=scores, axis=-1), v)
        read = p.reshape(p.transpose(p.reshape(read, 1, heads, length, depth), 0, 2, 1, 3), 1, length, width)
        x = p.binary("add", x, p.linear(read, width))
        wide = p.linear(p.layer_norm(x), 4 * width)
        gelu = wide.value * (1 + np.vectorize(math.erf)(wide.value / math.sqrt(2))) / 2
        x = p.binary("add", x, p.linear(p.op("gelu", gelu, x=wide, mode="EXACT"), width))
    x, last = p.layer_norm(x), p.op("reduce_argmax", ids.value.argmax(-1), x=ids, axis=-1, keep_dims=False)
    place = p.join("stack", 1, p.constant([0]), last)
    pooled = p.op("gather_nd", x.value[0, last.value], x=x, indices=place, batch_dims=0)
    return p, [hidden, p.linear(pooled, width, "pooled_outputs")]


def basic_pitch():
    """A constant-Q transform by strided convolutions, a normalised logarithm, stacked harmonics, and three heads."""
    p = _Layers("fp32", "audio", np.random.default_rng(1).standard_normal((1, 96, 1), np.float32))
    signal, octaves = p.reshape(p.input, 1, 1, 1, -1), []
    for hop in (16, 8):
        padded = p.pad_last(signal, 8, 8, "reflect")
        octaves.insert(0, p.join("stack", -1, *(p.conv(padded, 6, [1, 16], [1, hop], "valid") for _ in range(2))))
        if hop > 8:
            signal = p.conv(p.pad_last(signal, 3, 3, "constant"), 1, [1, 8], [1, 2], "valid")
    magnitudes = p.unary("sqrt", p.reduce("sum", p.binary("pow", p.join("concat", 1, *octaves), 2.0), [-1], False))
    x = p.transpose(magnitudes, 0, 2, 3, 1)
    x = p.binary("add", p.binary("mul", x, x), 1e-10)
    x = p.binary("mul", p.op("log", np.log(x.value), x=x, epsilon=1e-45), 10 / math.log(10))
    x = p.binary("sub", x, p.reduce("min", x, [2, 3], True))
    x = p.batch_norm(p.binary("real_div", x, p.reduce("max", x, [2, 3], True)))
    lower = p.pad_last(p.slice_last(x, 0, -3), 3, 0, "constant")
    x = p.slice_last(p.join("concat", 1, lower, x, p.pad_last(p.slice_last(x, 2, None), 0, 2, "constant")), 0, 9)

    def layer(x, channels, kernel, stride, function):
        return p.unary(function, p.conv(x, channels, kernel, [1, stride], "same"))

    contours = layer(layer(x, 4, [3, 7], 1, "relu"), 1, [5, 5], 1, "sigmoid")
    notes = layer(layer(contours, 4, [7, 7], 3, "relu"), 1, [7, 3], 1, "sigmoid")
    onsets = layer(p.join("concat", 1, notes, layer(x, 4, [5, 4], 3, "relu")), 1, [3, 3], 1, "sigmoid")
    heads = {"contours": contours, "notes": notes, "onsets": onsets}
    return p, [p.reshape(p.transpose(y, 0, 2, 3, 1), 1, 7, -1, name=name) for name, y in heads.items()]
