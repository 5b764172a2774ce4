"""Stand-ins for published ONNX models. Each keeps the opset and the habits of the original's exporter."""

import itertools
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator, op_run

_END = np.iinfo(np.int64).max


class StandIn(NamedTuple):
    model: onnx.ModelProto
    calls: list[dict[str, np.ndarray]]
    """The feeds of several calls, at different sizes where the model allows that."""

    def expected(self, feeds):
        """From onnx's reference evaluator."""
        return ReferenceEvaluator(self.model, new_ops=[BatchNormalization, ConvTranspose]).run(None, feeds)


class BatchNormalization(op_run.OpRun):
    """Before opset 14, the evaluator's own mixes in the statistics of the batch."""

    def _run(self, x, *parameters, epsilon=1e-5, **_):
        gain, shift, mean, variance = (p[:, None, None] for p in parameters)
        return ((x - mean) / np.sqrt(variance + np.float32(epsilon)) * gain + shift,)


class ConvTranspose(op_run.OpRun):
    """In two dimensions. The evaluator's own fails on groups of several channels."""

    def _run(self, x, w, group, strides, dilations, pads, **_):
        sizes, taps = np.array(x.shape[2:]), np.array(w.shape[2:])
        spans = (sizes - 1) * strides + 1
        y = np.zeros((len(x), group, w.shape[1], *(spans + (taps - 1) * dilations)), x.dtype)
        x, w = x.reshape(len(x), group, -1, *sizes), w.reshape(group, -1, *w.shape[1:])
        for tap in np.ndindex(*taps):
            starts = np.multiply(tap, dilations)
            y[..., *map(slice, starts, starts + spans, strides)] += np.einsum("ngihw,gio->ngohw", x, w[..., *tap])
        y = y.reshape(len(x), -1, *y.shape[3:])
        return (y[..., pads[0] : y.shape[2] - pads[2], pads[1] : y.shape[3] - pads[3]],)


class _Builder:
    """`g.Conv(x, w, pads=...)` adds a node and returns its output's name. An operand is a name or a constant."""

    def __init__(self):
        self._nodes, self._stored, self._numbers = [], [], itertools.count()
        self._random = np.random.default_rng(0)

    def __getattr__(self, op_type):
        def add(*operands, outputs=1, **attributes):
            names = [f"v{next(self._numbers)}" for _ in range(outputs)]
            inputs = [x if isinstance(x, str) else self._store(x) for x in operands]
            self._nodes.append(helper.make_node(op_type, inputs, names, f"{op_type}_{names[0]}", **attributes))
            return names if outputs > 1 else names[0]

        return add

    def _store(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self._stored.append(numpy_helper.from_array(array, f"w{next(self._numbers)}"))
        return self._stored[-1].name

    def normal(self, *shape):
        return self._random.standard_normal(shape).astype(np.float32)

    def weights(self, *shape):
        """Scaled so that activations neither vanish nor saturate."""
        return self.normal(*shape) / np.sqrt(np.prod(shape[1:]) if len(shape) > 1 else 10)

    def recurrent_weights(self, gates, inputs, hidden, directions=1):
        matrices = [self.normal(directions, gates * hidden, n) / np.sqrt(n) for n in (inputs, hidden)]
        return *matrices, self.weights(directions, 2 * gates * hidden)

    def batch_norm(self, x, channels):
        gain, shift, mean, variance = (self.weights(channels) for _ in range(4))
        return self.BatchNormalization(x, gain + 1, shift, mean, np.exp(variance))

    def size(self, x, axis):
        return self.Unsqueeze(self.Gather(self.Shape(x), axis), axes=[0])

    def branch(self, build):
        outer, self._nodes = self._nodes, []
        outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in build()]
        inner, self._nodes = self._nodes, outer
        return helper.make_graph(inner, "branch", [], outputs)

    def finish(self, opset, ir_version, calls, outputs, shapes=None, lists_weights=False):
        """`outputs` gives each name its value and its shape. Old exporters list the weights as inputs too."""
        inputs = [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), (shapes or {}).get(n, x.shape))
            for n, x in calls[0].items()
        ]
        if lists_weights:
            inputs += [helper.make_tensor_value_info(x.name, x.data_type, x.dims) for x in self._stored]
        nodes = self._nodes + [helper.make_node("Identity", [value], [name]) for name, (value, _) in outputs.items()]
        results = [helper.make_tensor_value_info(n, TensorProto.FLOAT, shape) for n, (_, shape) in outputs.items()]
        graph = helper.make_graph(nodes, "stand_in", inputs, results, self._stored)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=ir_version)
        onnx.checker.check_model(model)
        return StandIn(model, calls)


def mnist():
    """Opset 8, with automatic padding, separate biases, a pool that drops a remainder, and reshaped weights."""
    g, x = _Builder(), "image"
    for inputs, outputs, pool in [(1, 4, 2), (4, 8, 3)]:
        x = g.Conv(x, g.weights(outputs, inputs, 5, 5), kernel_shape=[5, 5], auto_pad="SAME_UPPER")
        x = g.MaxPool(g.Relu(g.Add(x, g.weights(outputs, 1, 1))), kernel_shape=[pool] * 2, strides=[pool] * 2)
    y = g.Add(g.MatMul(g.Reshape(x, [1, 128]), g.Reshape(g.weights(8, 4, 4, 10), [128, 10])), g.weights(1, 10))
    return g.finish(8, 3, [{"image": g.normal(1, 1, 28, 28)}], {"scores": (y, [1, 10])}, lists_weights=True)


def silero_vad():
    """An `If` on the sample rate picks one of two networks: a spectrum by convolution, then an unrolled LSTM cell."""
    g = _Builder()

    def network(window):
        bins = window // 2 + 1
        pairs = g.Reshape(g.Concat([0, window // 4], g.ConstantOfShape([2], value=zero), axis=0), [-1, 2])
        pads = g.Reshape(g.Transpose(g.Slice(pairs, [-1], [-_END], [0], [-1])), [-1])
        x = g.Unsqueeze(g.Pad("input", g.Cast(pads, to=TensorProto.INT64), mode="reflect"), [1])
        x = g.Conv(x, g.weights(2 * bins, 1, window), strides=[window // 2])
        x = g.Sqrt(g.Add(*(g.Pow(g.Slice(x, [a], [b], [1]), 2.0) for a, b in [(0, bins), (bins, _END)])))
        for inputs in (bins, 8):
            x = g.Relu(g.Conv(x, g.weights(8, inputs, 3), g.weights(8), pads=[1, 1], strides=[2]))
        x, h, c = g.Gather(x, 0, axis=2), g.Gather("state", 0), g.Gather("state", 1)
        gates = g.Add(*(g.Gemm(v, g.weights(32, 8), g.weights(32), transB=1) for v in (x, h)))
        i, f, new, o = g.Split(gates, axis=1, outputs=4)
        c = g.Add(g.Mul(g.Sigmoid(f), c), g.Mul(g.Sigmoid(i), g.Tanh(new)))
        h = g.Mul(g.Sigmoid(o), g.Tanh(c))
        y = g.Sigmoid(g.Conv(g.Relu(g.Unsqueeze(h, [2])), g.weights(1, 8, 1), g.weights(1)))
        return g.ReduceMean(g.Squeeze(y, [1]), axes=[1]), g.Concat(g.Unsqueeze(h, [0]), g.Unsqueeze(c, [0]), axis=0)

    zero = numpy_helper.from_array(np.zeros(1, np.int64))
    wide, narrow = g.branch(lambda: network(32)), g.branch(lambda: network(16))
    y, state = g.If(g.Equal("sr", 16000), then_branch=wide, else_branch=narrow, outputs=2)
    calls = [
        {"input": g.normal(batch, length), "state": g.normal(2, batch, 8), "sr": np.array(rate)}
        for batch, length, rate in [(1, 72, 16000), (3, 36, 8000)]
    ]
    outputs = {"output": (y, [None, 1]), "stateN": (state, [2, None, 8])}
    return g.finish(16, 8, calls, outputs, {"input": [None, None], "state": [2, None, 8]})


def dtln():
    """Two stacked LSTMs, whose four states are sliced from one input and stacked into one output."""
    g, states = _Builder(), []
    x = g.Transpose("magnitudes", perm=[1, 0, 2])
    for layer, inputs in enumerate([17, 8]):
        h, c = (g.Squeeze(g.Slice("states", [layer, n], [layer + 1, n + 1], [1, 3]), axes=[3]) for n in (0, 1))
        weights, activations = g.recurrent_weights(4, inputs, 8), ["Sigmoid", "Tanh", "Tanh"]
        y, *state = g.LSTM(x, *weights, "", h, c, hidden_size=8, activations=activations, outputs=3)
        x = g.Squeeze(y, axes=[1])
        states.append(state)
    mask = g.Sigmoid(g.Add(g.MatMul(g.Transpose(x, perm=[1, 0, 2]), g.weights(8, 17)), g.weights(17)))
    stacked = g.Concat(*(g.Unsqueeze(g.Concat(*both, axis=1), axes=[3]) for both in zip(*states, strict=True)), axis=3)
    calls = [{"magnitudes": np.abs(g.normal(1, 1, 17)), "states": g.normal(1, 2, 8, 2)}]
    return g.finish(11, 6, calls, {"mask": (mask, [1, 1, 17]), "next_states": (stacked, [1, 2, 8, 2])})


def gtcrn():
    """A streaming enhancer: grouped and dilated transposed convolutions, GRUs, and a cache updated by ScatterND."""
    g = _Builder()
    down = {"group": 2, "strides": [1, 2], "dilations": [1, 1], "pads": [0, 2, 0, 2]}
    spectrum = g.Transpose("mix", perm=[0, 3, 2, 1])
    skip = g.PRelu(g.Conv(spectrum, g.weights(8, 1, 1, 5), g.weights(8), **down), g.weights(1, 1, 1))

    history = g.Concat(g.Gather("conv_cache", 1), skip, axis=2)
    x = g.ConvTranspose(history, g.weights(8, 1, 3, 3), group=8, strides=[1, 1], dilations=[2, 1], pads=[4, 1, 4, 1])
    # This is how PyTorch exports `cache[1, :] = history[:, :, 1:]`.
    rows = g.Range(0, g.Gather(g.Shape("conv_cache"), 1), 1)
    target = g.Where(g.Equal([1, -1], -1), g.size(rows, 0), [1, -1])
    places = [g.Unsqueeze(g.Expand(index, target), axes=[-1]) for index in ([[1]], rows)]
    recent = g.Unsqueeze(g.Slice(history, [1], [_END], [2]), axes=[0])
    cache = g.ScatterND("conv_cache", g.Concat(*places, axis=-1), recent)

    x = g.Transpose(g.Squeeze(g.batch_norm(x, 8), axes=[2]), perm=[2, 0, 1])
    weights = g.recurrent_weights(3, 8, 4, directions=2)
    across = g.GRU(x, *weights, hidden_size=4, direction="bidirectional", linear_before_reset=1)
    x = g.Reshape(g.Transpose(across, perm=[2, 0, 1, 3]), [0, 0, -1])
    centred = g.Sub(x, g.ReduceMean(x, axes=[-2, -1]))
    x = g.Div(centred, g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, 2.0), axes=[-2, -1]), 1e-8)))
    x, state = g.GRU(x, *g.recurrent_weights(3, 8, 8), "", "state", hidden_size=8, linear_before_reset=1, outputs=2)

    mask = g.Tanh(g.ConvTranspose(g.Add(g.Transpose(x, perm=[0, 3, 1, 2]), skip), g.weights(8, 1, 1, 5), **down))
    enhanced = g.Transpose(g.Mul(mask, spectrum), perm=[0, 3, 2, 1])
    calls = [{"mix": g.normal(1, 17, 1, 2), "conv_cache": g.normal(2, 1, 8, 4, 9), "state": g.normal(1, 9, 8)}]
    outputs = {"enh": (enhanced, [*"abcd"]), "next_cache": (cache, [*"efghi"]), "next_state": (state, [*"jkl"])}
    return g.finish(11, 6, calls, outputs)


def _head(g, x, channels, anchors, width):
    """A row for each anchor of each pixel, by a reshape whose target is computed."""
    y = g.Transpose(
        g.Conv(x, g.weights(anchors * width, channels, 1, 1), g.weights(anchors * width)), perm=[0, 2, 3, 1]
    )
    return g.Reshape(y, g.Concat(g.size(y, 0), [-1], [width], axis=0))


def ultraface():
    """Opset 9, with batch norms, parallel dilated branches, heads at two scales, and boxes decoded from priors."""
    g = _Builder()

    def layer(x, inputs, dilation=1, **attributes):
        y = g.Conv(x, g.weights(8, inputs, 3, 3), pads=[dilation] * 4, dilations=[dilation] * 2, **attributes)
        return g.Relu(g.batch_norm(y, 8))

    x = layer("input", 3, strides=[2, 2])
    branches = g.Concat(layer(x, 8, dilation=2), layer(x, 8, dilation=5), axis=1)
    fine = g.Relu(g.Add(g.Mul(g.Conv(branches, g.weights(8, 16, 1, 1)), 1.0), x))
    coarse = layer(fine, 1, group=8, strides=[2, 2])
    scores, offsets = (g.Concat(_head(g, fine, 8, 3, n), _head(g, coarse, 8, 2, n), axis=1) for n in (2, 4))
    count = 5 * 8 * 3 + 3 * 4 * 2
    centres, sides = np.abs(g.normal(2, 1, count, 2))
    centre = g.Add(g.Mul(g.Mul(g.Slice(offsets, starts=[0], ends=[2], axes=[2]), 0.1), sides), centres)
    half = g.Div(g.Mul(g.Exp(g.Mul(g.Slice(offsets, starts=[2], ends=[_END], axes=[2]), 0.2)), sides), 2.0)
    boxes = g.Concat(g.Sub(centre, half), g.Add(centre, half), axis=2)
    outputs = {"scores": (g.Softmax(scores, axis=2), [1, count, 2]), "boxes": (boxes, [1, count, 4])}
    return g.finish(9, 4, [{"input": g.normal(1, 3, 10, 16)}], outputs, lists_weights=True)


def yunet():
    """A feature pyramid on a symbolic image. The heads give one name to sizes that differ."""
    g = _Builder()

    def unit(x):
        x = g.Conv(x, g.weights(10, 10, 1, 1), g.weights(10))
        return g.Relu(g.Conv(x, g.weights(10, 1, 3, 3), g.weights(10), group=10, pads=[1] * 4))

    fine = g.Relu(g.Conv("input", g.weights(10, 3, 3, 3), g.weights(10), pads=[1] * 4, strides=[2, 2]))
    coarse = unit(g.MaxPool(fine, kernel_shape=[2, 2], strides=[2, 2]))
    nearest = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    fine = unit(g.Add(fine, g.Resize(coarse, np.zeros(0), [1.0, 1, 2, 2], **nearest)))
    outputs = {}
    for stride, x in [(2, fine), (4, coarse)]:
        outputs[f"cls_{stride}"] = g.Sigmoid(_head(g, x, 10, 1, 1)), ["batch", "dim", 1]
        outputs[f"bbox_{stride}"] = _head(g, x, 10, 1, 4), ["batch", "dim", 4]
    calls = [{"input": g.normal(1, 3, 12, 20)}, {"input": g.normal(2, 3, 8, 4)}]
    return g.finish(11, 6, calls, outputs, {"input": ["batch", 3, "height", "width"]})


def sam_decoder():
    """Points attend to an image. The mask is upscaled, cropped and resized to a size that is an input's value."""
    g = _Builder()
    angles = g.MatMul("point_coords", g.normal(2, 4))
    points = g.Concat(g.Sin(angles), g.Cos(angles), axis=-1)
    points = g.Where(g.Equal(g.Unsqueeze(g.Cast("point_labels", to=TensorProto.INT64), [2]), -1), g.normal(8), points)
    tokens, pixels = g.Concat(g.normal(1, 2, 8), points, axis=1), g.Reshape("image_embeddings", [1, 8, -1])
    read = g.MatMul(g.Softmax(g.Div(g.MatMul(tokens, pixels), 8**0.5)), g.Transpose(pixels, perm=[0, 2, 1]))
    tokens = g.LayerNormalization(g.Add(tokens, read), g.weights(8) + 1, g.weights(8))
    doubling = {"group": 1, "strides": [2, 2], "dilations": [1, 1], "pads": [0] * 4}
    upscaled = g.ConvTranspose("image_embeddings", g.weights(8, 8, 2, 2), **doubling)
    low = g.MatMul(g.ReduceMean(tokens, axes=[1]), g.Reshape(upscaled, [1, 8, -1]))
    low = g.Reshape(low, [1, 1, 8, 8])
    scaled = g.Mul(g.Div(16.0, g.ReduceMax("orig_im_size", keepdims=0)), "orig_im_size")
    kept = g.Cast(g.Floor(g.Add(scaled, 0.5)), to=TensorProto.INT64)
    masks = g.Slice(g.Resize(low, "", "", [1, 1, 16, 16], mode="linear"), [0, 0], kept, [2, 3])
    size = g.Concat(g.Shape(masks, end=2), g.Cast("orig_im_size", to=TensorProto.INT64), axis=0)
    feeds = {"image_embeddings": g.normal(1, 8, 4, 4), "point_coords": g.normal(1, 2, 2)}
    feeds |= {"point_labels": np.float32([[1, -1]]), "orig_im_size": np.float32([15, 21])}
    outputs = {"masks": (g.Resize(masks, "", "", size, mode="linear"), [*"abcd"]), "low_res_masks": (low, [*"efgh"])}
    shapes = {"point_coords": [1, "num_points", 2], "point_labels": [1, "num_points"]}
    return g.finish(17, 8, [feeds], outputs, shapes)


STAND_INS = {build.__name__: build for build in (dtln, gtcrn, mnist, sam_decoder, silero_vad, ultraface, yunet)}
